// A head's attention graph over its tokens, and the split that its Fiedler vector makes.
const SIDE_COLOURS = { 1: "230 130 0", "-1": "60 150 220", 0: "150 150 150" };
const NAMED_TOKENS = 8;
const NAMED_LINKS = 5;

/** The graph's nodes in the order of the text, each with its word and its Fiedler entry. */
function nodesOf({ nodes, pieces, vector }) {
  const pieceAt = [];
  pieces.forEach(([, stop], piece) => {
    while (pieceAt.length < stop) pieceAt.push(piece);
  });
  const all = nodes.map((position, index) => {
    const text = pieces[pieceAt[position]][0].replaceAll("\n", "↵");
    return { index, position, piece: pieceAt[position], text, entry: vector[index] };
  });
  return all.sort((a, b) => a.position - b.position);
}

const quoted = (node) => `“${node.text.trim() || node.text}”`;

function linkText({ from, to, weight }) {
  const earlier = from.text === to.text && from.piece !== to.piece ? "an earlier " : "";
  return `${quoted(from)} → ${from === to ? "itself" : earlier + quoted(to)} ${weight.toFixed(2)}`;
}

function splitSentence(nodes, spectrum) {
  const apart = nodes.filter((node) => node.entry > 0).sort((a, b) => b.entry - a.entry);
  const others = nodes.filter((node) => node.entry < 0);
  if (!apart.length || !others.length) return "The Fiedler vector makes no clear split of these tokens.";
  const [first, last] = [Math.min, Math.max].map((end) => end(...apart.map((node) => node.position)));
  const isStretch = apart.length > NAMED_TOKENS && last - first + 1 === apart.length;
  const words = [...new Set(apart.map(quoted))];
  const named = (words.length > NAMED_TOKENS ? "above all " : "") + words.slice(0, NAMED_TOKENS).join(", ");
  const which = isStretch ? `tokens ${first} to ${last}` : named;
  const tied = spectrum.length > 2 && spectrum[2] - spectrum[1] <= 0.01 * spectrum[2];
  return (
    `The Fiedler vector sets ${apart.length} orange token${apart.length > 1 ? "s" : ""} (${which}) apart from ${others.length} blue.` +
    (tied ? " The next eigenvalue is within 1% of this one, so other splits are about as good." : "")
  );
}

function linksSentence(edges) {
  const between = edges.filter(({ from, to }) => from.piece !== to.piece && to.position > 0);
  if (!between.length) return "Every strong link stays within its token or goes to the first token.";
  return `Strongest links between words, the first token aside: ${between.slice(0, NAMED_LINKS).map(linkText).join(", ")}.`;
}

/** Arcs for the edges, above a bar for each node's Fiedler entry. Returns the arcs, by edge. */
function drawArcs(svg, nodes, edges) {
  const width = widthOf(svg);
  const step = Math.min(60, (width - 40) / nodes.length);
  const [base, axis, labels, worded] = [96, 122, 152, step >= 12];
  nodes.forEach((node, rank) => (node.x = 34 + step * (rank + 0.5)));
  svg.style.height = `${worded ? 212 : 162}px`;
  const strongest = edges[0]?.weight ?? 1;
  const arcs = edges.map(({ from, to, weight }) => {
    const half = Math.abs(from.x - to.x) / 2;
    const [left, rise] = [Math.min(from.x, to.x), (base - 4) * Math.sqrt((2 * half) / (step * nodes.length))];
    const loop = Math.max(1, Math.min(5, step / 2.5));
    const d = from === to
      ? `M${left} ${base}a${loop} 6 0 1 1 0.01 0`
      : `M${left} ${base}a${half} ${rise} 0 0 1 ${2 * half} 0`;
    const [share, thickest] = [weight / strongest, worded ? 2.2 : 0.5];
    return add(svg, "path", { d, fill: "none", stroke: "var(--ink)", "stroke-width": 0.3 + thickest * share, "stroke-opacity": (worded ? 0.85 : 0.5) * share + 0.03 });
  });
  const every = ticks(nodes.length, width / 110, 1)[1];
  nodes.forEach(({ x, entry, text, position, piece }, rank) => {
    const word = piece === nodes[rank - 1]?.piece ? "·" : text; // a letter may take several tokens
    const [wide, tall] = [Math.max(1, Math.min(14, step * 0.8)), Math.max(1.5, 20 * Math.abs(entry))];
    add(svg, "rect", { x: x - wide / 2, y: entry > 0 ? axis - tall : axis, width: wide, height: tall, fill: `rgb(${SIDE_COLOURS[Math.sign(entry)]})` });
    if (worded) add(svg, "text", { transform: `translate(${x + 4} ${labels}) rotate(-55)`, "text-anchor": "end" }, word);
    else if (rank % every === 0) add(svg, "text", { x, y: labels + 4, "text-anchor": "middle" }, position);
  });
  return arcs;
}

