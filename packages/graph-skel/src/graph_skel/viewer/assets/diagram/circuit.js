// From groups of nodes to the edges between them, and which of those are worth drawing.

// Beside its backbone, a fresh diagram draws an edge for every four groups, and at most this many.
const EXTRA_EDGES = 8;
// An input that is a smaller share than this starts hidden, unless it is a route to a logit.
const LEAST_SHARE = 0.01;
const LEAST_TOKEN_SHARE = 0.025;
// A token's further edges count for less: they run across the diagram, and seldom add to its story.
const TOKEN_WORTH = 0.25;

/**
 * The edges between groups, strongest first. `weight` is the signed sum of the links, and `share`
 * is that over the magnitude of all the target's inputs, as in Python's `Skeleton.edges`. `routes`
 * has the parts of the weight that enter a head as query, key or value, or that a head carries.
 */
function edgesBetween(groups) {
  const groupOf = new Map(groups.flatMap((group) => group.members.map((node) => [node, group])));
  const edgesInto = (target) => {
    const edges = new Map();
    for (const link of target.members.flatMap((node) => node.links)) {
      const source = groupOf.get(link.source);
      if (!source || source === target) continue;
      if (!edges.has(source)) edges.set(source, { source, target, weight: 0, routes: new Map() });
      const edge = edges.get(source);
      edge.weight += link.weight;
      for (const [route, weight] of Object.entries(link.routes ?? {}))
        edge.routes.set(route, (edge.routes.get(route) ?? 0) + weight);
    }
    const inputs = total(target, "inputs");
    return Array.from(edges.values(), (edge) => ({ ...edge, share: edge.weight / inputs }));
  };
  return groups
    .flatMap(edgesInto)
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
function edgesOf(graph, groups) {
  const pinned = new Set(membersOf(groups));
  const hasLogit = groups.some((group) => holds(group, "logit"));
  const unpinned = graph.nodes
    .filter((node) =>
      node.kind === "embedding" ? !pinned.has(node) : node === graph.topLogit && !hasLogit,
    )
    .map((node) => ({ label: node.name, members: [node], isUnpinned: true }));
  const fed = new Set(groups.filter((group) => holds(group, "embedding")));
  const edges = edgesBetween([...groups, ...unpinned]).filter(({ source, target, share }) => {
    const isStrongest = !fed.has(target) && Math.abs(share) >= LEAST_SHARE;
    fed.add(target);
    return isStrongest || !source.isUnpinned;
  });
  // An edge matters as much as its share, or less if it feeds a less likely logit than the top one.
  const likelihood = (group) =>
    holdsOnly(group, "logit") ? Math.min(1, total(group, "weight") / graph.topLogit.weight) : 1;
  for (const edge of edges) edge.relevance = Math.abs(edge.share) * likelihood(edge.target);
  return edges;
}

/** An edge's routes as `[name, weight]`, strongest first. */
const routesOf = (edge) => descending([...edge.routes], ([, weight]) => Math.abs(weight));

/** Lines without a sign, from tokens to the supernodes that hold their embeddings. */
function tiesOf(groups) {
  return groups
    .filter((group) => group.members.length > 1)
    .flatMap((target) =>
      target.members
        .filter((node) => node.kind === "embedding")
        .map((node) => ({ label: node.name, members: [node], partOf: target }))
        .map((source) => ({ source, target, share: LEAST_SHARE, isTie: true })),
    );
}

/** Each group's strongest route to a logit (Prim's algorithm), and its strongest input. */
function backboneOf(edges) {
  const groups = new Set(edges.flatMap(({ source, target }) => [source, target]));
  const isFaintToken = (edge) =>
    holdsOnly(edge.source, "embedding") && edge.relevance < LEAST_TOKEN_SHARE;
  const routes = descending(
    edges.filter((edge) => !isFaintToken(edge)),
    (edge) => edge.relevance,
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
    // As in Python's `Skeleton.named_edges`: the parts are among the three strongest inputs.
    const isPart = (edge) => edge.target === group && edge.share > 0 && !edge.source.isUnpinned;
    if (group.label.startsWith("combine "))
      for (const edge of edges.filter(isPart).slice(0, 3)) backbone.add(edge);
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
    edge.relevance *
    Math.sqrt(total(edge.target, "importance")) *
    (holdsOnly(edge.source, "embedding") ? TOKEN_WORTH : 1);
  const rest = descending(
    edges.filter((edge) => !backbone.has(edge)),
    worth,
  );
  const strong = rest.filter((edge) => edge.relevance >= LEAST_SHARE);
  const faint = rest.filter((edge) => edge.relevance < LEAST_SHARE);
  return {
    edges: [...backbone, ...strong, ...faint],
    least: backbone.size,
    first: backbone.size + Math.min(strong.length, Math.ceil(groups.length / 4), EXTRA_EDGES),
  };
}
