"use strict";

// A workflow's graph and grid. It builds on console.js.

// The server draws the graph downwards for a phone.
const narrow = matchMedia("(max-width: 760px)");
const reportWidth = () => setCookie("narrow", narrow.matches) && byId("graph") && setTimeout(refresh, 50);
narrow.addEventListener("change", reportWidth);
reportWidth();

function centreOf(element) {
  const { x, y, width, height } = element.getBoundingClientRect();
  return [x + width / 2, y + height / 2];
}

// The graph and the grid are one stop for Tab each. An arrow key moves to the nearest link in its direction.
const DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
on("keydown", (event) => {
  const from = event.target.closest?.(".canvas a, .step-grid a");
  if (!from || !DIRECTIONS[event.key] || event.altKey || event.metaKey) return;
  event.preventDefault();
  const [right, down] = DIRECTIONS[event.key];
  const [fromX, fromY] = centreOf(from);
  const ahead = [...from.closest(".canvas, .step-grid").querySelectorAll("a")].flatMap((node) => {
    const [x, y] = centreOf(node);
    const forward = (x - fromX) * right + (y - fromY) * down;
    const sideways = Math.abs((x - fromX) * down + (y - fromY) * right);
    return forward > 4 ? [{ node, distance: forward + 2 * sideways }] : [];
  });
  ahead.sort((one, other) => one.distance - other.distance)[0]?.node.focus();
});

// Show the step that most needs a look, when the graph is first drawn and when it is turned. Later it stays where it is.
let shownAs;
function showUrgentStep() {
  const canvas = byId("canvas");
  if (!canvas || canvas.dataset.flow === shownAs) return;
  shownAs = canvas.dataset.flow;
  const [x, y] = centreOf(canvas.querySelector(".node[tabindex='0']"));
  const [middleX, middleY] = centreOf(canvas);
  canvas.scrollBy(x - middleX, y - middleY);
}
on("htmx:afterRequest", showUrgentStep);
on("change", ({ target }) => {
  if (target.id !== "whole-graph") return;
  shownAs = undefined; // Fitting the graph has lost its scroll position.
  showUrgentStep();
});
showUrgentStep();
