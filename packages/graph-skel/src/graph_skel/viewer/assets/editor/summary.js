// The figures and findings of the skeleton on show, in words.

/** Nodes as Python's keys of `DATA.marks` name them. */
const keyOf = (nodes) =>
  nodes
    .map((node) => node.index)
    .toSorted((a, b) => a - b)
    .join();
const featuresOf = (groups) => membersOf(groups).filter((node) => node.kind === "feature");

/** How much of the flow the pins keep, and a sentence for each token whose flow they lose. */
function flowFigures(graph, pins) {
  const { kept, lostTokens } = flowOf(graph, DATA.flow, new Set(pins));
  const direct = flowOf(graph, DATA.flow, new Set()).kept;
  return {
    flow: percent(kept),
    meaning: `of flow kept; ${percent(direct)} needs no feature`,
    lost: lostTokens.map(
      ({ token, share }) =>
        `${token} starts ${percent(share)} of the flow; this skeleton loses nearly all of that.`,
    ),
  };
}

/** With a baseline the measure is patching, which takes the model and so cannot follow edits. */
function patchingFigures(groups) {
  const isVerified = isAsMeasured(groups) && Number.isFinite(DATA.findings?.alone);
  const { removed, alone } = isVerified ? DATA.findings : DATA.baseline;
  if (!isVerified && keyOf(featuresOf(groups)) !== DATA.baseline.key)
    return { flow: "Not measured", meaning: "for these pins; run graph-skel verify", lost: [] };
  const flow = `${percent(removed)} removed, ${percent(alone)} alone`;
  return { flow, meaning: "of the gap between the prompts", lost: [] };
}

/** The header's texts, and sentences on `lost` tokens. */
function figuresOf(graph, groups) {
  const [pins, features] = [membersOf(groups), featuresOf(groups)];
  const count = groups.filter((group) => holds(group, "feature")).length;
  const heads = features.filter((node) => node.head !== undefined).length;
  const kinds = heads
    ? `${counted(heads, "head")} and ${counted(features.length - heads, "neuron")}`
    : counted(features.length, "feature");
  return {
    size: `${kinds} in ${counted(count, "group")}`,
    nodes: `${counted(pins.length, "node")} pinned, of ${graph.nodes.length.toLocaleString("en")}`,
    errors: DATA.errorShare === null ? "n/a" : percent(DATA.errorShare),
    ...(DATA.baseline ? patchingFigures(groups) : flowFigures(graph, pins)),
  };
}

/** Whether the findings were measured on exactly these features. */
const isAsMeasured = (groups) => keyOf(featuresOf(groups)) === DATA.startKey;

/** The figures go into the picture too, so that they stay with it when it is exported. */
function captionOf(figures, { groups, edges, drawn }) {
  const { findings } = DATA;
  const unexplained =
    DATA.errorShare === null
      ? "no error nodes in the file"
      : `${figures.errors} of influence from error nodes`;
  return [
    findings && isAsMeasured(groups) && findings.verdict,
    DATA.baseline && `Baseline: ${DATA.baseline.prompt}`,
    `${figures.size} · ${figures.flow} ${figures.meaning} · ${unexplained}`,
    ...figures.lost,
    `${drawn.length} of ${counted(edges.length, "edge")} drawn. ${EDGE_KEY}`,
    ...legendOf(groups, drawn),
    groups.some((group) => group.mark) && findings.scale,
  ].filter(Boolean);
}
