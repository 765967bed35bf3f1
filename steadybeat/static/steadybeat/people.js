"use strict";

// A second click would discard the answer to the first, which may be the only one with a token's secret.
for (const form of document.querySelectorAll("form[data-once]")) {
  let sentAt = -Infinity;
  form.addEventListener("submit", (event) => {
    if (event.timeStamp - sentAt < 10000) event.preventDefault();
    else sentAt = event.timeStamp;
  });
  addEventListener("pageshow", () => (sentAt = -Infinity));
}

if (document.getElementById("secret")) {
  const secret = document.getElementById("secret");
  const copy = document.getElementById("copy");
  copy.hidden = false;
  copy.addEventListener("click", async () => {
    // Without https there is no clipboard to write to, and the selection is left for the keyboard.
    getSelection().selectAllChildren(secret);
    if (navigator.clipboard) await navigator.clipboard.writeText(secret.textContent);
    if (navigator.clipboard || document.execCommand("copy")) copy.textContent = copy.dataset.done;
  });
  // The browser may keep the page for its Back button.
  addEventListener("pagehide", () => document.getElementById("created").remove());
}
