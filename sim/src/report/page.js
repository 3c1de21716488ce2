"use strict";
document.body.classList.add("scripted");
const all = (selector) => document.querySelectorAll(selector);
const [slider, scroller, lanes, axis] = ["#links input", ".scroller", ".lanes", ".axis > svg"].map(
  (selector) => document.querySelector(selector),
);
const { frames, pieces } = JSON.parse(document.getElementById("moments").textContent);
const duration = Number(slider.max) || 1;
let now = Number(slider.value);

function show(at) {
  now = Math.min(Math.max(at, 0), duration);
  const [, layers] = frames.findLast(([from]) => from <= now);
  // The pieces are markup in which every name is already escaped.
  for (const layer of all("[data-layer]")) layer.innerHTML = pieces[layers[layer.dataset.layer]];
  document.querySelector("#links output").textContent = `${now.toFixed(3)} s`;
  slider.value = now;
  placeCursor();
}

function placeCursor() {
  lanes.querySelector(".cursor").style.setProperty("--at", now / duration);
}

function centreOn(at) {
  show(at);
  const width = axis.getBoundingClientRect().width;
  const visible = scroller.clientWidth - (lanes.offsetWidth - width);
  scroller.scrollLeft = (now / duration) * width - visible / 2;
}

placeCursor();
slider.addEventListener("input", () => centreOn(Number(slider.value)));
document.addEventListener("click", ({ target, clientX }) => {
  const { at, step, zoom } = target.dataset;
  if (at) {
    centreOn(Number(at));
  } else if (step) {
    const frame =
      step > 0 ? frames.find(([from]) => from > now) : frames.findLast(([from]) => from < now);
    if (frame) centreOn(frame[0]);
  } else if (zoom && target !== lanes) {
    lanes.dataset.zoom = zoom;
    for (const button of all("button[data-zoom]")) button.ariaPressed = button === target;
    centreOn(now);
  } else if (target.closest(".lane > svg")) {
    const { left, width } = axis.getBoundingClientRect();
    show(((clientX - left) / width) * duration);
  }
});

// A filed record is complete, so nothing stays folded on paper.
let unfolded = [];
addEventListener("beforeprint", () => {
  unfolded = all("details:not([open])");
  for (const details of unfolded) details.open = true;
});
addEventListener("afterprint", () => {
  for (const details of unfolded) details.open = false;
});
