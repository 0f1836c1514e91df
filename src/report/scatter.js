// Draws each cloud of points on its canvas. Users' text goes in as textContent alone.
"use strict";
const data = JSON.parse(document.getElementById("points").textContent);
const tip = document.getElementById("tip");
const count = data.rows.length;
const view = { solid: false, turn: 0.6, tilt: 0.4, only: null };
const colours = data.colours.map((hex) => [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16)));
const sheet = data.sheet && Object.assign(new Image(), { src: data.sheet.source });

const panels = [...document.querySelectorAll(".maps canvas")].map((canvas, at) => ({
  canvas,
  axes: data.clouds[at].axes,
  // Three 16-bit coordinates a point.
  cells: new Int16Array(Uint8Array.from(atob(data.clouds[at].cells), (it) => it.charCodeAt(0)).buffer),
  screen: new Float32Array(2 * count),
}));

// Writing pixels is many times quicker than drawing circles.
function draw({ canvas, axes, cells, screen }) {
  const density = devicePixelRatio;
  const width = (canvas.width = Math.round(canvas.clientWidth * density));
  const height = (canvas.height = Math.round(canvas.clientHeight * density));
  const solid = view.solid && axes === 3;
  const [cosTurn, sinTurn, cosTilt, sinTilt] = solid
    ? [view.turn, view.tilt].flatMap((angle) => [Math.cos(angle), Math.sin(angle)])
    : [1, 0, 1, 0];
  const reach = [1, 1];
  for (let at = 0; at < 3 * count; at++) if (at % 3 < 2) reach[at % 3] = Math.max(reach[at % 3], Math.abs(cells[at]));
  const scale = 0.47 * (solid ? Math.min(width, height) / 32768 : Math.min(width / reach[0], height / reach[1]));
  const radius = Math.min(3.5 * density, Math.max(0.9 * density, (0.2 * height) / Math.sqrt(count)));
  const image = new ImageData(width, height);
  const pixels = image.data;
  canvas.classList.toggle("turns", solid);
  for (let step = 0; step < count; step++) {
    // A prime stride, so that sorted rows do not paint one class over all the others.
    const point = (step * 104729) % count;
    const x = cells[3 * point], y = cells[3 * point + 1], z = cells[3 * point + 2];
    const across = width / 2 + scale * (x * cosTurn + z * sinTurn);
    const down = height / 2 - scale * (y * cosTilt - (z * cosTurn - x * sinTurn) * sinTilt);
    const shown = view.only === null || view.only === data.classes[point];
    screen[2 * point] = shown ? across / density : NaN;
    screen[2 * point + 1] = down / density;
    const colour = shown ? colours[data.classes[point]] : [205, 210, 218];
    for (let row = Math.max(0, Math.floor(down - radius)); row <= down + radius && row < height; row++) {
      for (let column = Math.max(0, Math.floor(across - radius)); column <= across + radius && column < width; column++) {
        const at = 4 * (row * width + column);
        const cover = 0.8 * Math.min(1, radius + 0.5 - Math.sqrt((column + 0.5 - across) ** 2 + (row + 0.5 - down) ** 2));
        if (cover <= 0 || (!shown && pixels[at + 3])) continue;
        const alpha = cover + (pixels[at + 3] / 255) * (1 - cover);
        for (let part = 0; part < 3; part++) pixels[at + part] += ((colour[part] - pixels[at + part]) * cover) / alpha;
        pixels[at + 3] = 255 * alpha;
      }
    }
  }
  canvas.getContext("2d").putImageData(image, 0, 0);
}

let pending = false;
function redraw() {
  if (pending) return;
  pending = true;
  requestAnimationFrame(() => {
    pending = false;
    panels.forEach(draw);
  });
}

function describe(panel, event) {
  let nearest = -1, least = 12 ** 2;
  for (let point = 0; point < count; point++) {
    const square = (panel.screen[2 * point] - event.offsetX) ** 2 + (panel.screen[2 * point + 1] - event.offsetY) ** 2;
    if (square < least) [nearest, least] = [point, square];
  }
  tip.hidden = nearest < 0;
  if (tip.hidden) return;
  const lines = [data.ids[nearest] || `row ${data.rows[nearest] + 1}`, data.labels[data.classes[nearest]]];
  tip.textContent = lines.filter(Boolean).join("\n");
  if (sheet) {
    const { width, height, across } = data.sheet;
    const picture = Object.assign(document.createElement("canvas"), { width, height });
    const corner = [(nearest % across) * width, Math.floor(nearest / across) * height];
    picture.getContext("2d").drawImage(sheet, ...corner, width, height, 0, 0, width, height);
    tip.prepend(picture);
  }
  tip.style.left = `${Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20)}px`;
  tip.style.top = `${Math.min(event.clientY + 14, innerHeight - tip.offsetHeight - 4)}px`;
}

for (const panel of panels) {
  panel.canvas.addEventListener("pointerleave", () => (tip.hidden = true));
  panel.canvas.addEventListener("pointermove", (event) => {
    if (!(event.buttons && view.solid)) return describe(panel, event);
    tip.hidden = true;
    view.turn += event.movementX / 150;
    view.tilt += event.movementY / 150;
    redraw();
  });
}

const buttons = [...document.querySelectorAll(".controls button")];
for (const button of buttons) {
  button.addEventListener("click", () => {
    const chosen = Number(button.dataset.class);
    if (button.id === "solid") view.solid = !view.solid;
    else view.only = view.only === chosen ? null : chosen;
    for (const other of buttons) {
      other.setAttribute("aria-pressed", other.id === "solid" ? view.solid : Number(other.dataset.class) === view.only);
    }
    redraw();
  });
}
addEventListener("resize", redraw);
panels.forEach(draw);
