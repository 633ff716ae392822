// From groups of nodes to the edges between them, and which of those are worth drawing.

// Beside its backbone, a fresh diagram draws an edge for every four groups, and at most this many.
const EXTRA_EDGES = 8;
// An input that is a smaller share than this starts hidden, unless it is a route to a logit.
const LEAST_SHARE = 0.01;
const LEAST_TOKEN_SHARE = 0.025;
// A token's further edges count for less: they run across the diagram, and seldom add to its story.
const TOKEN_WORTH = 0.25;

const nodesOf = (group) => group.members.map((member) => DATA.nodes[member]);
const holds = (group, kind) => nodesOf(group).some((node) => node.kind === kind);
const holdsOnly = (group, kind) => nodesOf(group).every((node) => node.kind === kind);
/** A lone logit or embedding goes by its token, whatever its label. */
const isEndpoint = (group) =>
  group.members.length === 1 && ["logit", "embedding"].includes(nodesOf(group)[0].kind);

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
      return [...weights[to]].map(([from, weight]) => ({
        source: groups[from],
        target,
        weight,
        share: weight / inputs,
      }));
    })
    .filter(
      ({ source, target, weight }) =>
        weight && !holdsOnly(source, "logit") && !holdsOnly(target, "embedding"),
    )
    .sort((a, b) => Math.abs(b.share) - Math.abs(a.share));
}

/**
 * The edges between groups. People often pin no embedding or no logit, and their groups would
 * float, so there are also edges to the top logit, and from a token that is a strongest input.
 */
function edgesOf(groups) {
  const pinned = new Set(groups.flatMap((group) => group.members));
  const hasLogit = groups.some((group) => holds(group, "logit"));
  const unpinned = DATA.nodes.flatMap(({ kind, name }, member) => {
    const isWanted =
      kind === "embedding" ? !pinned.has(member) : member === DATA.topLogit && !hasLogit;
    return isWanted ? [{ label: name, members: [member], isUnpinned: true }] : [];
  });
  const fed = new Set(groups.filter((group) => holds(group, "embedding")));
  return edgesBetween([...groups, ...unpinned]).filter(({ source, target, share }) => {
    const isStrongest = !fed.has(target) && Math.abs(share) >= LEAST_SHARE;
    fed.add(target);
    return isStrongest || !source.isUnpinned;
  });
}

/** Lines without a sign, from tokens to the supernodes that hold their embeddings. */
function tiesOf(groups) {
  return groups
    .filter((group) => group.members.length > 1)
    .flatMap((target) =>
      target.members
        .filter((member) => DATA.nodes[member].kind === "embedding")
        .map((member) => ({ label: DATA.nodes[member].name, members: [member], partOf: target }))
        .map((source) => ({ source, target, share: LEAST_SHARE, isTie: true })),
    );
}

/** An edge's share, discounted if it feeds a logit less likely than the top one. */
function relevance({ target, share }) {
  const likelihood =
    sum(nodesOf(target).map((node) => node.probability)) / DATA.nodes[DATA.topLogit].probability;
  return Math.abs(share) * (holdsOnly(target, "logit") ? Math.min(1, likelihood) : 1);
}

/** Each group's strongest route to a logit (Prim's algorithm), and its strongest input. */
function backboneOf(edges) {
  const groups = new Set(edges.flatMap(({ source, target }) => [source, target]));
  const isFaintToken = (edge) =>
    holdsOnly(edge.source, "embedding") && relevance(edge) < LEAST_TOKEN_SHARE;
  const routes = descending(
    edges.filter((edge) => !isFaintToken(edge)),
    relevance,
  );
  const backbone = new Set();
  const reached = new Set([...groups].filter((group) => holds(group, "logit")));
  for (
    let edge;
    (edge = routes.find(({ source, target }) => reached.has(target) && !reached.has(source)));
  ) {
    backbone.add(edge);
    reached.add(edge.source);
  }
  for (const group of groups) {
    const input = edges.find((edge) => edge.target === group);
    const output = reached.has(group) ? undefined : routes.find((edge) => edge.source === group);
    if (input && (Math.abs(input.share) >= LEAST_SHARE || holdsOnly(group, "logit")))
      backbone.add(input);
    if (output) backbone.add(output);
  }
  return backbone;
}

/**
 * The edges in the order in which the diagram takes them up, how many it draws at the `least` so
 * that no supernode hangs loose, and how many at `first`.
 */
function prioritise(groups, edges) {
  const backbone = backboneOf(edges);
  // The same share says more about the answer when it feeds a group that matters more.
  const worth = (edge) =>
    relevance(edge) *
    Math.sqrt(sum(nodesOf(edge.target).map((node) => node.importance))) *
    (holdsOnly(edge.source, "embedding") ? TOKEN_WORTH : 1);
  const rest = descending(
    edges.filter((edge) => !backbone.has(edge)),
    worth,
  );
  const strong = rest.filter((edge) => relevance(edge) >= LEAST_SHARE);
  const faint = rest.filter((edge) => relevance(edge) < LEAST_SHARE);
  return {
    edges: [...backbone, ...strong, ...faint],
    least: backbone.size,
    first: backbone.size + Math.min(strong.length, Math.ceil(groups.length / 4), EXTRA_EDGES),
  };
}
