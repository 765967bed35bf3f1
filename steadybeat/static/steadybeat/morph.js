"use strict";

// hx-swap="morph" changes only what differs, so that focus, scrolling, checkboxes and open menus survive an update.
// Elements are matched by id, or else by position. One with data-keep stays as it is.

function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
  } else if (!(old.hasAttribute("data-keep") && fresh.hasAttribute("data-keep"))) {
    morphAttributes(old, fresh);
    morphChildren(old, fresh);
  }
}

function morphAttributes(old, fresh) {
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
}

function morphChildren(parent, fresh) {
  const wanted = [...fresh.childNodes];
  const left = [...parent.childNodes];
  // Not node.id: on a form, that may be the input named "id".
  const idOf = (node) => node.getAttribute?.("id") ?? null;
  const wantedIds = new Set(wanted.map(idOf).filter(Boolean));
  const staying = new Map(left.filter((old) => wantedIds.has(idOf(old))).map((old) => [idOf(old), old]));
  for (const [index, node] of wanted.entries()) {
    const isAlike = (old) => old.nodeName === node.nodeName && idOf(old) === idOf(node);
    // To match a node without an id, skip no more old nodes than must be removed anyway, and none that is kept.
    const near = left.slice(0, Math.max(left.length - (wanted.length - index), 0) + 1);
    const found = staying.get(idOf(node)) ?? near.find((old) => isAlike(old) || staying.has(idOf(old)));
    const old = found && isAlike(found) ? found : null;
    const at = left.indexOf(old);
    if (at >= 0) {
      left.splice(0, at + 1).forEach((passed) => passed === old || passed.remove());
    } else {
      parent.insertBefore(old ?? node, left[0] ?? null);
    }
    if (old) morph(old, node);
    else if (node.nodeType === Node.ELEMENT_NODE) htmx.process(node);
  }
  left.forEach((node) => node.remove());
}

htmx.defineExtension("morph", {
  handleSwap(style, target, fragment) {
    if (style !== "morph") return false;
    if (fragment.firstElementChild) morph(target, fragment.firstElementChild);
    return [];
  },
});
