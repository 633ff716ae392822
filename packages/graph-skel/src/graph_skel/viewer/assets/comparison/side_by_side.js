// Each prompt's diagram, a table of the steps, and a panel for the step that is chosen.

// Diagrams share a row only while each fits whole, at this share of its size or more.
const LEAST_SCALE = 0.65;

const sizeText = ({ features, extras }) =>
  counted(features.length - extras, "feature") + (extras ? `, and ${extras} not in all` : "");

function swatch(text, scope) {
  const element = tag("span", { className: "swatch" }, text);
  const { fill, stroke } = SCOPES[scope].paper;
  Object.assign(element.style, { background: fill, borderColor: stroke });
  return element;
}

const stepLink = (step) => button(printable(step.label), () => choose(step), { className: "link" });

function diagramSection(prompt) {
  const { graph } = prompt;
  const { groups, drawn } = (prompt.circuit = circuitOf(prompt));
  const svg = drawDiagram(graph, groups, drawn, { room: UPRIGHT });
  const stage = tag("div");
  prompt.viewport = new Viewport(stage, (group) => choose(group?.step, prompt));
  prompt.viewport.show(svg);
  const { width, height } = svg.attributes;
  Object.assign(stage.style, { aspectRatio: width / height, maxHeight: `min(${height}px, 80vh)` });
  const save = () => saveDiagram(`${prompt.name}_compared`, figureOf(prompt));
  const section = tag(
    "section",
    {},
    tag(
      "div",
      { className: "toolbar" },
      tag("h2", {}, titleFor(prompt)),
      prompt.viewport.controls,
      button("Export SVG", save),
    ),
    tag("p", { className: "prompt" }, graph.tokens.join("")),
    stage,
  );
  section.style.flexBasis = `${LEAST_SCALE * width}px`;
  return section;
}

function stepTable() {
  const cell = (step, count) => tag("td", {}, count && swatch(String(count), step.scope));
  const row = (step) =>
    (step.row = tag(
      "tr",
      {},
      tag("th", {}, stepLink(step)),
      step.counts.map((n) => cell(step, n)),
    ));
  const letters = prompts.map(({ letter, name }) => tag("th", { title: name }, letter));
  const head = tag("tr", {}, tag("th", {}, "Features of each step"), letters);
  return tag("table", {}, head, steps.map(row));
}

function stepsOverview() {
  const list = (title, listed) => {
    const item = (step) => tag("li", {}, stepLink(step), remark(sizeText(step)));
    return [heading(title), listed.length ? tag("ul", {}, listed.map(item)) : hint("Nothing.")];
  };
  const within = (scope) => steps.filter((step) => step.scope === scope);
  const onlyIn = (prompt) => within("one").filter(({ holders }) => holders[0] === prompt);
  return [
    tag("h2", {}, "Steps"),
    hint("Click one to find it in every diagram, and to check its features."),
    list(SCOPES.all.title, within("all")),
    prompts.length > 2 && list(SCOPES.some.title, within("some")),
    prompts.map((prompt) => list(`Only in ${titleFor(prompt)}`, onlyIn(prompt))),
    heading("Key"),
    hint(
      [...new Set(prompts.flatMap(({ circuit }) => legendOf(circuit.groups, circuit.drawn)))].join(
        " ",
      ),
    ),
  ];
}

function stepDetails(step) {
  const item = (row) => {
    const found = prompts.flatMap((prompt, at) => (row[at] ? [{ ...prompt, node: row[at] }] : []));
    const place = ({ letter, graph, node }) =>
      `${letter} at ${quoted(graph.tokens[node.position] ?? "?")}`;
    const { graph, node } = found.find(({ node }) => node.label) ?? found[0];
    // A name made from a feature's role in one prompt need not hold in the others.
    const details = memberDetails({ ...node, name: node.otherId ?? node.id }, graph.tokens);
    const where = tag("small", {}, `in ${found.map(place).join(", ")}`);
    return tag("li", {}, tag("div", {}, details, where));
  };
  return [
    button("← Back", () => choose(), { className: "link back" }),
    tag("h2", {}, printable(step.label)),
    heading(sizeText(step), whereIs(step)),
    tag("ul", { className: "members" }, step.features.map(item)),
  ];
}

const cardOf = (step, { circuit }) => circuit.groups.find((group) => step && group.step === step);
let chosen = {};

/** Mark `step` everywhere, and scroll to it in the diagram of `prompt`, or else the first with it. */
function choose(step, prompt = step?.holders[0]) {
  chosen = { step, prompt };
  for (const each of prompts) each.viewport.highlight([cardOf(step, each)].filter(Boolean));
  for (const each of steps) each.row.classList.toggle("chosen", each === step);
  showPanel(step, step ? stepDetails(step) : stepsOverview());
  if (!step) return;
  openPanel();
  if (narrowWindow.matches) prompt.viewport.enlarge();
  prompt.viewport.reveal(cardOf(step, prompt));
}

/** Esc leaves the step. From the panel, the focus returns to its card. */
function leave(event) {
  const { step, prompt } = chosen;
  const isInPanel = byId("panel").contains(event.target);
  choose();
  if (narrowWindow.matches) openPanel(false);
  if (isInPanel) prompt?.viewport.focus(cardOf(step, prompt));
}

for (const [scope, { title }] of Object.entries(SCOPES)) {
  const within = steps.filter((step) => step.scope === scope);
  const features = counted(
    sum(within.map((step) => step.features.length - step.extras)),
    "feature",
  );
  byId(`count-${scope}`).textContent = `${features} in ${counted(within.length, "step")}`;
  if (within.length) byId("legend").append(swatch(title, scope), " ");
}
byId("diagrams").append(...prompts.map(diagramSection));
byId("table").append(stepTable());
// Many diagrams cannot be taken in at once, so then the table comes first.
if (prompts.length > MAX_LETTERS) byId("diagrams").before(byId("table"));
addEventListener("keydown", (event) => event.key === "Escape" && leave(event));
choose();
