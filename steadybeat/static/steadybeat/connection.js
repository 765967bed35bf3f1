"use strict";

// Says when the console, its database or the session is gone, and notices when it is back. It builds on console.js.

const PATIENCE = 6000;
let trouble = "";
let recheckTimer;
let slowTimer;
let unansweredChoice; // A select whose request failed, such as that for an executor's fields.

// The kind is "console", "database", "session", or "" for none.
function setTrouble(kind) {
  clearTimeout(recheckTimer);
  // Any other page finds out by its next update.
  if (kind && !refreshSeconds()) recheckTimer = setTimeout(checkConnection, 2000);
  if (kind === trouble) return;
  trouble = kind;
  const banner = byId("offline");
  const isStale = Boolean(kind && refreshSeconds());
  root.classList.toggle("stale", isStale);
  banner.hidden = !kind || Boolean(byId("awaiting-database"));
  banner.querySelector("span").textContent = kind && `${banner.dataset[kind]} ${banner.dataset[isStale ? "stale" : "kept"]}`;
  banner.querySelector("a").hidden = kind !== "session";
}

function troubleOf(status, isDatabaseDown) {
  if (status === 401) return "session";
  if (isDatabaseDown) return "database";
  return status === 0 || status >= 500 ? "console" : "";
}

// Resolves to the kind of trouble. It also renews the forms' CSRF token, which each login changes.
async function checkConnection() {
  let kind = "console";
  try {
    const options = { headers: { "HX-Request": "true" }, redirect: "manual", signal: AbortSignal.timeout(15000) };
    const response = await fetch(root.dataset.session, options);
    // A host project's middleware may redirect to its login.
    kind = response.type === "opaqueredirect" ? "session" : troubleOf(response.status, response.headers.has("X-Database-Down"));
    const token = response.headers.get("X-CSRFToken");
    if (token) all("[name=csrfmiddlewaretoken]").forEach((input) => (input.value = token));
  } catch {
    // No answer.
  }
  if (byId("awaiting-database") && (!kind || kind === "session")) location.reload();
  // Only an update makes a stale page fresh.
  if (kind || !refreshSeconds()) setTrouble(kind);
  if (!kind && unansweredChoice) {
    htmx.trigger(unansweredChoice, "change");
    unansweredChoice = undefined;
  }
  return kind;
}

function hasUnsentInput() {
  const isChanged = (field) => (field.type === "checkbox" ? field.checked !== field.defaultChecked : field.value !== field.defaultValue);
  return !refreshSeconds() || isSending() || byId("not-done") || all("[method=post] :is(input, textarea)").some(isChanged);
}

function troubleOfRequest({ xhr, requestConfig }) {
  const isLoginPage = xhr.status === 200 && updatesWholePage(requestConfig.elt) && !xhr.responseText.includes('id="live"');
  return isLoginPage ? "session" : troubleOf(xhr.status, xhr.getResponseHeader("X-Database-Down"));
}

on("htmx:beforeSend", ({ target }) => {
  if (target.id !== "live") return;
  clearTimeout(slowTimer);
  slowTimer = setTimeout(() => setTrouble(trouble || "console"), PATIENCE);
});

on("htmx:beforeOnLoad", (event) => {
  const { xhr, requestConfig } = event.detail;
  const kind = troubleOfRequest(event.detail);
  // A fragment's answer ends no trouble: it may be older than the trouble, or the refusal of a lost CSRF cookie.
  if (kind || updatesWholePage(requestConfig.elt)) setTrouble(kind);
  // With nothing to lose, htmx reloads the page, which leads to the login.
  if (kind && (xhr.status !== 401 || hasUnsentInput())) event.preventDefault();
});

for (const failure of ["htmx:sendError", "htmx:timeout"]) on(failure, () => setTrouble("console"));

on("htmx:afterRequest", ({ detail: { xhr, requestConfig, successful } }) => {
  if (requestConfig.elt.id === "live") clearTimeout(slowTimer);
  if (successful || updatesWholePage(requestConfig.elt) || !(trouble || xhr.status === 403)) return;
  if (requestConfig.elt.matches("select")) unansweredChoice = requestConfig.elt;
  if (!trouble) recheckTimer = setTimeout(checkConnection, 1000);
});

if (byId("awaiting-database")) setTrouble("database");
