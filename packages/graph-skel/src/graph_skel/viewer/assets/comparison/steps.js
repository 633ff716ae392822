// The steps of a comparison, and each prompt's diagram in terms of them. None of it needs a browser.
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

const titleFor = ({ letter, name }) => `${letter}: ${printable(name)}`;

/** A prompt's `groups`, each with its `step` and that step's colour, and the edges `drawn`. */
function circuitOf(prompt) {
  const stepOf = new Map(steps.map((step) => [step.label, step]));
  const groups = readGroups(prompt.graph, prompt.groups).map((group) => {
    const step = holds(group, "feature") && stepOf.get(group.label);
    if (!step) return group;
    const here = step.counts[prompts.indexOf(prompt)];
    const core = step.features.length - step.extras;
    const where = step.scope === "all" && here > core ? `${core} in all` : whereIs(step);
    const note = `${counted(here, "feature")}, ${where}`;
    return { ...group, step, note, paper: SCOPES[step.scope].paper };
  });
  const { edges, first } = prioritise(groups, edgesOf(prompt.graph, groups));
  return { groups, drawn: edges.slice(0, first) };
}

/** A prompt's diagram as an SVG file, with a key to its colours and to the prompts' letters. */
function figureOf(prompt) {
  const { groups, drawn } = circuitOf(prompt);
  const scopes = new Set(groups.map((group) => SCOPES[group.step?.scope]));
  const swatches = Object.values(SCOPES).filter((scope) => scopes.has(scope));
  const others = prompts.filter((other) => other !== prompt);
  const caption = [
    `${titleFor(prompt)}, compared with ${counted(others.length, "other prompt")}.`,
    ...(others.length > MAX_LETTERS
      ? [others.map(titleFor).join(" · ")]
      : others.map((other) => `${titleFor(other)} · ${other.graph.tokens.join("")}`)),
    ...legendOf(groups, drawn),
  ];
  return svgFile(drawDiagram(prompt.graph, groups, drawn, { room: UPRIGHT, swatches, caption }));
}
