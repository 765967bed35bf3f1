"use strict";

const root = document.documentElement;
const byId = (id) => document.getElementById(id);
const all = (selector) => [...document.querySelectorAll(selector)];
const on = (type, handle) => document.addEventListener(type, handle);

function setCookie(name, value) {
  const cookie = `steadybeat_${name}=${encodeURIComponent(value)}`;
  const isNew = !document.cookie.split("; ").includes(cookie);
  document.cookie = `${cookie}; path=/; max-age=31536000; samesite=lax`;
  return isNew;
}

// Live updates: the page fetches itself, and morph.js applies the differences.

let timer;
let requestedAt = 0;
let logWasAtEnd = false;

const refreshSeconds = () => Number(byId("live").dataset.every);
// An update must not change a form that is on its way.
const isSending = () => root.classList.contains("sending");

function isSelecting() {
  const selection = getSelection();
  // The log only grows, so a selection in it is safe.
  return !selection.isCollapsed && !byId("log")?.contains(selection.anchorNode);
}

function scheduleRefresh(took = 0) {
  clearTimeout(timer);
  const seconds = refreshSeconds();
  // Poll a slow server less often.
  if (seconds) timer = setTimeout(refresh, Math.max(seconds * 1000, Math.min(took * 10, 15000)));
}

function refresh() {
  if (document.hidden || isSelecting() || isSending() || !refreshSeconds()) return scheduleRefresh();
  byId("live").dispatchEvent(new Event("refresh"));
}

const updatesWholePage = (source) => source.getAttribute("hx-select") === "#live";

// A button with formmethod="dialog" submits nothing, but htmx would send the form.
on("htmx:confirm", (event) => event.detail.triggeringEvent?.submitter?.formMethod === "dialog" && event.preventDefault());

on("htmx:configRequest", ({ target, detail }) => {
  if (target.id === "jobs") detail.headers["X-Acting"] = "true";
  if (target.id === "live") {
    requestedAt = performance.now();
    detail.path = target.getAttribute("hx-get"); // A filter may have changed it since htmx read it.
  }
});

on("htmx:beforeSwap", ({ detail }) => {
  const { status } = detail.xhr;
  const source = detail.requestConfig.elt;
  const isUnusable = status === 204 || (status >= 400 && !updatesWholePage(source));
  detail.shouldSwap = !(isUnusable || (source.id === "live" && (isSelecting() || isSending())));
  if (!detail.shouldSwap) return;
  if (source.id === "jobs") all(".tick input").forEach((box) => (box.checked = false));
  const log = byId("log");
  logWasAtEnd = log && log.scrollHeight - log.scrollTop - log.clientHeight < 30;
});

on("htmx:afterSwap", () => {
  if (logWasAtEnd && getSelection().isCollapsed) byId("log")?.scrollTo(0, byId("log").scrollHeight);
});

on("htmx:afterRequest", ({ detail }) => {
  const source = detail.requestConfig.elt;
  if (!updatesWholePage(source)) return;
  if (byId("filters")) history.replaceState(null, "", byId("live").getAttribute("hx-get"));
  countSelected();
  scheduleRefresh(source.id === "live" && detail.successful ? performance.now() - requestedAt : 0);
});

on("visibilitychange", refresh);
on("selectionchange", () => (byId("held").hidden = !(isSelecting() && refreshSeconds())));

// Controls

function countSelected() {
  if (!byId("tick-all")) return;
  const count = all("[name=job]:checked").length;
  byId("ticked").value = count;
  byId("tick-all").checked = count === all("[name=job]").length;
  byId("tick-all").indeterminate = count > 0 && !byId("tick-all").checked;
}

on("change", ({ target }) => {
  if (target.id === "tick-all") all("[name=job]").forEach((box) => (box.checked = target.checked));
  countSelected();
});

on("click", (event) => {
  const control = (attribute) => event.target.closest(`[data-${attribute}]`);
  all(".menu[open]").forEach((menu) => (menu.open = menu.contains(event.target)));
  if (control("confirm") && !confirm(control("confirm").dataset.confirm)) event.preventDefault();
  control("dismiss")?.parentElement.remove();
  if (control("schedule")) {
    byId("field-schedule").value = control("schedule").dataset.schedule;
    byId("field-schedule").dispatchEvent(new Event("input", { bubbles: true }));
  }
  if (control("switch-theme")) {
    const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    setCookie("theme", (root.dataset.theme = isDark ? "light" : "dark"));
  }
});

// Select the mask of a stored secret, so that typing replaces it.
on("focusin", ({ target }) => target.matches(".is-secret") && target.select());

on("keydown", (event) => {
  if (event.key === "Enter" && !event.shiftKey && !event.isComposing && event.target.matches(".is-secret")) {
    event.preventDefault();
    event.target.form.requestSubmit();
  }
  const search = document.querySelector("[type=search]");
  if (event.key === "/" && search && event.target !== search) {
    event.preventDefault();
    search.focus();
  }
  for (const menu of event.key === "Escape" ? all(".menu[open]") : []) {
    menu.open = false;
    menu.querySelector("summary").focus();
  }
});

// Start

const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
const isInWrongZone = setCookie("zone", zone) && zone !== root.dataset.zone;
document.querySelector("[aria-invalid=true]")?.focus();
// On a phone, these lists scroll sideways.
all("[aria-current=page]").forEach((link) => (link.parentElement.scrollLeft = link.offsetLeft - innerWidth / 3));
if (byId("log")?.querySelector(".tail")) byId("log").scrollTo(0, byId("log").scrollHeight);
countSelected();
if (isInWrongZone) setTimeout(refresh, 50);
else scheduleRefresh();
