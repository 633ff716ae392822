// Each prompt's diagram, a table of the steps, and a panel for the step that is chosen.
//
// A step is a joint group. Each of its `features` is a row of nodes, one for each prompt that has it.

// The colours are told apart by a line on each card too, for greyscale.
const SCOPES = {
  all: { title: "In all prompts", paper: { fill: "#d5e8d8", stroke: "#4f8a5c" } },
  some: { title: "In some prompts", paper: { fill: "#f1e9d8", stroke: "#b3a384" } },
  one: { title: "In one prompt only", paper: { fill: "#e6dcf3", stroke: "#8566b3" } },
};
const MAX_LETTERS = 4;

const prompts = DATA.prompts.map((prompt) => ({ ...prompt, graph: readGraph(prompt.graph) }));
const steps = DATA.steps.map((step) => {
  const features = step.features.map((row) =>
    row.map((index, at) => prompts[at].graph.nodes[index]),
  );
  const counts = prompts.map((_, at) => features.filter((row) => row[at]).length);
  return { ...step, features, counts, holders: prompts.filter((_, at) => counts[at]) };
});

function whereIs({ scope, holders }) {
  if (scope === "all") return "in all";
  if (holders.length > MAX_LETTERS) return `in ${holders.length} of ${prompts.length}`;
  return `${scope === "one" ? "only " : ""}in ${holders.map(({ letter }) => letter).join(", ")}`;
}

const sizeText = ({ features, extras }) =>
  counted(features.length - extras, "feature") + (extras ? `, and ${extras} not in all` : "");

function swatch(text, scope) {
  const element = tag("span", { className: "swatch" }, text);
  const { fill, stroke } = SCOPES[scope].paper;
  Object.assign(element.style, { background: fill, borderColor: stroke });
  return element;
}

const stepLink = (step) => button(printable(step.label), () => choose(step), { className: "link" });
const titleFor = ({ letter, name }) => `${letter}: ${printable(name)}`;

function diagramSection(prompt) {
  const { graph } = prompt;
  const stepOf = new Map(steps.map((step) => [step.label, step]));
  prompt.groups = readGroups(graph, prompt.groups).map((group) => {
    const step = holds(group, "feature") && stepOf.get(group.label);
    if (!step) return group;
    const here = step.counts[prompts.indexOf(prompt)];
    const core = step.features.length - step.extras;
    const where = step.scope === "all" && here > core ? `${core} in all` : whereIs(step);
    const note = `${counted(here, "feature")}, ${where}`;
    return { ...group, step, note, paper: SCOPES[step.scope].paper };
  });
  const { edges, first } = prioritise(prompt.groups, edgesOf(graph, prompt.groups));
  const drawn = edges.slice(0, first);
  const caption = [EDGE_KEY, ...legendOf(prompt.groups, drawn)];
  const draw = () => drawDiagram(graph, prompt.groups, drawn, caption);
  prompt.frame = tag("div", { className: "diagram" });
  mountDiagram(prompt.frame, draw(), (group) => choose(group?.step));
  const save = () => saveDiagram(`${prompt.name}_compared`, draw());
  const title = tag("h2", {}, titleFor(prompt), button("Export SVG", save, { className: "small" }));
  return tag(
    "section",
    {},
    title,
    tag("p", { className: "prompt" }, graph.tokens.join("")),
    prompt.frame,
  );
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

function choose(step) {
  for (const { frame, groups } of prompts)
    highlight(
      frame,
      groups.filter((group) => step && group.step === step),
    );
  for (const each of steps) each.row.classList.toggle("chosen", each === step);
  showPanel(step, step ? stepDetails(step) : stepsOverview());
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
if (prompts.length > MAX_LETTERS) byId("legend").before(byId("table"));
addEventListener("keydown", (event) => event.key === "Escape" && choose());
choose();
