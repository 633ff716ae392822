"""Which figures an analysis or a comparison gets, and what the page says of each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from spectral_trust.analysis.comparing import DIFFERENCE, Comparison
from spectral_trust.analysis.results import Analysis, Curve, shown_curves
from spectral_trust.errors import InputError
from spectral_trust.metrics.definitions import FIRST_TOKEN_SHARE, Metric, choose_layer_metrics
from spectral_trust.report.curves import plot_layers
from spectral_trust.report.drawing import Drawing
from spectral_trust.report.heatmaps import head_grid, plot_heads, ranked_difference


@dataclass(frozen=True)
class Section:
    """A figure with its file name, heading and caption."""

    name: str
    title: str
    caption: str
    drawing: Drawing
    curves: Sequence[Curve] = ()  # of a figure of layers, for its legend and tables
    rows: Sequence[str] = ()  # what the tables call the layers, if not by their numbers
    heads_of: Sequence[str] = ()  # the letters of the analyses whose heads a click shows


def analysis_sections(analysis: Analysis, chosen: list[str] | None) -> Iterator[Section]:
    """The heads, the ``chosen`` layer metrics, and their velocity if it was computed."""
    curves = shown_curves(analysis)
    metrics = _drawn(analysis.metrics, curves, chosen)
    if heads := analysis.head_diagnostics:
        subject = ""
        if len(analysis.runs) > 1:
            subject = "the first run" if len(curves) == 1 else "the text as given"
        drawing = plot_heads(head_grid(heads), analysis.layers, subject)
        title = f"Heads, in {subject}" if subject else "Heads"
        caption = "Each head is a graph on the tokens."
        yield Section("heads", title, caption, drawing, heads_of=[""])
    caption = "A layer's graph is the mean of its heads."
    yield Section("layers", "Layers", caption, plot_layers(curves, metrics), curves)
    if analysis.velocity_metrics:
        steps = [curve.velocity() for curve in curves]
        caption = "Each layer metric minus its value in the layer before."
        drawing = plot_layers(steps, metrics, changes_of=curves[0])
        yield Section("velocity", "Velocity", caption, drawing, steps)


def comparison_sections(comparison: Comparison, chosen: list[str] | None) -> Iterator[Section]:
    """The differences between heads and between layers, and each side's own values."""
    sides, difference = comparison.sides, comparison.difference
    curves = list(map(Curve.of, sides.values(), comparison.labels))
    metrics = _drawn(comparison.metrics, curves, chosen)
    with_heads = all(side.head_diagnostics for side in sides.values())
    if with_heads:
        yield _head_difference(comparison)
    depths = [side.depths for side in sides.values()] if comparison.by_depth else None
    caption = "A layer's graph is the mean of its heads."
    drawing = plot_layers(curves, metrics, depths=depths)
    yield Section("comparison_layers", "Layers", caption, drawing, curves)

    paired = depths and [depths[0][[in_a for in_a, _ in comparison.pairs]]]
    drawing = plot_layers([difference], metrics, depths=paired, changes_of=curves[0])
    caption = "Above 0, B has the higher value."
    title, rows = f"Layers, {DIFFERENCE}", comparison.pair_names
    yield Section("comparison_difference", title, caption, drawing, [difference], rows)
    if with_heads:
        yield from _own_heads(comparison)


def _head_difference(comparison: Comparison) -> Section:
    title, caption = f"Heads, {DIFFERENCE}", "Red is higher in B, and blue in A."
    if comparison.same_heads:
        a, b = (head_grid(side.head_diagnostics) for side in comparison.sides.values())
        drawing = plot_heads(b - a, comparison.a.layers, DIFFERENCE, signed=True)
        return Section("comparison_heads", title, caption, drawing, heads_of=["A", "B"])
    caption += (
        " These models' heads do not correspond. So at each depth, the heads are put in order of"
        " the metric, and lowest is set against lowest, highest against highest."
    )
    change, layers = ranked_difference(comparison), comparison.difference.layers
    drawing = plot_heads(change, layers, DIFFERENCE, signed=True, ranked=True)
    return Section("comparison_heads", title, caption, drawing)


def _own_heads(comparison: Comparison) -> Iterator[Section]:
    grids = {letter: head_grid(side.head_diagnostics) for letter, side in comparison.sides.items()}
    both = np.concatenate([np.concatenate(grid) for grid in grids.values()])
    for letter, side in comparison.sides.items():
        yield Section(
            f"comparison_heads_{letter.lower()}",
            f"Heads of {letter}",
            "A and B share their scales of colour.",
            plot_heads(grids[letter], side.layers, letter, scale_of=both),
            heads_of=list(grids) if comparison.same_heads else [letter],
        )


def _drawn(known: list[Metric], curves: Sequence[Curve], chosen: list[str] | None) -> list[Metric]:
    """The chosen metrics that every curve has. Hybrid ones bring the first token's share."""
    wanted = choose_layer_metrics(chosen)
    names = {metric.name for metric in wanted}
    if "max_imaginary" not in (chosen or ()):  # always 0 for causal attention
        names.discard("max_imaginary")
    if any(metric.family == "hybrid" for metric in wanted):
        names.add(FIRST_TOKEN_SHARE.name)
    drawn = [m for m in known if m.name in names and all(m.name in c.values for c in curves)]
    if not drawn:
        raise InputError(f"{min(names or chosen or [''])} was not computed, so it cannot be drawn")
    return drawn
