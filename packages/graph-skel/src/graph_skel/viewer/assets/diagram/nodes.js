// A graph as Python sends it, made into nodes that know their links.

function bytesOf(base64) {
  const text = atob(base64);
  return new Uint8Array(text.length).map((_, i) => text.charCodeAt(i));
}

/**
 * The graph, in which each node has its `index` and the `links` into it. A link has a `source`, a
 * signed `weight`, and a `magnitude`, which is more than the weight's if parallel links cancel.
 */
function readGraph({ nodes, links, routes, ...rest }) {
  const [starts, sources] = [links.starts, links.sources].map(
    (text) => new Int32Array(bytesOf(text).buffer),
  );
  // These are shares of their target's inputs, so that 32 bits hold them at any scale.
  const [weights, magnitudes] = [links.weights, links.magnitudes].map(
    (text) => text && new Float32Array(bytesOf(text).buffer),
  );
  nodes.forEach((node, index) => {
    Object.assign(node, { index, links: [] });
    for (let at = starts[index]; at < starts[index + 1]; at++)
      node.links.push({
        source: nodes[sources[at]],
        weight: weights[at] * node.inputs,
        magnitude: Math.abs((magnitudes || weights)[at]) * node.inputs,
        routes: routes[`${sources[at]},${index}`],
      });
  });
  return { ...rest, nodes, topLogit: nodes[rest.topLogit] };
}

/** Groups as Python sends them, with nodes in place of their numbers. */
const readGroups = (graph, groups) =>
  groups.map((group) => ({ ...group, members: group.members.map((index) => graph.nodes[index]) }));

const membersOf = (groups) => groups.flatMap((group) => group.members);
const holds = (group, kind) => group.members.some((node) => node.kind === kind);
const holdsOnly = (group, kind) => group.members.every((node) => node.kind === kind);
const total = (group, field) => sum(group.members.map((node) => node[field]));
/** A lone logit or embedding goes by its token, whatever its label. */
const isEndpoint = (group) =>
  group.members.length === 1 && ["logit", "embedding"].includes(group.members[0].kind);

/** What to call a node. Only the built-in tracer, whose features are neurons, states effects. */
function nounFor({ kind, head, effect }) {
  if (kind !== "feature") return "node";
  return head !== undefined ? "head" : effect !== undefined ? "neuron" : "feature";
}

/** How many members, and of what: "3 heads and 1 neuron". */
function sizeOf({ members }) {
  const nouns = members.map(nounFor);
  if (nouns.includes("node")) return counted(nouns.length, "node");
  const howMany = (noun) => counted(nouns.filter((each) => each === noun).length, noun);
  return [...new Set(nouns)].sort().map(howMany).join(" and ") || "0 features";
}

/** The mean attention of the heads among `nodes` on each of `tokens`; null if there is no head. */
function attentionOf(nodes, tokens) {
  const rows = nodes.flatMap((node) => (node.attention ? [node.attention] : []));
  return rows.length ? tokens.map((_, at) => mean(rows.map((row) => row[at] ?? 0))) : null;
}
