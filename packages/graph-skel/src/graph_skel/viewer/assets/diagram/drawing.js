// The diagram as SVG. Its looks are all attributes, so that it is the same outside the page.

const SVG = "http://www.w3.org/2000/svg";
const MARGIN = 20;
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

/** An SVG element. Strings among `children` become text, never markup. */
function shape(name, attributes = {}, ...children) {
  const element = document.createElementNS(SVG, name);
  const rounded = (value) => (typeof value === "number" ? Math.round(value * 100) / 100 : value);
  for (const [key, value] of Object.entries(attributes))
    element.setAttribute(key, [value].flat().map(rounded).join(" "));
  element.append(...children);
  return element;
}

/** A finding's value, from -1 to 1, as a bar from the middle of a card of this `width`. */
function drawBar({ value, flagged }, x, y, width) {
  const reach = width / 2 - PADDING.x;
  const stroke = flagged ? INK.flagged : INK.effect;
  return shape(
    "g",
    { class: "bar" },
    shape("path", {
      d: ["M", x - reach, y, "h", 2 * reach, "M", x, y - 3, "v", 6],
      stroke: "#b9b2a4",
    }),
    shape("path", { d: ["M", x, y, "h", reach * clamp(value, -1, 1)], stroke, "stroke-width": 4 }),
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
    if (box.group.isUnpinned) element.setAttribute("stroke-dasharray", "3 2");
    element.append(shape("title", {}, printable(box.group.label)));
    const paper = { ...PAPER[box.kind], ...box.group.paper, ...(mark?.flagged && FLAGGED) };
    for (let sheet = box.sheets - 1; sheet >= 0; sheet--) {
      const [x, y] = [left + sheet * SHEET_OFFSET, top + sheet * SHEET_OFFSET];
      element.append(shape("rect", { x, y, width, height, rx: 5, ...paper }));
    }
  }
  if (mark) element.append(drawBar(mark, left + width / 2, top + height - BAR_ROOM, width));
  let y = top + (height - heightOf(box.lines) - (mark ? BAR_ROOM : 0)) / 2;
  for (const { text, size, role } of box.lines) {
    const fill = INK[box.group ? role : "context"];
    element.append(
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
  element.setAttribute("class", `edge ${edge.weight > 0 ? "excites" : "inhibits"}`);
  element.prepend(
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

/** A sentence for each of the rarer marks that a diagram of these groups and edges has. */
function legendOf(groups, edges) {
  return [
    edges.some(dashesOf) &&
      "Into heads, long dashes feed mainly the query, short dashes the key, and solid lines the value.",
    edges.some(({ source, target }) => source.isUnpinned || target.isUnpinned) &&
      "A dashed box is not pinned.",
    tiesOf(groups).length && "A dotted line ties a token to the supernode that holds it.",
  ].filter(Boolean);
}

/** The diagram of `groups` with the `drawn` edges, above the paragraphs of `caption`. */
function drawDiagram(graph, groups, drawn, caption) {
  const edges = [...drawn, ...tiesOf(groups)];
  const { cards, prompt } = boxesFor(graph, groups, edges);
  const cardOf = new Map(cards.map((card) => [card.group, card]));
  const layout = layOut(
    cards,
    edges
      .toSorted((a, b) => Math.abs(b.share) - Math.abs(a.share))
      .map((edge) => ({
        ...edge,
        source: cardOf.get(edge.source),
        target: cardOf.get(edge.target),
        width: edgeWidth(edge),
      })),
    prompt,
  );
  const inner = Math.max(layout.width, 520);
  const body = shape("g", { transform: `translate(${Math.round((inner - layout.width) / 2)})` });
  if (prompt.length) {
    const [x, y] = [-(inner - layout.width) / 2 - 8, layout.height - TOKEN_HEIGHT - 5];
    body.append(
      shape("rect", { x, y, width: inner + 16, height: TOKEN_HEIGHT + 10, rx: 7, fill: STRIP }),
    );
  }
  body.append(...layout.edges.toReversed().map(drawEdge), ...layout.boxes.map(drawBox));

  const lines = caption.flatMap((paragraph) => wrap(paragraph, CAPTION_SIZE, inner, 4));
  const baseline = (line) => layout.height + 30 + 1.4 * CAPTION_SIZE * line;
  const notes = lines.map((line, i) => shape("text", { x: inner / 2, y: baseline(i) }, line));
  const [width, height] = [inner + 2 * MARGIN, baseline(lines.length - 1) + 2 * MARGIN].map(
    Math.ceil,
  );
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