/** The text, each piece coloured by its largest entry. Pointing at a token, or moving to it by key, calls `choose` with its piece. */
function drawTokens(paragraph, nodes, choose) {
  const spans = new Map();
  let place = -1;
  for (const [rank, node] of nodes.entries()) {
    if (spans.has(node.piece)) continue;
    if (rank && node.position > nodes[rank - 1].position + 1) paragraph.append(" … ");
    let { entry } = node;
    for (let next = rank; nodes[next]?.piece === node.piece; next++) {
      if (Math.abs(nodes[next].entry) > Math.abs(entry)) entry = nodes[next].entry;
    }
    const tint = `rgb(${SIDE_COLOURS[Math.sign(entry)]} / ${0.16 + 0.6 * Math.abs(entry)})`;
    const span = add(paragraph, "span", { class: "token", title: `token ${node.position}`, style: `background: ${tint}` }, node.text);
    const own = spans.size;
    span.addEventListener("pointerenter", () => moveTo(own));
    spans.set(node.piece, span);
  }
  const pieces = [...spans.keys()];
  function moveTo(wanted) {
    place = wanted;
    choose(pieces[place] ?? null);
  }
  for (const kind of ["mouseleave", "blur"]) paragraph.addEventListener(kind, () => moveTo(-1));
  paragraph.addEventListener("keydown", (event) => {
    const last = pieces.length - 1;
    const [back, on] = [Math.max(place - 1, 0), Math.min(place + 1, last)];
    const wanted = { ArrowLeft: back, ArrowRight: on, Home: 0, End: last, Escape: -1 }[event.key];
    if (wanted === undefined) return;
    event.preventDefault();
    moveTo(wanted);
    spans.get(pieces[place])?.scrollIntoView({ block: "nearest" });
  });
  return spans;
}

function drawGraph(parent, head) {
  add(parent, "h4", { style: `color: ${head.colour}` }, head.letter ? `Attention graph in ${head.letter}` : "Attention graph");
  if (!head.vector) {
    return add(parent, "p", {}, "This result does not hold the heads' graphs. Analyse the text again with head_graphs=True, or with gsp-cli.");
  }
  const nodes = nodesOf(head);
  const byIndex = nodes.toSorted((a, b) => a.index - b.index);
  const edges = head.weights
    .map((weight, i) => ({ from: byIndex[head.edges[2 * i]], to: byIndex[head.edges[2 * i + 1]], weight: weight / 255 }))
    .filter((edge) => edge.weight > 0);
  add(parent, "p", { class: "sides" }, splitSentence(nodes, head.spectrum));
  const arcs = drawArcs(add(parent, "svg", { class: "arcs", role: "img", "aria-label": "The head's attention as arcs between tokens" }), nodes, edges);
  const rationed = head.weights.length < Math.min(3 * nodes.length, (nodes.length * (nodes.length + 1)) / 2);
  const legend = [
    "Arcs are the strongest links to earlier tokens, and rings to the token itself.",
    rationed ? "Links to the graph's first token get at most a third of them." : "",
    "Bars are the Fiedler vector. Point at a word, or tab to the text and use ← and →, to see where it attends.",
  ];
  add(parent, "p", { class: "muted" }, legend.join(" "));
  const keyed = { tabindex: 0, role: "application", "aria-label": "The text; the left and right arrow keys choose a word" };
  const spans = drawTokens(add(parent, "p", { class: "split", ...keyed }), nodes, choose);
  const links = add(parent, "p", { class: "links", "aria-live": "polite" }, linksSentence(edges));

  function choose(piece) {
    const own = edges.filter((edge) => edge.from.piece === piece).slice(0, NAMED_LINKS);
    edges.forEach((edge, i) => (arcs[i].style.opacity = piece === null || edge.from.piece === piece ? 1 : 0.06));
    for (const [each, span] of spans) {
      span.classList.toggle("chosen", each === piece);
      span.classList.toggle("attended", each !== piece && own.some((edge) => edge.to.piece === each));
    }
    links.textContent = piece === null ? linksSentence(edges) : own.map(linkText).join(", ") || "None of this token's links is among the strongest.";
  }
}
