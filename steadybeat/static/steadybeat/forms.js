"use strict";

// Sends one form at a time, and only once the console has said that it can take it. Otherwise the page stays, so what
// was typed is kept without being stored anywhere. It builds on console.js and connection.js.

const KEY_FIELD = "steadybeat_submission";
const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");
let submissionKey = newKey(); // By it, the server knows a second try from a new act.
let checkedForm;
let releaseTimer;

function setSending(isOn) {
  clearTimeout(releaseTimer);
  root.classList.toggle("sending", isOn);
}

// The outcome is "console", "database", "session" or "unknown".
function sayNotDone(outcome) {
  const template = byId("not-done-template");
  const notice = template.content.firstElementChild.cloneNode(true);
  notice.id = "not-done";
  notice.querySelector("span").textContent = template.dataset[outcome];
  byId("notices").replaceChildren(notice);
}

async function checkAndSend(form, button) {
  const kind = await checkConnection();
  setSending(false);
  if (kind) return sayNotDone(kind);
  checkedForm = form;
  form.requestSubmit(button);
  checkedForm = undefined;
}

function onSubmit(event) {
  const { target: form, submitter } = event;
  if (form.getAttribute("method") !== "post" || submitter?.formMethod === "dialog") return;
  if (isSending()) {
    event.preventDefault();
    event.stopPropagation();
    return;
  }
  setSending(true);
  byId("not-done")?.remove();
  if (form.hasAttribute("hx-post")) return; // Its page stays anyway.
  if (form === checkedForm || /\/log(in|out)\/$/.test(form.getAttribute("action"))) {
    // Not every browser tells when its user stops the request.
    releaseTimer = setTimeout(() => setSending(false), 10000);
  } else {
    event.preventDefault();
    checkAndSend(form, submitter);
  }
}

// On a fast network, a double click's second half would press what has taken the button's place: Resume after Pause.
function onClick(event) {
  const button = event.target.closest("[method=post] button:not([type=button])");
  if (!button || !(event.detail > 1 || isSending())) return;
  event.preventDefault();
  event.stopPropagation();
}

// After Back, a browser restores choices by their position, where another job or team may stand by now.
function forbidRestoring() {
  all("[method=post] :is(select, [type=checkbox], [type=radio])").forEach((field) => field.setAttribute("autocomplete", "off"));
}

document.addEventListener("submit", onSubmit, { capture: true });
document.addEventListener("click", onClick, { capture: true });

on("formdata", ({ target, formData }) => {
  if (target.getAttribute("method") === "post" && !formData.has(KEY_FIELD)) formData.set(KEY_FIELD, submissionKey);
});

on("htmx:afterRequest", ({ detail }) => {
  const { xhr, requestConfig } = detail;
  const kind = troubleOfRequest(detail);
  if (!kind && updatesWholePage(requestConfig.elt) && (!isSending() || requestConfig.verb === "post")) submissionKey = newKey();
  forbidRestoring();
  if (!requestConfig.elt.matches("form[hx-post]")) return;
  setSending(false);
  // After a redirect, the trouble is that of the page that follows the act.
  const wasTurnedAway = kind === "session" || xhr.getResponseHeader("X-Database-Down") === "before";
  if (kind) sayNotDone(wasTurnedAway && xhr.responseURL.endsWith(requestConfig.path) ? kind : "unknown");
});

window.navigation?.addEventListener("navigateerror", () => setSending(false));

// The browser has kept the page for its Back button.
addEventListener("pageshow", ({ persisted }) => {
  if (!persisted) return;
  submissionKey = newKey();
  setSending(false);
  byId("notices").replaceChildren();
  refresh();
});

forbidRestoring();
