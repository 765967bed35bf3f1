"use strict";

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
