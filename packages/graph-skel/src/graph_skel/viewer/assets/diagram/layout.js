// A layered drawing: where each card stands, and the curve that each edge follows.

// The room between rows at its usual spacing, and how that grows with an edge's sideways run.
const ROW_GAP = { least: 38, most: 96, perRun: 0.15 };
const TIGHTEST_GAP = 28;
const PORT_GAP = 8;
const HEAD_LENGTH = 8;

/** Rows of slots, and each edge's route through them. */
function buildRows(cards, edges, prompt) {
  const ranks = assignRanks(cards, edges);
  const slots = new Map();
  const slotOf = (box, rank) => ({ ...box, rank, up: [], down: [] });
  // Without a pinned embedding, the prompt still gets the bottom row to itself.
  const lift = prompt.length && !cards.some((card) => card.kind === "token") ? 1 : 0;
  const rows = Array.from({ length: lift + 1 + Math.max(...ranks.values()) }, () => []);
  rows[0].isPrompt = prompt.length > 0;
  for (const box of new Set([...prompt, ...cards])) {
    const slot = slotOf(box, ranks.has(box) ? ranks.get(box) + lift : 0);
    slots.set(box, slot);
    rows[slot.rank].push(slot);
  }
  const routes = edges.map((edge) => {
    const [low, high] = [slots.get(edge.source), slots.get(edge.target)].sort(
      (a, b) => a.rank - b.rank,
    );
    const route = [low];
    for (let rank = low.rank + 1; rank < high.rank; rank++) {
      route.push(
        slotOf({ kind: "lane", width: edge.width, height: 0, position: low.position }, rank),
      );
      rows[rank].push(route.at(-1));
    }
    route.push(high);
    route.steps = route.slice(1).map((slot, i) => {
      const [up, down] = [slot, route[i]].map((to) => ({ to, width: edge.width }));
      route[i].up.push(up);
      slot.down.push(down);
      return { up, down };
    });
    route.pointsDown = low !== slots.get(edge.source);
    return route;
  });
  return { rows, routes };
}

/** Set `port`, the x at which each step on one side leaves its slot, without crossings. */
function placePorts(slot, side) {
  const steps = slot[side].toSorted((a, b) => a.to.x - b.to.x);
  const reach = portReach(slot);
  let gaps = steps.map((step, i) => (i ? PORT_GAP + (step.width + steps[i - 1].width) / 2 : 0));
  const squeeze = Math.min(1, (2 * reach) / sum(gaps) || 0);
  gaps = gaps.map((gap) => gap * squeeze);
  const wishes = steps.map(({ to }) => {
    // An edge runs straight up where both of its ends have room for that.
    const low = Math.max(slot.x - reach, to.x - portReach(to));
    const high = Math.min(slot.x + reach, to.x + portReach(to));
    return low <= high + 1e-6 ? (low + high) / 2 : slot.x + 0.6 * reach * Math.sign(to.x - slot.x);
  });
  spread(wishes, gaps).forEach((x, i) => {
    const [before, after] = [sum(gaps.slice(0, i + 1)), sum(gaps.slice(i + 1))];
    steps[i].port = clamp(x, slot.x - reach + before, slot.x + reach - after);
  });
}

/** Set `y` on every slot, and `top` and `bottom` on every row. Long sideways runs get more room. */
function stackRows(rows, spacing) {
  let y = 0;
  for (const row of rows.toReversed()) {
    row.top = y;
    row.bottom = y + Math.max(...row.map((slot) => slot.height));
    for (const slot of row) slot.y = (row.top + row.bottom) / 2;
    const runs = row.flatMap((slot) => slot.down.map((step) => Math.abs(step.to.x - slot.x)));
    const gap = Math.min(ROW_GAP.most, ROW_GAP.least + ROW_GAP.perRun * Math.max(0, ...runs));
    y = row.bottom + Math.max(TIGHTEST_GAP, spacing * gap);
  }
}

/** An edge's SVG path and the tip of its head. It bends only between rows, so it meets no card. */
function trace(route, rows) {
  const [low, high] = [route[0], route.at(-1)];
  const start = { x: route.steps[0].up.port, y: low.y - low.height / 2 };
  const end = { x: route.steps.at(-1).down.port, y: high.y + high.height / 2 };
  const [startInset, endInset] = route.pointsDown ? [HEAD_LENGTH, 0] : [0, HEAD_LENGTH];
  const path = ["M", start.x, start.y - startInset];
  route.steps.forEach(({ up, down }, i) => {
    const from = rows[route[i].rank].top - (i ? 0 : startInset);
    const to = rows[route[i + 1].rank].bottom + (i < route.steps.length - 1 ? 0 : endInset);
    const bend = 0.55 * (from - to);
    path.push("V", from, "C", up.port, from - bend, down.port, to + bend, down.port, to);
  });
  path.push("V", end.y + endInset);
  return { path, tip: route.pointsDown ? start : end, pointsDown: route.pointsDown };
}

/** Boxes with centres `x`, `y` and edges with paths, in a frame from (0, 0) to (width, height). */
function layOut(cards, edges, prompt, spacing) {
  const { rows, routes } = buildRows(cards, edges, prompt);
  orderRows(rows);
  placeRows(rows, routes);
  const slots = rows.flat();
  const left = Math.min(...slots.map((slot) => slot.x - slot.width / 2));
  for (const slot of slots) slot.x -= left;
  for (const slot of slots) for (const side of ["up", "down"]) placePorts(slot, side);
  stackRows(rows, spacing);
  return {
    boxes: slots.filter((slot) => !isLane(slot)),
    edges: edges.map((edge, i) => ({ ...edge, ...trace(routes[i], rows) })),
    width: Math.max(...slots.map((slot) => slot.x + slot.width / 2)),
    height: rows[0].bottom,
  };
}
