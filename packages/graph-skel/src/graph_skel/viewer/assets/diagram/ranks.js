// Which row each card stands in: tokens lowest, logits highest, and edges pointing up.

const ROW_WIDTH = 1000;

/**
 * For each card, the cards that must stand below it and above it.
 *
 * Supernodes can feed each other in a loop although their members cannot. Edges come strongest
 * first, so the one that is turned round is the weakest of its loop.
 */
function orient(cards, edges) {
  const below = new Map(cards.map((card) => [card, []]));
  const above = new Map(cards.map((card) => [card, []]));
  const reaches = (from, to) => {
    const seen = new Set([from]);
    for (const card of seen) for (const next of above.get(card)) seen.add(next);
    return seen.has(to);
  };
  for (const { source, target } of edges) {
    const [low, high] = reaches(target, source) ? [target, source] : [source, target];
    above.get(low).push(high);
    below.get(high).push(low);
  }
  return { below, above };
}

/** A map from card to row, counted from 0 at the bottom, with no row empty. */
function assignRanks(cards, edges) {
  const { below, above } = orient(cards, edges);
  const ranks = new Map();
  const filled = [];
  const fits = (card, rank) => (filled[rank] ?? 0) + card.width <= ROW_WIDTH;
  const put = (card, rank) => {
    if (ranks.has(card)) filled[ranks.get(card)] -= card.width;
    filled[rank] = (filled[rank] ?? 0) + card.width;
    ranks.set(card, rank);
  };
  const lowest = (card) => {
    if (!ranks.has(card)) {
      let rank = 1 + Math.max(0, ...below.get(card).map(lowest));
      while (!fits(card, rank)) rank++;
      put(card, rank);
    }
    return ranks.get(card);
  };

  const inner = cards.filter((card) => card.kind === "supernode");
  for (const card of cards) if (card.kind === "token") put(card, 0);
  const top = 1 + Math.max(0, ...inner.toSorted((a, b) => a.layer - b.layer).map(lowest));
  for (const card of cards) if (card.kind === "logit") put(card, top);

  // A card with more edges above than below shortens them by rising as far as it can. So does a
  // late one that feeds only logits: a reader looks for the last step at the top.
  const middle = sum(inner.map((card) => card.layer)) / inner.length;
  const isLast = (card) =>
    card.layer > middle && above.get(card).every((next) => next.kind === "logit");
  for (const card of inner.toSorted((a, b) => ranks.get(b) - ranks.get(a))) {
    if (above.get(card).length <= below.get(card).length && !isLast(card)) continue;
    let rank = Math.min(top, ...above.get(card).map((next) => ranks.get(next))) - 1;
    while (rank > ranks.get(card) && !fits(card, rank)) rank--;
    put(card, rank);
  }

  const used = [...new Set(ranks.values())].sort((a, b) => a - b);
  return new Map(cards.map((card) => [card, used.indexOf(ranks.get(card))]));
}
