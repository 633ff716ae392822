"use strict";
const { metrics, results } = JSON.parse(document.getElementById("data").textContent);
const panel = document.getElementById("spectrum");
const COLOURS = { "": "#0072b2", A: "#1c2128", B: "#009e73" };
const MOVES = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };

/** One head's row of a layer's base64 float32 matrix. */
function rowOf(packed, head, width) {
  const bytes = Uint8Array.from(atob(packed), (letter) => letter.charCodeAt(0));
  return Array.from(new Float32Array(bytes.buffer).subarray(head * width, (head + 1) * width));
}

function draw(tag, attributes, text = "") {
  const svg = panel.querySelector("svg");
  const shape = document.createElementNS(svg.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) shape.setAttribute(name, value);
  shape.textContent = text;
  svg.append(shape);
}

/** Round tick values from 0 to the first at or past `top`. */
function ticks(top, smallestStep) {
  const unit = 10 ** Math.floor(Math.log10(top / 5));
  const step = Math.max(smallestStep, unit * [1, 2, 5, 10].find((m) => m * unit * 5 >= top));
  return Array.from({ length: Math.ceil(top / step) + 1 }, (_, i) => +(i * step).toPrecision(6));
}

function drawSpectra(heads) {
  panel.querySelector("svg").replaceChildren();
  if (!heads[0].spectrum.length) {
    return draw("text", { x: 60, y: 110 }, "A saved analysis does not hold the heads' spectra.");
  }
  const last = Math.max(...heads.map((head) => head.indices.at(-1)));
  const levels = ticks(Math.max(...heads.flatMap((head) => head.spectrum)) || 1, 0);
  const x = (index) => 62 + (562 * index) / last;
  const y = (value) => 180 - (168 * value) / levels.at(-1);
  for (const level of levels) {
    draw("line", { x1: 54, x2: 632, y1: y(level), y2: y(level), stroke: "#d8dce1" });
    draw("text", { x: 48, y: y(level) + 4, "text-anchor": "end" }, level);
  }
  for (const index of ticks(last, 1).filter((index) => index <= last)) {
    draw("text", { x: x(index), y: 198, "text-anchor": "middle" }, index);
  }
  draw("text", { x: 343, y: 216, "text-anchor": "middle" }, "Index (the ring is the Fiedler value)");
  draw("text", { transform: "translate(12 96) rotate(-90)", "text-anchor": "middle" }, "Eigenvalue");
  for (const { indices, spectrum, colour } of heads) {
    const points = spectrum.map((value, i) => [x(indices[i]), y(value)]);
    draw("polyline", { points: points.join(" "), fill: "none", stroke: colour, "stroke-width": 1.6 });
    if (points.length <= 80) for (const [cx, cy] of points) draw("circle", { cx, cy, r: 2.6, fill: colour });
    draw("circle", { cx: points[1][0], cy: points[1][1], r: 6, fill: "none", stroke: colour });
  }
}

function fillTable(heads) {
  const table = panel.querySelector("table");
  const addRow = (title, cellText) => {
    const row = table.insertRow();
    row.appendChild(document.createElement("th")).textContent = title;
    for (const head of heads) {
      const cell = row.insertCell();
      cell.textContent = cellText(head);
      if (heads.length > 1) cell.style.color = head.colour;
    }
  };
  table.replaceChildren();
  if (heads[0].label) addRow("", (head) => head.label);
  metrics.forEach((title, i) => addRow(title, (head) => head.values[i].toPrecision(4)));
}

function connect(figure, labels) {
  const { layers } = results[labels[0]];
  const columns = Math.max(...layers.map((layer) => layer.heads));
  const within = (value, count) => Math.max(0, Math.min(count - 1, Math.floor(value)));
  let [row, column] = [0, 0];

  function select(wantedRow, wantedColumn) {
    row = within(wantedRow, layers.length);
    column = within(wantedColumn, layers[row].heads);
    for (const cursor of document.querySelectorAll(".cursor")) cursor.hidden = !figure.contains(cursor);
    for (const cursor of figure.querySelectorAll(".cursor")) {
      const [width, height] = [100 / columns, 100 / layers.length];
      cursor.style.cssText = `left:${column * width}%;top:${row * height}%;width:${width}%;height:${height}%`;
    }
    const heads = labels.toSorted().map((label) => {
      const { indices, layers: own } = results[label];
      const values = rowOf(own[row].values, column, metrics.length);
      const spectrum = rowOf(own[row].spectra, column, indices.length);
      return { label, indices, values, spectrum, colour: COLOURS[label] };
    });
    panel.querySelector("h2").textContent = `Layer ${layers[row].number}, head ${column}`;
    fillTable(heads);
    drawSpectra(heads);
    panel.style.display = "";
    figure.after(panel);
  }

  for (const map of figure.querySelectorAll(".map")) {
    map.addEventListener("click", ({ clientX, clientY }) => {
      const { left, top, width, height } = map.getBoundingClientRect();
      select(((clientY - top) / height) * layers.length, ((clientX - left) / width) * columns);
      panel.scrollIntoView({ block: "nearest" });
    });
    map.addEventListener("keydown", (event) => {
      const move = MOVES[event.key];
      if (!move) return;
      event.preventDefault();
      select(row + move[0], column + move[1]);
    });
  }
  if (panel.style.display) select(0, 0);
}

for (const figure of document.querySelectorAll("figure")) {
  figure.querySelector("a").href = figure.querySelector("img").src;
  const labels = JSON.parse(figure.dataset.results);
  if (labels.length) connect(figure, labels);
}
