// Choosing a head on the maps, and filling its panel.
const { metrics, sides } = JSON.parse(document.getElementById("data").textContent);
const panel = document.getElementById("head");
const COLOURS = { "": "var(--attention)", A: "var(--ink)", B: "var(--second-ink)" };
const MOVES = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };
let shown = [];

/** All that the page holds of one head. A layer's arrays are in base64, a row for each head. */
function readHead(letter, row, head) {
  const { layers, bits, ...text } = sides[letter];
  const layer = layers[row];
  function unpack(name, Type) {
    if (!(name in layer)) return null;
    const all = new Type(Uint8Array.from(atob(layer[name]), (byte) => byte.charCodeAt(0)).buffer);
    const width = all.length / layer.heads;
    return Array.from(all.subarray(head * width, (head + 1) * width));
  }
  const top = 2 ** (bits - 1) - 1;
  const levels = unpack("vectors", Uint8Array)?.flatMap((byte) => (bits === 8 ? byte : [byte >> 4, byte & 15]));
  return {
    ...text,
    letter,
    colour: COLOURS[letter],
    values: unpack("values", Float32Array),
    spectrum: unpack("spectra", Float32Array),
    vector: levels?.map((level) => level / top - 1),
    edges: unpack("edges", Uint16Array),
    weights: unpack("weights", Uint8Array),
  };
}

function drawPanel() {
  const [table, graphs] = [panel.querySelector("table"), panel.querySelector(".graphs")];
  table.replaceChildren();
  graphs.replaceChildren();
  function addRow(title, tag, cellText) {
    const row = add(table, "tr");
    add(row, "th", {}, title);
    for (const head of shown) add(row, tag, shown.length > 1 ? { style: `color: ${head.colour}` } : {}, cellText(head));
  }
  if (shown.length > 1) addRow("", "th", (head) => head.letter);
  metrics.forEach((title, i) => addRow(title, "td", (head) => head.values[i].toPrecision(4)));
  drawSpectra(panel.querySelector(".spectrum"), shown);
  for (const head of shown) drawGraph(graphs, head);
}

/** Scroll just far enough to show the panel, but never so far that `map`'s title leaves the window. */
function reveal(map) {
  const hidden = Math.max(panel.getBoundingClientRect().bottom - innerHeight, 0);
  scrollBy(0, Math.min(hidden, map.closest(".card").getBoundingClientRect().top - 8));
}

/** Make a section's maps choose heads. Returns a function that shows a layer's head. */
function connect(section, letters) {
  const { layers } = sides[letters[0]];
  const maps = [...section.querySelectorAll(".map")];
  const columns = Math.max(...layers.map((layer) => layer.heads));
  const within = (value, count) => Math.max(0, Math.min(count - 1, Math.floor(value)));
  let [row, column] = [0, 0];

  function select(map, wantedRow, wantedColumn) {
    row = within(wantedRow, layers.length);
    column = within(wantedColumn, layers[row].heads);
    const [width, height] = [100 / columns, 100 / layers.length];
    for (const cursor of document.querySelectorAll(".cursor")) {
      cursor.hidden = !section.contains(cursor);
      cursor.style.cssText = `left:${column * width}%;top:${row * height}%;width:${width}%;height:${height}%`;
    }
    const owner = letters.length === 1 && letters[0] ? ` of ${letters[0]}` : "";
    panel.querySelector("h3").textContent = `Layer ${layers[row].number}, head ${column}${owner}`;
    panel.hidden = false;
    map.closest(".card").after(panel);
    shown = letters.map((letter) => readHead(letter, row, column));
    drawPanel();
  }

  for (const map of maps) {
    map.addEventListener("click", ({ clientX, clientY }) => {
      const { left, top, width, height } = map.getBoundingClientRect();
      select(map, ((clientY - top) / height) * layers.length, ((clientX - left) / width) * columns);
      reveal(map);
    });
    map.addEventListener("keydown", (event) => {
      const move = MOVES[event.key];
      if (!move) return;
      event.preventDefault();
      select(map, row + move[0], column + move[1]);
      reveal(map);
    });
  }
  return (number, head) => {
    select(maps[0], Math.max(0, layers.findIndex((layer) => layer.number === number)), head);
    return maps[0];
  };
}

// The first section that maps an analysis's heads shows them, by that analysis's letter.
const showHead = {};
for (const section of document.querySelectorAll("section[data-sides]")) {
  section.querySelector("a").href = section.querySelector("image").getAttribute("href");
  const letters = JSON.parse(section.dataset.sides);
  if (!letters.length) continue;
  const show = connect(section, letters);
  showHead[letters.length > 1 ? "" : letters[0]] ??= show;
}

const named = [...document.querySelectorAll("#standouts button")].filter((b) => showHead[b.dataset.side]);
const showNamed = ({ dataset }) => showHead[dataset.side](+dataset.layer, +dataset.head);
for (const button of named) {
  button.addEventListener("click", () => {
    const map = showNamed(button);
    map.focus({ preventScroll: true });
    reveal(map);
  });
}
if (named.length) showNamed(named[0]);
else Object.values(showHead)[0]?.(0, 0);
let windowWidth = innerWidth; // a phone changes its height while scrolling, which needs no redraw
addEventListener("resize", () => {
  if (shown.length && innerWidth !== windowWidth) drawPanel();
  windowWidth = innerWidth;
});

for (const button of document.querySelectorAll(".unfold")) {
  button.addEventListener("click", () => {
    button.nextElementSibling.hidden = false;
    button.remove();
  });
}
