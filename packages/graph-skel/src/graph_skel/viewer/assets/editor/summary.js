// The skeleton on show: its edges, its figures in words, and its SVG. None of it needs a browser.

// More edges than this cannot be read, and would be slow to lay out.
const MAX_EDGES = 400;

/** Nodes as Python's keys of `DATA.marks` name them. */
const keyOf = (nodes) =>
  nodes
    .map((node) => node.index)
    .toSorted((a, b) => a - b)
    .join();
const featuresOf = (groups) => membersOf(groups).filter((node) => node.kind === "feature");

/** Whether the findings were measured on exactly these features. */
const isAsMeasured = (groups) => keyOf(featuresOf(groups)) === DATA.startKey;

// A figure reads as its `value` followed by its `meaning`, and has a `definition` for those who ask.

function sizeFigure(graph, groups) {
  const count = groups.filter((group) => holds(group, "feature")).length;
  return {
    value: sizeOf({ members: featuresOf(groups) }),
    meaning: `in ${counted(count, "group")}`,
    definition: `${counted(membersOf(groups).length, "node")} pinned, of ${graph.nodes.length}`,
  };
}

function flowFigures(graph, kept) {
  const direct = flowOf(graph, DATA.flow, new Set()).kept;
  const anyway = direct >= 0.005 ? `; ${percent(direct)} needs no feature` : "";
  return [
    {
      value: percent(kept),
      meaning: `of the flow from prompt to output is kept${anyway}`,
      definition:
        "The share of the paths from embeddings to logits, by weight, that pass through pinned features only.",
    },
    DATA.errorShare !== null && {
      value: percent(DATA.errorShare),
      meaning: "of the influence is from error nodes, which no feature explains",
      definition: "The share of the influence on the logits that starts at error nodes.",
    },
  ].filter(Boolean);
}

/** With a baseline the measure is patching, which takes the model and so cannot follow edits. */
function patchingFigures(groups) {
  const isVerified = isAsMeasured(groups) && Number.isFinite(DATA.findings?.alone);
  if (!isVerified && keyOf(featuresOf(groups)) !== DATA.baseline.key) {
    const definition = "Download the skeleton, and run graph-skel verify on it.";
    const meaning = "for these pins; graph-skel verify says if they are needed and enough";
    // Above the result of another experiment on these pins, that would only mislead.
    return DATA.findings && isAsMeasured(groups)
      ? []
      : [{ value: "Not measured", meaning, definition }];
  }
  const heldOut = !isVerified && DATA.baseline.task?.held_out;
  const { removed, alone } = heldOut || (isVerified ? DATA.findings : DATA.baseline);
  let where = heldOut ? counted(heldOut.pairs, "held-out pair") : "this pair only";
  if (heldOut?.size > featuresOf(groups).length) where += `, with all ${heldOut.size} nodes`;
  return [
    {
      value: `Needed? ${percent(removed)}`,
      meaning: "of the difference between the two prompts goes when they are removed",
      definition: "Removed: they take their values on the baseline. Over 100%, that overshoots.",
    },
    {
      value: `Enough? ${percent(alone)}`,
      meaning: `of that difference stays when they work alone, on ${where}`,
      definition: "Alone: all other heads and neurons take their values on the baseline.",
    },
  ];
}

/**
 * All that is shown of `given` groups: the `groups` with their marks, their `edges`, those `drawn`,
 * the `least`, `first` and `most` that may be, the `figures`, and sentences on `lost` tokens.
 */
function circuitOf(graph, given, extraEdges = 0) {
  const groups = given.map((group) => ({ ...group, mark: DATA.marks[keyOf(group.members)] }));
  const edges = edgesOf(graph, groups);
  const { edges: inOrder, least, first } = prioritise(groups, edges);
  const most = clamp(MAX_EDGES, first, edges.length);
  const drawn = inOrder.slice(0, clamp(first + extraEdges, least, most));
  const flow = DATA.baseline ? null : flowOf(graph, DATA.flow, new Set(membersOf(groups)));
  const explained = flow ? flowFigures(graph, flow.kept) : patchingFigures(groups);
  const figures = [sizeFigure(graph, groups), ...explained];
  const lost = (flow?.lostTokens ?? []).map(
    ({ token, share }) =>
      `${token} starts ${percent(share)} of the flow; this skeleton loses nearly all of that.`,
  );
  return { groups, edges, drawn, least, first, most, figures, lost };
}

/** The diagram as an SVG file, with a caption that says all that the page says around it. */
function figureOf(graph, { groups, edges, drawn, figures, lost }) {
  const { findings } = DATA;
  const caption = [
    findings && isAsMeasured(groups) && findings.verdict,
    DATA.baseline?.task && "Drawn on a typical pair of the task.",
    DATA.baseline && `Baseline: ${DATA.baseline.prompt}`,
    figures.map(({ value, meaning }) => `${value} ${meaning}.`).join(" "),
    ...lost,
    `${drawn.length} of ${counted(edges.length, "edge")} drawn. ${legendOf(groups, drawn).join(" ")}`,
    groups.some((group) => group.mark) && findings.scale,
  ].filter(Boolean);
  return svgFile(drawDiagram(graph, groups, drawn, { caption }));
}

/** For Python, which sends the skeleton's own `groups`. */
function freshFigure() {
  const graph = readGraph(DATA.graph);
  return figureOf(graph, circuitOf(graph, readGroups(graph, DATA.groups)));
}
