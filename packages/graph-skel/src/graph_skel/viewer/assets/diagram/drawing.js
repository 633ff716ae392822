// The diagram as SVG. Its looks are all attributes, so that it is the same outside the page.
// Nothing in this folder needs a browser: Python runs the same scripts to export a figure.

const SVG = "http://www.w3.org/2000/svg";
const MARGIN = 14;
const CAPTION_SIZE = 11.5;
const INK = {
  label: "#1f1d1a",
  note: "#6b6355",
  effect: "#1c5a4c",
  flagged: "#b3261e",
  context: "#6f6c66",
};
const EXCITES = "#8a7355";
const INHIBITS = "#3273b8";
const STRIP = "#f3f2ef";
const PAPER = {
  supernode: { fill: "#f1e9d8", stroke: "#b3a384" },
  logit: { fill: "#fbe0cf", stroke: "#c9764a" },
  token: { fill: "#ffffff", stroke: "#8f8b83" },
};
const FLAGGED = { stroke: INK.flagged, "stroke-width": 2 };
// An edge into heads is drawn by the way in which most of it enters. A value's is a solid line.
const DASHES = { query: [9, 4], key: [3, 3] };
const EDGE_KEY = "Arrows excite, bars inhibit; width shows the share of input.";
const MAX_ROUTES = 3;
// The diagram is shaped for this room, which a laptop's window has beside the panel.
const USUAL_ROOM = { width: 1080, height: 780 };
// Side by side, or in a narrow window, there is room only downwards.
const UPRIGHT = { width: 1, height: Infinity };
// From upright to flat: a diagram with many rows takes wider, lower cards and less room between rows.
const PROPORTIONS = [
  { labelWidth: LABEL_WIDTH, spacing: 1 },
  { labelWidth: 200, spacing: 0.7 },
  { labelWidth: 300, spacing: 0.5 },
];

/** An SVG element, as plain data. Strings among `children` are text, never markup. */
const shape = (name, attributes = {}, ...children) => ({ name, attributes, children });

/** An attribute's value, which may be a list, as text. */
const attributeText = (value) =>
  [value]
    .flat()
    .map((part) => (typeof part === "number" ? Math.round(part * 100) / 100 : part))
    .join(" ");

