"""What stands out in an analysis or a comparison, in sentences."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from spectral_trust.analysis.comparing import Comparison
from spectral_trust.analysis.results import Analysis, Curve, rounding, shown_curves
from spectral_trust.metrics.definitions import HEAD_METRICS, Metric
from spectral_trust.metrics.formulas import Array

_HEADS_NAMED = 3
# A family speaks through the first of its metrics here that varies. Energy only grows with depth.
_LEADING = (
    ("fiedler_value", "eig_energy", "spectral_radius"),
    ("smoothness_index", "spectral_entropy", "hfer"),
)


@dataclass(frozen=True)
class Standout:
    """A sentence, in two parts so that a page can link the first to the head that it names."""

    subject: str
    predicate: str
    head: tuple[int, int] | None = None  # layer and head
    side: str = ""  # the letter of the analysis that has this head, if only one does

    def __str__(self) -> str:
        return f"{self.subject} {self.predicate}"


def standouts(shown: Analysis | Comparison) -> list[Standout]:
    """The heads and layers that are most unusual, or that differ most. Rounding never counts."""
    if isinstance(shown, Analysis):
        curve = shown_curves(shown)[-1]
        found = [*_unusual_heads(shown, _HEADS_NAMED), *_unusual_layers(curve, shown.metrics)]
        if shown.velocity_metrics:
            found += _largest_step(curve)
        return found or [Standout("No layer or head", "differs from the others.")]
    found = list(_differing_heads(shown)) if shown.same_heads else []
    found += _differing_layers(shown)
    if not shown.same_heads:
        found += (x for side, each in shown.sides.items() for x in _unusual_heads(each, 1, side))
    return found or [Standout("A and B", "agree in every metric, but for rounding.")]


def _head_values(analysis: Analysis) -> tuple[list[tuple[int, int]], Array]:
    """Every head's layer and number, and its metrics as a row."""
    layers = analysis.head_diagnostics
    heads = [(layer.layer, head) for layer in layers for head in range(len(layer.values))]
    return heads, np.concatenate([layer.values for layer in layers])


def _extremes(distances: Array, values: Array, count: int) -> Iterator[tuple[int, int]]:
    """Rows and columns of up to ``count`` distinct heads, each the farthest in one metric.

    The Fiedler value comes first; the others follow by distance in standard deviations.
    """
    farthest = distances.max(0)
    real = [column for column, x in enumerate(values.T) if farthest[column] > rounding(x)]
    real.sort(key=lambda c: (c > 0, -farthest[c] / values[:, c].std()))
    by_row: dict[int, int] = {}
    for column in real:
        by_row.setdefault(int(distances[:, column].argmax()), column)
    yield from list(by_row.items())[:count]


def _unusual_heads(analysis: Analysis, count: int, side: str = "") -> Iterator[Standout]:
    if not analysis.head_diagnostics:
        return
    heads, values = _head_values(analysis)
    median = np.median(values, 0)
    for row, column in _extremes(np.abs(values - median), values, count):
        name = "Head {}:{}".format(*heads[row]) + (f" of {side}" if side else "")
        predicate = _far_from(HEAD_METRICS[column], values[row, column], median[column], "head")
        yield Standout(name, predicate, heads[row], side)


def _differing_heads(comparison: Comparison) -> Iterator[Standout]:
    (heads, a), (_, b) = _head_values(comparison.a), _head_values(comparison.b)
    for row, column in _extremes(np.abs(b - a), np.concatenate([a, b]), _HEADS_NAMED):
        predicate = _differs(HEAD_METRICS[column], a[row, column], b[row, column])
        yield Standout("Head {}:{}".format(*heads[row]), predicate, heads[row])


def _leading(metrics: Sequence[Metric], sizes: dict[str, Array], of: Curve) -> Iterator[Metric]:
    """For each family, its first leading metric whose ``sizes`` are more than rounding."""
    real = {m.name: m for m in metrics if np.abs(sizes[m.name]).max() > rounding(of.values[m.name])}
    for names in _LEADING:
        yield from [real[name] for name in names if name in real][:1]


def _unusual_layers(curve: Curve, metrics: Sequence[Metric]) -> Iterator[Standout]:
    distances = {name: np.abs(values - np.median(values)) for name, values in curve.values.items()}
    for metric in _leading([m for m in metrics if m.name in distances], distances, curve):
        values, at = curve.values[metric.name], distances[metric.name].argmax()
        name = f"Layer {curve.layers[at]}" + (", in the mean of the runs," if curve.spread else "")
        yield Standout(name, _far_from(metric, values[at], np.median(values), "layer"))


def _differing_layers(comparison: Comparison) -> Iterator[Standout]:
    a, b, changes = Curve.of(comparison.a), Curve.of(comparison.b), comparison.difference.values
    for metric in _leading(comparison.metrics, changes, a):
        in_a, in_b = comparison.pairs[np.abs(changes[metric.name]).argmax()]
        name = f"Layer {a.layers[in_a]}"
        if comparison.by_depth or a.layers[in_a] != b.layers[in_b]:
            depth = comparison.a.depths[in_a]
            name = f"Depth {depth:.2f} (layer {a.layers[in_a]} of A, {b.layers[in_b]} of B)"
        values = a.values[metric.name][in_a], b.values[metric.name][in_b]
        yield Standout(name, _differs(metric, *values))


def _largest_step(curve: Curve) -> Iterator[Standout]:
    steps = np.diff(values := curve.values["fiedler_value"])
    if abs(step := steps[at := np.abs(steps).argmax()]) > rounding(values):
        predicate = f"takes the largest step in fiedler_value, {step:+.3g} from the layer before."
        yield Standout(f"Layer {curve.layers[at + 1]}", predicate)


def _far_from(metric: Metric, value: float, median: float, unit: str) -> str:
    level, meaning = ("high", metric.high) if value > median else ("low", metric.low)
    shown, typical = _told_apart(value, median)
    return (
        f"has the {level}est {metric.title}, {shown} where the median {unit} has {typical}; "
        f"{level} means that {meaning}."
    )


def _differs(metric: Metric, a: float, b: float) -> str:
    in_a, in_b = _told_apart(a, b)
    return (
        f"differs most in {metric.title}, {in_a} in A and {in_b} in B; "
        f"high means that {metric.high}."
    )


def _told_apart(a: float, b: float) -> tuple[str, str]:
    """Two numbers with three digits, or as many more as it takes to show that they differ."""
    digits = next((n for n in range(3, 7) if f"{a:.{n}g}" != f"{b:.{n}g}"), 7)
    return f"{a:#.{digits}g}", f"{b:#.{digits}g}"
