// Arithmetic that the language lacks.

const sum = (values) => values.reduce((total, value) => total + value, 0);
const mean = (values) => sum(values) / values.length;
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
