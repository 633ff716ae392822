// The order within each row that gives few crossings (Sugiyama, Tagawa and Toda 1981).
//
// A row is an array of slots. A slot is a card, or the lane by which an edge passes the row. Its
// `down` and `up` list the steps `{ to, width }` of its edges to the neighbouring rows.

const SWEEPS = 4;
const MAX_STARTS = 40;
// Starts times steps: large diagrams get fewer starts, so that an edit redraws at once.
const SEARCH_BUDGET = 4000;

function number(row) {
  row.forEach((slot, place) => (slot.place = place));
}

/** The cost of the crossings between the edges of two slots, if `left` stands left of `right`. */
function crossingsOf(left, right, side) {
  let cost = 0;
  for (const a of left[side]) {
    for (const b of right[side]) if (a.to.place > b.to.place) cost += a.width * b.width;
  }
  return cost;
}

function crossings(rows) {
  let cost = 0;
  for (const row of rows) {
    for (let i = 0; i < row.length; i++) {
      for (let j = i + 1; j < row.length; j++) cost += crossingsOf(row[i], row[j], "up");
    }
  }
  return cost;
}

/** Sort a row by the mean place of each slot's neighbours on one side. */
function sortByNeighbours(row, side) {
  const movable = row.filter((slot) => slot[side].length);
  const centres = new Map(
    movable.map((slot) => [slot, mean(slot[side].map((step) => step.to.place))]),
  );
  movable.sort((a, b) => centres.get(a) - centres.get(b));
  row.forEach((slot, place) => (row[place] = centres.has(slot) ? movable.shift() : slot));
  number(row);
}

/** Move each slot in turn to the place in its row where its edges cross least. */
function sift(row) {
  const cost = (a, b) => crossingsOf(a, b, "up") + crossingsOf(a, b, "down");
  for (const slot of [...row]) {
    const from = row.indexOf(slot);
    row.splice(from, 1);
    const costs = [0];
    for (const other of row) costs.push(costs.at(-1) + cost(other, slot) - cost(slot, other));
    const least = Math.min(...costs);
    row.splice(costs[from] - least < 1e-9 ? from : costs.indexOf(least), 0, slot);
  }
  number(row);
}

/** Reorder `rows` in place. The prompt's row keeps its order. */
function orderRows(rows) {
  const free = rows.filter((row) => !row.isPrompt);
  const steps = rows.flat().reduce((count, slot) => count + slot.up.length, 1);
  const starts = Math.min(MAX_STARTS, Math.ceil(SEARCH_BUDGET / steps));
  // A fixed seed (Park and Miller's generator): the same skeleton always gives the same figure.
  let seed = 1;
  const random = () => (seed = (seed * 48271) % 2147483647);

  let best = { cost: Infinity };
  for (let start = 0; start < starts && best.cost > 0; start++) {
    for (const row of free) {
      const keys = new Map(row.map((slot) => [slot, start ? random() : slot.position]));
      row.sort((a, b) => keys.get(a) - keys.get(b));
    }
    rows.forEach(number);
    for (let sweep = 0; sweep < SWEEPS; sweep++) {
      const upwards = (start + sweep) % 2 === 0;
      const inTurn = upwards ? free : free.toReversed();
      for (const row of inTurn) sortByNeighbours(row, upwards ? "down" : "up");
      for (const row of [...inTurn.toReversed(), ...inTurn]) sift(row);
      const cost = crossings(rows);
      if (cost < best.cost - 1e-9) best = { cost, rows: rows.map((row) => [...row]) };
    }
  }
  rows.forEach((row, rank) => row.splice(0, row.length, ...best.rows[rank]));
  rows.forEach(number);
}
