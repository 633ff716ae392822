// What the pins explain, worked out again after each edit. A test holds this to Python's answers.

/**
 * The share of the flow that passes through pinned features only, and the tokens whose flow is
 * lost, as in Python's `Figures`.
 */
function flowOf(graph, flow, pinned) {
  const open = flow.order
    .map((index) => graph.nodes[index])
    .filter((node) => node.kind !== "feature" || pinned.has(node));
  const shareOf = (link, target) =>
    link.source.kind === "error" || !target.fed ? 0 : link.magnitude / target.fed;
  const [reached, onward] = [0, 1].map(() => new Float64Array(graph.nodes.length));
  for (const start of flow.starts) reached[start] = Number(open.includes(graph.nodes[start]));
  for (const node of open)
    for (const link of node.links)
      reached[node.index] += shareOf(link, node) * reached[link.source.index];
  for (const node of open.toReversed()) {
    onward[node.index] += node.weight;
    for (const link of node.links)
      onward[link.source.index] += shareOf(link, node) * onward[node.index];
  }
  const ofTotal = (mass) => (flow.total ? Math.min(mass / flow.total, 1) : 0);
  return {
    kept: ofTotal(sum(open.map((node) => node.weight * reached[node.index]))),
    lostTokens: flow.mainTokens.filter(
      ({ index, share }) => ofTotal(onward[index]) < flow.lostBelow * share,
    ),
  };
}

/**
 * Where the input of `group` comes from, as shares of its magnitude that add up to 1: the `edges`
 * from other supernodes, what is `cancelled` in those by links of opposite sign, and the links from
 * `inside`, from `unpinned` nodes and from `errors`.
 */
function inputsOf(group, groups, edges) {
  const all = total(group, "inputs");
  const links = group.members.flatMap((node) => node.links);
  const from = (sources) => {
    const wanted = new Set(sources.filter((node) => node.kind !== "error"));
    return sum(links.map((link) => (wanted.has(link.source) ? link.magnitude : 0))) / all;
  };
  const fed = total(group, "fed") / all;
  const [inside, pinned] = [from(group.members), from(membersOf(groups))];
  const incoming = edges.filter(
    ({ source, target }) => target === group && !source.isUnpinned && !holds(source, "error"),
  );
  return {
    edges: incoming,
    cancelled: pinned - inside - sum(incoming.map((edge) => Math.abs(edge.share))),
    inside,
    unpinned: fed - pinned,
    errors: 1 - fed,
  };
}

/** Whole percentages for `shares` that add up to 100, by the largest remainders. */
function percentages(shares) {
  const exact = shares.map((share) => Math.max(0, 100 * share));
  const whole = exact.map(Math.floor);
  const byRemainder = descending([...exact.keys()], (at) => exact[at] - whole[at]);
  for (const at of byRemainder.slice(0, Math.max(0, 100 - sum(whole)))) whole[at]++;
  return whole;
}

/** The unpinned nodes most strongly linked into and out of `group`, as `[node, weight]`. */
function unpinnedNeighbours(graph, group, pinned, count) {
  const [inputs, outputs] = [new Map(), new Map()];
  const add = (weights, node, weight) => {
    if (!pinned.has(node) && node.kind !== "error")
      weights.set(node, (weights.get(node) ?? 0) + weight);
  };
  const members = new Set(group.members);
  for (const target of graph.nodes)
    for (const { source, weight } of target.links) {
      if (members.has(target)) add(inputs, source, weight);
      if (members.has(source)) add(outputs, target, weight);
    }
  const strongest = (weights) =>
    descending([...weights], ([, weight]) => Math.abs(weight)).slice(0, count);
  return { inputs: strongest(inputs), outputs: strongest(outputs) };
}
