// What each box of the diagram says, and how large it is.

const LABEL_SIZE = 14;
const NOTE_SIZE = 11.5;
const LABEL_WIDTH = 128;
// The least width for notes, and for labels that would take more than two lines.
const WIDE_WIDTH = 196;
const LABEL_LINES = 3;
// The room under a card's text for the bar of a finding.
const BAR_ROOM = 7;
// A bar reaches this far to each side on every card, so that bars can be compared.
const BAR_REACH = 52;
const LINE_SPACING = 1.25;
const PADDING = { x: 10, y: 5 };
// A group of several nodes is a stack of up to this many sheets, each set off by this much.
const SHEETS = 3;
const SHEET_OFFSET = 3.5;
const TOKEN_HEIGHT = 26;
// A wider prompt keeps only the tokens near those in the circuit, at most this many on each side.
const PROMPT_WIDTH = 860;
const CONTEXT_TOKENS = 5;

const labelLine = (text) => ({ text, size: LABEL_SIZE, role: "label" });
const noteLine = (text, role = "note") => ({ text, size: NOTE_SIZE, role });
const widest = (lines) => Math.max(...lines.map((line) => textWidth(line.text, line.size)));
const heightOf = (lines) => sum(lines.map((line) => line.size * LINE_SPACING));

/** The token on which the group's heads put most attention, in words. */
function gazeOf(group, tokens) {
  const weights = attentionOf(group.members, tokens) ?? [];
  // Heads park their spare attention on the start-of-text token, which tells nothing.
  const skipped = Number(/^<.+>$/.test(tokens[0]));
  const at = weights.indexOf(Math.max(...weights.slice(skipped)), skipped);
  return at >= 0 && `looks at ${quoted(tokens[at])} ${percent(weights[at])}`;
}

function linesOf(group, tokens, labelWidth) {
  const { members, mark } = group;
  const label = (isEndpoint(group) && members[0].output) || group.label;
  const wide = Math.max(labelWidth, WIDE_WIDTH);
  const isLong = textWidth(label.slice(0, 400), LABEL_SIZE) > 1.7 * labelWidth;
  const lines = wrap(label, LABEL_SIZE, isLong ? wide : labelWidth, LABEL_LINES).map(labelLine);
  if (holdsOnly(group, "logit")) {
    const probability = total(group, "probability"); // NaN if the file states none
    return probability >= 0 ? [...lines, noteLine(`p = ${probability.toFixed(3)}`)] : lines;
  }
  const [{ layer, head }] = members;
  const count = members.length > 1 ? sizeOf(group) : head !== undefined && `head ${layer}.${head}`;
  const small = (texts, role) =>
    texts.flatMap((text) => wrap(text, NOTE_SIZE, wide, 2)).map((t) => noteLine(t, role));
  const note = [group.note ?? count, gazeOf(group, tokens)].filter(Boolean).join(" · ");
  if (note) lines.push(...small([note], "note"));
  if (!mark) return lines;
  const findings = `${mark.flagged ? "⚠ " : ""}${mark.text}`.split("\n");
  return [...lines, ...small(findings, mark.flagged ? "flagged" : "effect")];
}

function cardFor(group, tokens, labelWidth) {
  const nodes = group.members;
  const lines = linesOf(group, tokens, labelWidth);
  const sheets = Math.min(SHEETS, nodes.length);
  const depth = (sheets - 1) * SHEET_OFFSET;
  return {
    kind: holdsOnly(group, "logit") ? "logit" : "supernode",
    group,
    lines,
    sheets,
    width:
      Math.max(group.mark ? 2 * BAR_REACH : 36, Math.ceil(widest(lines))) + 2 * PADDING.x + depth,
    height: heightOf(lines) + 2 * PADDING.y + depth + (group.mark ? BAR_ROOM : 0),
    position: mean(nodes.map((node) => node.position)),
    layer: mean(nodes.map((node) => node.layer)),
  };
}

function tokenBox(token, position, group) {
  const lines = [labelLine(shorten(tokenText(token), LABEL_SIZE, LABEL_WIDTH))];
  const width = Math.ceil(widest(lines)) + (group ? 16 : 1);
  return {
    kind: group ? "token" : "context",
    group,
    lines,
    sheets: 1,
    width,
    height: TOKEN_HEIGHT,
    position,
  };
}

/** The prompt's boxes, with an ellipsis for each stretch that there is no room for. */
function fitPrompt(boxes) {
  const anchors = boxes
    .filter((box, i) => box.group || i === boxes.length - 1)
    .map((box) => box.position);
  const distances = boxes.map((box) =>
    Math.min(...anchors.map((anchor) => Math.abs(anchor - box.position))),
  );
  const within = (reach) =>
    boxes.flatMap((box, i) => {
      const hidden = (j) => distances[j] > reach;
      if (!hidden(i) || !(hidden(i - 1) || hidden(i + 1))) return [box];
      return hidden(i - 1) ? [] : [tokenBox("…", box.position)];
    });
  const fits = (row) => sum(row.map((box) => box.width + TOKEN_GAP)) <= PROMPT_WIDTH;
  let shown = boxes;
  for (let reach = CONTEXT_TOKENS; reach >= 0 && !fits(shown); reach--) shown = within(reach);
  return shown;
}

/** A card for each group, and the prompt's row, in which a lone embedding is its token. */
function boxesFor(graph, groups, edges, labelWidth) {
  const tokens = graph.tokens.map((token, position) => tokenBox(token, position));
  const cards = [
    ...new Set([...groups, ...edges.flatMap(({ source, target }) => [source, target])]),
  ].map((group) => {
    const { position } = group.members[0];
    const isToken =
      group.members.length === 1 &&
      holdsOnly(group, "embedding") &&
      tokens[position]?.kind === "context";
    return isToken
      ? (tokens[position] = tokenBox(graph.tokens[position], position, group))
      : cardFor(group, graph.tokens, labelWidth);
  });
  for (const card of cards) {
    const degree = Math.max(
      ...["source", "target"].map((end) => edges.filter((edge) => edge[end] === card.group).length),
    );
    card.width = Math.max(
      card.width,
      Math.min(LABEL_WIDTH, (degree - 1) * (PORT_GAP + 3) + 2 * PORT_MARGIN),
    );
  }
  return { cards, prompt: fitPrompt(tokens) };
}
