// One node in a list: what it is, the evidence for that, and last why the scorer values it.

// The parts of TopImpactScorer's score.
const SCORE_PARTS = {
  importance: "its paths to the likeliest outputs",
  competition: "how far it tells the top output from its rivals",
  suppress_alt: "its paths that push rival outputs down",
  suppress_top: "its paths that push the top output down",
  gateway: "how much of its flow takes a single route",
  dominator: "every path to some output passes through it",
  group_boost: "other features have a like label",
};
const TOKENS_AT_A_GLANCE = 3;

const titleOf = (node) => printable(node.label || node.name);
const chips = (tokens) => tokens.map((token) => [tag("code", {}, tokenText(token)), " "]);
const block = (title, ...content) =>
  tag("div", { className: "block" }, tag("h4", {}, title), content);

/** The prompt, with each token shaded by the attention on it. */
function attentionStrip(weights, tokens) {
  const last = weights.findLastIndex((weight) => weight > 0);
  const cells = tokens.slice(0, last + 1).map((token, at) => {
    const weight = weights[at] ?? 0;
    const share = weight >= 0.1 && tag("small", {}, ` ${percent(weight)}`);
    const cell = tag("code", { title: percent(weight) }, tokenText(token), share);
    cell.style.background = `rgb(232 143 90 / ${clamp(weight, 0, 1)})`;
    return [cell, " "];
  });
  return tag("div", { className: "attention" }, cells);
}

function siteOf({ kind, layer, head }) {
  if (kind !== "feature") return kind;
  return head === undefined ? `layer ${layer}` : `head ${layer}.${head}`;
}

function placeOf(node, tokens) {
  const token = tokens[node.position];
  return [
    siteOf(node),
    token !== undefined && `at ${quoted(token)}`,
    node.activation !== undefined && `activation ${figure(node.activation)}`,
    !node.label && node.kind === "feature" && "unlabelled",
  ]
    .filter(Boolean)
    .join(" · ");
}

/** The strongest evidence, short enough to check a whole group without opening its members. */
function glanceAt({ examples = [], promotes = [] }) {
  const peaks = [...new Set(examples.map(([, token]) => tokenText(token)))];
  return [
    ["fires on ", peaks],
    ["promotes ", promotes],
  ].map(
    ([verb, tokens]) =>
      tokens.length && tag("small", {}, verb, chips(tokens.slice(0, TOKENS_AT_A_GLANCE))),
  );
}

function evidenceOf(node, tokens) {
  const example = ([before, token, after]) =>
    tag("p", {}, printable(before), tag("mark", {}, printable(token)), printable(after));
  const link = { href: node.dashboard, target: "_blank", rel: "noreferrer" };
  return [
    node.attention && block("Looks at", attentionStrip(node.attention, tokens)),
    node.examples && block("Fires on", node.examples.map(example)),
    node.promotes && block("Promotes", chips(node.promotes)),
    node.suppresses && block("Suppresses", chips(node.suppresses)),
    node.explanation && block("Explained elsewhere as", printable(node.explanation)),
    node.dashboard && tag("p", {}, tag("a", link, "Its dashboard on Neuronpedia")),
    facts([
      ["id", printable(node.id)],
      ["position", String(node.position)],
      node.effect !== undefined && ["effect on the target", signed(node.effect)],
    ]),
  ];
}

function scoreOf({ score, parts }) {
  if (!parts) return null;
  const rows = Object.entries(parts).map(([name, value]) => [
    [tag("strong", {}, name), `: ${SCORE_PARTS[name]}`],
    figure(value),
  ]);
  return block(`Score ${score.toFixed(3)}, the sum of`, facts(rows));
}

/** A node's summary, which opens to all that is known of it. */
function memberDetails(node, tokens) {
  const summary = tag(
    "summary",
    { key: `summary ${node.id}` },
    titleOf(node),
    tag("small", { className: "place" }, placeOf(node, tokens)),
    glanceAt(node),
  );
  return tag("details", { key: node.id }, summary, evidenceOf(node, tokens), scoreOf(node));
}