function markupOf(part) {
  const escaped = (text) => printable(text).replace(/[&<>"]/g, (mark) => `&#${mark.charCodeAt()};`);
  if (typeof part === "string") return escaped(part);
  const attributes = Object.entries(part.attributes).map(
    ([key, value]) => ` ${key}="${escaped(attributeText(value))}"`,
  );
  return `<${part.name}${attributes.join("")}>${part.children.map(markupOf).join("")}</${part.name}>`;
}

/** The text of an SVG file. */
const svgFile = (svg) => `${markupOf({ ...svg, attributes: { xmlns: SVG, ...svg.attributes } })}\n`;

/** A finding's value, from -1 to 1, as a bar from the middle of a card. */
function drawBar({ value, flagged }, x, y) {
  const stroke = flagged ? INK.flagged : INK.effect;
  return shape(
    "g",
    { class: "bar" },
    shape("path", {
      d: ["M", x - BAR_REACH, y, "h", 2 * BAR_REACH, "M", x, y - 3, "v", 6],
      stroke: "#b9b2a4",
    }),
    shape("path", {
      d: ["M", x, y, "h", BAR_REACH * clamp(value, -1, 1)],
      stroke,
      "stroke-width": 4,
    }),
  );
}

function drawBox(box) {
  const depth = (box.sheets - 1) * SHEET_OFFSET;
  const [width, height] = [box.width - depth, box.height - depth];
  const [left, top] = [box.x - box.width / 2, box.y - box.height / 2];
  const element = shape("g", { class: box.kind, "text-anchor": "middle" });
  const mark = box.group?.mark;
  if (box.group) {
    element.group = box.group.partOf ?? box.group;
    if (box.group.isUnpinned) element.attributes["stroke-dasharray"] = [3, 2];
    element.children.push(shape("title", {}, printable(box.group.label)));
    const paper = { ...PAPER[box.kind], ...box.group.paper, ...(mark?.flagged && FLAGGED) };
    for (let sheet = box.sheets - 1; sheet >= 0; sheet--) {
      const [x, y] = [left + sheet * SHEET_OFFSET, top + sheet * SHEET_OFFSET];
      element.children.push(shape("rect", { x, y, width, height, rx: 5, ...paper }));
    }
  }
  if (mark) element.children.push(drawBar(mark, left + width / 2, top + height - BAR_ROOM));
  let y = top + (height - heightOf(box.lines) - (mark ? BAR_ROOM : 0)) / 2;
  for (const { text, size, role } of box.lines) {
    const fill = INK[box.group ? role : "context"];
    element.children.push(
      shape(
        "text",
        { class: role, x: left + width / 2, y: y + 0.97 * size, "font-size": size, fill },
        text,
      ),
    );
    y += size * LINE_SPACING;
  }
  return element;
}

const dashesOf = (edge) => DASHES[routesOf(edge)[0]?.[0]];

/** An arrow where the edge excites and a bar where it inhibits, so that greyscale keeps the sign. */
function drawArrow(edge) {
  const { path, tip, pointsDown, weight, width } = edge;
  const colour = weight > 0 ? EXCITES : INHIBITS;
  const back = pointsDown ? -HEAD_LENGTH : HEAD_LENGTH;
  const half = 2.6 + 0.6 * width;
  const line = { d: path, fill: "none", stroke: colour, "stroke-width": width };
  const head =
    weight > 0
      ? ["M", tip.x, tip.y + back / 16, "l", half, back, "h", -2 * half, "Z"]
      : [
          "M",
          tip.x - half - 1,
          tip.y + back / 4,
          "h",
          2 * half + 2,
          "v",
          back / 3,
          "h",
          -2 * half - 2,
          "Z",
        ];
  if (dashesOf(edge)) line["stroke-dasharray"] = dashesOf(edge);
  if (weight < 0) line.d = [...path, "V", tip.y + back / 2];
  return shape(
    "g",
    { opacity: Math.min(1, 0.34 + 0.17 * width) },
    shape("path", line),
    shape("path", { d: head, fill: colour }),
  );
}

function drawTie({ path, tip, source, target }) {
  const line = {
    d: [...path, "V", tip.y],
    fill: "none",
    stroke: PAPER.token.stroke,
    "stroke-dasharray": [2, 3],
  };
  const title = shape(
    "title",
    {},
    printable(`${source.group.label} is part of ${target.group.label}`),
  );
  return shape("g", { class: "tie" }, title, shape("path", line));
}

function drawEdge(edge) {
  if (edge.isTie) return drawTie(edge);
  const element = drawArrow(edge);
  const [source, target] = [edge.source.group, edge.target.group];
  element.attributes.class = `edge ${edge.weight > 0 ? "excites" : "inhibits"}`;
  element.children.unshift(
    shape("title", {}, printable(`${source.label} → ${target.label}: ${describeEdge(edge)}`)),
  );
  element.groups = [source, target];
  return element;
}

function describeRoutes(edge) {
  const routes = routesOf(edge).slice(0, MAX_ROUTES);
  const parts = routes.map(([name, weight]) => `${name} ${signed(weight)}`);
  return parts.length ? `by ${parts.join(", ")}` : "";
}

function describeEdge(edge) {
  const size = `${signed(edge.weight)}, ${percent(Math.abs(edge.share))} of input`;
  return [size, describeRoutes(edge)].filter(Boolean).join("; ");
}

/** A sentence for each kind of mark that a diagram of these groups and edges has. */
function legendOf(groups, edges) {
  return [
    EDGE_KEY,
    edges.some(dashesOf) &&
      "Into heads, long dashes feed mainly the query, short dashes the key, and solid lines the value.",
    edges.some(({ source, target }) => source.isUnpinned || target.isUnpinned) &&
      "A dashed box is not pinned.",
    tiesOf(groups).length && "A dotted line ties a token to the supernode that holds it.",
  ].filter(Boolean);
}

/** The layout that `room` shows largest. A flatter one must gain a twentieth to be taken. */
function fittingLayout(graph, groups, drawn, room) {
  const edges = descending([...drawn, ...tiesOf(groups)], (edge) => Math.abs(edge.share));
  let best = { scale: 0 };
  for (const { labelWidth, spacing } of PROPORTIONS) {
    const { cards, prompt } = boxesFor(graph, groups, edges, labelWidth);
    const cardOf = new Map(cards.map((card) => [card.group, card]));
    const between = edges.map((edge) => ({
      ...edge,
      source: cardOf.get(edge.source),
      target: cardOf.get(edge.target),
      width: edgeWidth(edge),
    }));
    const layout = layOut(cards, between, prompt, spacing);
    const [across, down] = ["width", "height"].map(
      (side) => room[side] / (layout[side] + 2 * MARGIN),
    );
    const scale = Math.min(across, down);
    if (scale > 1.05 * best.scale) best = { ...layout, scale };
    if (down >= Math.min(1, across)) break;
  }
  return best;
}

/** A row of swatches, each a `title` on its `paper`, around `middle`. */
function drawKey(swatches, middle, y) {
  const widths = swatches.map(({ title }) => textWidth(title, CAPTION_SIZE) + 2 * PADDING.x);
  let x = middle - (sum(widths) + TOKEN_GAP * (widths.length - 1)) / 2;
  const parts = swatches.flatMap(({ title, paper }, at) => {
    const [left, width] = [x, widths[at]];
    x += width + TOKEN_GAP;
    return [
      shape("rect", { x: left, y: y - 14, width, height: 20, rx: 4, ...paper }),
      shape("text", { x: left + width / 2, y, fill: INK.label }, title),
    ];
  });
  return shape("g", { class: "key" }, ...parts);
}

/**
 * The diagram of `groups` with the `drawn` edges, shaped for `room`. A figure that is to stand alone
 * has a key of `swatches` and the paragraphs of a `caption` below it.
 */
function drawDiagram(
  graph,
  groups,
  drawn,
  { room = USUAL_ROOM, swatches = [], caption = [] } = {},
) {
  const layout = fittingLayout(graph, groups, drawn, room);
  const inner = Math.max(layout.width, caption.length ? 520 : 0);
  const body = shape("g", { transform: `translate(${Math.round((inner - layout.width) / 2)})` });
  if (graph.tokens.length) {
    const [x, y] = [-(inner - layout.width) / 2 - 8, layout.height - TOKEN_HEIGHT - 5];
    body.children.push(
      shape("rect", { x, y, width: inner + 16, height: TOKEN_HEIGHT + 10, rx: 7, fill: STRIP }),
    );
  }
  body.children.push(...layout.edges.toReversed().map(drawEdge), ...layout.boxes.map(drawBox));

  const lines = caption.flatMap((paragraph) => wrap(paragraph, CAPTION_SIZE, inner, 6));
  const top = layout.height + (swatches.length ? 58 : 30);
  const baseline = (line) => top + 1.4 * CAPTION_SIZE * line;
  const notes = lines.map((line, i) => shape("text", { x: inner / 2, y: baseline(i) }, line));
  if (swatches.length) notes.unshift(drawKey(swatches, inner / 2, layout.height + 34));
  const bottom = lines.length ? baseline(lines.length - 1) : layout.height;
  const [width, height] = [inner, bottom].map((side) => Math.ceil(side + 2 * MARGIN));
  return shape(
    "svg",
    { width, height, viewBox: [-MARGIN, -MARGIN, width, height], "font-family": FONT },
    shape("rect", { x: -MARGIN, y: -MARGIN, width, height, fill: "#ffffff" }),
    body,
    shape(
      "g",
      { class: "caption", "font-size": CAPTION_SIZE, "text-anchor": "middle", fill: INK.context },
      ...notes,
    ),
  );
}

/** Width grows with the root of the share, on one scale for every diagram. */
function edgeWidth(edge) {
  return clamp(8 * Math.sqrt(Math.abs(edge.share)), 0.8, 5.5);
}
