// Horizontal coordinates for ordered rows: edges short and straight, and no two slots touching.

const RELAXATIONS = 150;
const CARD_GAP = 30;
const LANE_GAP = 14;
const TOKEN_GAP = 6;
const PORT_MARGIN = 12;
// How much harder a step between two lanes pulls than others, to keep long edges straight.
const LANE_PULL = 8;

const isLane = (slot) => slot.kind === "lane";

/** The least distance between the centres of two neighbours. */
function clearance(left, right) {
  let gap = CARD_GAP;
  if (isLane(left) || isLane(right)) gap = LANE_GAP;
  else if (left.kind === "token" || left.kind === "context") gap = TOKEN_GAP;
  return gap + (left.width + right.width) / 2;
}

/**
 * The ascending points nearest to `wishes` (weighted least squares), point i being at least
 * `gaps[i]` past the one before. This is isotonic regression, by pooling adjacent violators.
 */
function spread(wishes, gaps, weights = wishes.map(() => 1)) {
  let offset = 0;
  const offsets = gaps.map((gap) => (offset += gap));
  const pools = [];
  wishes.forEach((wish, i) => {
    const pool = { at: wish - offsets[i], weight: weights[i], count: 1 };
    while (pools.length && pools.at(-1).at > pool.at) {
      const last = pools.pop();
      pool.at = (pool.at * pool.weight + last.at * last.weight) / (pool.weight + last.weight);
      pool.weight += last.weight;
      pool.count += last.count;
    }
    pools.push(pool);
  });
  return pools.flatMap((pool) => Array(pool.count).fill(pool.at)).map((at, i) => at + offsets[i]);
}

/** Move a row to where its edges pull it, the other rows standing still. */
function relax(row) {
  const gaps = row.map((slot, i) => (i ? clearance(row[i - 1], slot) : 0));
  const pulls = row.map((slot, i) => {
    const springs = [...slot.down, ...slot.up].map(({ to, width }) => ({
      x: to.x,
      force: width * (isLane(slot) && isLane(to) ? LANE_PULL : 1),
    }));
    // Tokens hold together, so that the prompt reads as a sentence; loose cards follow along.
    const force = row.isPrompt ? 2.5 : 0.01;
    if (i > 0) springs.push({ x: row[i - 1].x + gaps[i], force });
    if (i + 1 < row.length) springs.push({ x: row[i + 1].x - gaps[i + 1], force });
    if (!springs.length) springs.push({ x: slot.x, force });
    const total = sum(springs.map((spring) => spring.force));
    return { total, x: sum(springs.map((spring) => spring.x * spring.force)) / total };
  });
  const xs = spread(
    pulls.map((pull) => pull.x),
    gaps,
    pulls.map((pull) => pull.total),
  );
  row.forEach((slot, i) => (slot.x = xs[i]));
}

/** Give an edge's lanes one x for as long as their neighbours allow, near a card if possible. */
function straighten(route, rows) {
  const room = (slot) => {
    const [left, right] = [-1, 1].map((side) => rows[slot.rank][slot.place + side]);
    return [
      left ? left.x + clearance(left, slot) : -Infinity,
      right ? right.x - clearance(slot, right) : Infinity,
    ];
  };
  for (let from = 1, to; from < route.length - 1; from = to) {
    let [low, high] = room(route[from]);
    for (to = from + 1; to < route.length - 1; to++) {
      const [left, right] = room(route[to]);
      if (left > high || right < low) break;
      [low, high] = [Math.max(low, left), Math.min(high, right)];
    }
    const run = route.slice(from, to);
    const here = mean(run.map((lane) => lane.x));
    const inLine = [route[from - 1], route[to]]
      .map((end) => clamp(here, end.x - portReach(end), end.x + portReach(end)))
      .filter((x) => low <= x && x <= high)
      .sort((a, b) => Math.abs(a - here) - Math.abs(b - here));
    for (const lane of run) lane.x = inLine[0] ?? clamp(here, low, high);
  }
}

/** How far from its centre an edge may meet a slot. */
function portReach(slot) {
  return isLane(slot) ? 0 : Math.max(0, slot.width / 2 - PORT_MARGIN);
}

/** Set `x` on every slot. A route lists the slots of one edge, from the bottom up. */
function placeRows(rows, routes) {
  for (const slot of rows.flat()) slot.x = 0;
  for (let round = 0; round < RELAXATIONS; round++) {
    for (const row of round % 2 ? rows : rows.toReversed()) relax(row);
  }
  for (const route of [...routes, ...routes]) straighten(route, rows);
}
