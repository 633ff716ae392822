// The figures and findings of the skeleton on show, in words.

/** Nodes as Python's keys of `DATA.marks` name them. */
const keyOf = (nodes) =>
  nodes
    .map((node) => node.index)
    .toSorted((a, b) => a - b)
    .join();
const featuresOf = (groups) => membersOf(groups).filter((node) => node.kind === "feature");

/** The header's texts, and sentences on lost tokens. */
function figuresOf(graph, groups) {
  const [pins, features] = [membersOf(groups), featuresOf(groups)];
  const { kept, lostTokens } = flowOf(graph, DATA.flow, new Set(pins));
  const count = groups.filter((group) => holds(group, "feature")).length;
  const heads = features.filter((node) => node.head !== undefined).length;
  const kinds = heads
    ? `${counted(heads, "head")} and ${counted(features.length - heads, "neuron")}`
    : counted(features.length, "feature");
  return {
    size: `${kinds} in ${counted(count, "group")}`,
    nodes: `${counted(pins.length, "node")} pinned, of ${graph.nodes.length.toLocaleString("en")}`,
    flow: percent(kept),
    direct: `of flow kept; ${percent(flowOf(graph, DATA.flow, new Set()).kept)} needs no feature`,
    errors: DATA.errorShare === null ? "n/a" : percent(DATA.errorShare),
    lost: lostTokens.map(
      ({ token, share }) =>
        `${token} starts ${percent(share)} of the flow; this skeleton loses nearly all of that.`,
    ),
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
    `${figures.size} · ${figures.flow} ${figures.direct} · ${unexplained}`,
    ...figures.lost,
    `${drawn.length} of ${counted(edges.length, "edge")} drawn. ${EDGE_KEY}`,
    ...legendOf(groups, drawn),
    groups.some((group) => group.mark) && findings.scale,
  ].filter(Boolean);
}
