// A task's held-out figures against the size of the circuit.

const CURVE = { width: 300, height: 170, left: 34, right: 12, top: 8, bottom: 32 };
const CURVE_LINES = [
  { name: "alone", colour: "#2a6fb5", of: (point) => point.alone },
  { name: "removed", colour: "#3d8a5a", of: (point) => point.removed },
  { name: "error", colour: "#b5552a", of: (point) => point.error },
  { name: "error of random circuits", colour: "#6f6c66", of: (point) => point.random.error },
];

function curveShape(name, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.append(...children.flat(Infinity));
  return element;
}

/** The lines with their intervals, over a logarithmic axis of sizes. */
function curvePlot({ curve, held_out: kept }) {
  const { width, height, left, right, top, bottom } = CURVE;
  const values = curve.flatMap((point) => CURVE_LINES.map((line) => line.of(point)));
  const [low, high] = [Math.min(0, ...values), Math.max(1, ...values)];
  const [first, last] = [curve[0].size, curve.at(-1).size];
  const x = (size) =>
    left + (width - left - right) * (Math.log(size / first) / Math.log(last / first) || 0);
  const y = (value) =>
    top + ((height - top - bottom) * (high - clamp(value, low, high))) / (high - low);
  const text = (content, x, y, anchor = "middle") =>
    curveShape("text", { x, y, "text-anchor": anchor, "font-size": 10, fill: "#6f6c66" }, content);
  const rule = (x1, y1, x2, y2, stroke) => curveShape("line", { x1, y1, x2, y2, stroke });
  const drawLine = ({ name, colour, of }) => {
    const points = curve.map((point) => `${x(point.size)},${y(of(point))}`).join(" ");
    const marks = curve.map((point) => {
      const [cx, ends] = [x(point.size), point.intervals[name]];
      const title = curveShape("title", {}, `${point.size} nodes: ${name} ${percent(of(point))}`);
      return [
        ends ? rule(cx, y(ends[0]), cx, y(ends[1]), colour) : [],
        curveShape("circle", { cx, cy: y(of(point)), r: 2.5, fill: colour }, title),
      ];
    });
    return [curveShape("polyline", { points, fill: "none", stroke: colour }), marks];
  };
  const ticks = curve.filter(({ size }) => size === kept.size || Math.abs(x(size) - x(kept.size)) > 20);
  return curveShape(
    "svg",
    { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": "Held-out figures by size" },
    [0, 0.5, 1].map((value) => [
      rule(left, y(value), width - right, y(value), "#e4e1da"),
      text(percent(value), left - 4, y(value) + 3, "end"),
    ]),
    rule(x(kept.size), top, x(kept.size), height - bottom, "#1f1d1a"),
    ticks
      .filter(({ size }, at) => !at || x(size) - x(ticks[at - 1].size) > 20)
      .map(({ size }) => text(String(size), x(size), height - bottom + 13)),
    text("heads and neurons in the circuit", (left + width - right) / 2, height - 4),
    CURVE_LINES.map(drawLine),
  );
}

/** The panel's part on a task: the kept circuit's figures, and the curve. */
function taskPanel(task) {
  const kept = task.held_out;
  const row = (name) => {
    const ends = kept.intervals[name];
    const interval = ends ? ` (${ends.map(percent).join(" to ")})` : "";
    return [name, `${percent(kept[name])}${interval}; random ${percent(kept.random[name])}`];
  };
  const key = ({ name, colour }) => tag("span", { style: `color: ${colour}` }, `● ${name} `);
  return tag(
    "div",
    { className: "measured", id: "curve" },
    tag("h2", {}, `On ${counted(kept.pairs, "held-out pair")}`),
    facts(["alone", "removed", "error"].map(row)),
    curvePlot(task),
    tag("p", {}, CURVE_LINES.map(key)),
    hint("Ranges are 95% intervals. The upright line marks the circuit that was kept."),
  );
}
