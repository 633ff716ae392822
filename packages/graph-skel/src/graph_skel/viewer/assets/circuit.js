// From groups of nodes to the edges between them, and which of those are worth drawing.

// Beside its backbone, a fresh diagram draws an edge for every three groups, and at most this many.
const EXTRA_EDGES = 8;
// An input that is a smaller share than this starts hidden, unless it is a route to a logit.
const LEAST_SHARE = 0.01;
// A token's further edges count for less: they run across the diagram, and seldom add to its story.
const TOKEN_WORTH = 0.25;

const nodesOf = (group) => group.members.map((member) => DATA.nodes[member]);
const holdsOnly = (group, kind) => nodesOf(group).every((node) => node.kind === kind);
/** A lone logit or embedding goes by its token, whatever its label. */
const isEndpoint = (group) => group.members.length === 1 && ["logit", "embedding"].includes(nodesOf(group)[0].kind);

/**
 * The edges between groups, strongest first. `weight` is the signed sum of the links, and `share`
 * is that over the magnitude of all the target's inputs, as in Python's `Skeleton.edges`.
 */
function edgesBetween(groups) {
  const groupOf = new Map(groups.flatMap((group, i) => group.members.map((member) => [member, i])));
  const weights = groups.map(() => new Map());
  for (const [source, target, weight] of DATA.links) {
    const [from, to] = [groupOf.get(source), groupOf.get(target)];
    if (from === undefined || to === undefined || from === to) continue;
    weights[to].set(from, (weights[to].get(from) ?? 0) + weight);
  }
  return groups
    .flatMap((target, to) => {
      const inputs = sum(nodesOf(target).map((node) => node.inputs));
      return [...weights[to]].map(([from, weight]) => ({ source: groups[from], target, weight, share: weight / inputs }));
    })
    .filter(({ source, target, weight }) => weight && !holdsOnly(source, "logit") && !holdsOnly(target, "embedding"))
    .sort((a, b) => Math.abs(b.share) - Math.abs(a.share));
}

/**
 * The edges between groups and, where a group's strongest input is an embedding that is not
 * pinned, that edge too: people rarely pin embeddings, and their groups would float.
 */
function edgesOf(groups) {
  const pinned = new Set(groups.flatMap((group) => group.members));
  const tokens = DATA.nodes.flatMap(({ kind, name }, member) =>
    kind === "embedding" && !pinned.has(member) ? [{ label: name, members: [member], isUnpinned: true }] : [],
  );
  const fed = new Set();
  return edgesBetween([...groups, ...tokens]).filter(({ source, target, share }) => {
    const isStrongest = !fed.has(target) && Math.abs(share) >= LEAST_SHARE;
    fed.add(target);
    return isStrongest || !source.isUnpinned;
  });
}

/** Each group's strongest route to a logit (Prim's algorithm), and its strongest input. */
function backboneOf(groups, edges) {
  const backbone = new Set();
  const reached = new Set(groups.filter((group) => nodesOf(group).some((node) => node.kind === "logit")));
  for (let edge; (edge = edges.find(({ source, target }) => reached.has(target) && !reached.has(source))); ) {
    backbone.add(edge);
    reached.add(edge.source);
  }
  for (const group of groups) {
    const input = edges.find((edge) => edge.target === group);
    const output = reached.has(group) ? undefined : edges.find((edge) => edge.source === group);
    if (input && (Math.abs(input.share) >= LEAST_SHARE || holdsOnly(group, "logit"))) backbone.add(input);
    if (output) backbone.add(output);
  }
  return backbone;
}

/**
 * The edges in the order in which the diagram takes them up, how many it draws at the `least` so
 * that no group hangs loose, and how many at `first`.
 */
function prioritise(groups, edges) {
  const backbone = backboneOf(groups, edges);
  // The same share says more about the answer when it feeds a group that matters more.
  const importance = new Map(groups.map((group) => [group, sum(nodesOf(group).map((node) => node.importance))]));
  const worth = ({ source, target, share }) =>
    Math.abs(share) * Math.sqrt(importance.get(target)) * (holdsOnly(source, "embedding") ? TOKEN_WORTH : 1);
  const rest = edges.filter((edge) => !backbone.has(edge)).sort((a, b) => worth(b) - worth(a));
  const strong = rest.filter((edge) => Math.abs(edge.share) >= LEAST_SHARE);
  const faint = rest.filter((edge) => Math.abs(edge.share) < LEAST_SHARE);
  return {
    edges: [...backbone, ...strong, ...faint],
    least: backbone.size,
    first: backbone.size + Math.min(strong.length, Math.ceil(groups.length / 3), EXTRA_EDGES),
  };
}
