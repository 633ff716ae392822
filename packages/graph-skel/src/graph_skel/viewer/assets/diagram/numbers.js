// Arithmetic that the language lacks.

const sum = (values) => values.reduce((total, value) => total + value, 0);
const mean = (values) => sum(values) / values.length;
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

/** `items` sorted by `key`, largest first. Each key is worked out once. */
function descending(items, key) {
  return items
    .map((item) => [key(item), item])
    .sort(([a], [b]) => b - a)
    .map(([, item]) => item);
}
