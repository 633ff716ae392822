"""A layer-by-head map of each per-head metric."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from spectral_trust.analysis.comparing import Comparison
from spectral_trust.analysis.results import rounding
from spectral_trust.metrics.definitions import HEAD_METRICS
from spectral_trust.metrics.formulas import Array
from spectral_trust.metrics.heads import PerHeadDiagnostics
from spectral_trust.report.drawing import Box, Drawing, Panel, add_title
from spectral_trust.report.style import LEAST_SPAN, PAGE_WIDTH, heading, paper

# In inches.
_ABOVE, _BELOW, _LEFT, _RIGHT, _BAR_LEVEL, _BAR = 0.47, 0.55, 0.32, 0.14, 0.17, 0.06
_FLATTEST, _TALLEST = 0.7, 2.2


def head_grid(heads: Sequence[PerHeadDiagnostics]) -> Array:
    """All values as ``(layers, heads, metrics)``; NaN where a layer has fewer heads than others."""
    grid = np.full((len(heads), max(len(h.values) for h in heads), len(HEAD_METRICS)), np.nan)
    for row, layer in zip(grid, heads, strict=True):
        row[: len(layer.values)] = layer.values
    return grid


def ranked_difference(comparison: Comparison) -> Array:
    """B minus A where heads do not correspond, ``(pairs of layers, ranks, metrics)``.

    Each layer's heads are put in order of the metric, and equal quantiles are subtracted.
    """
    a, b = (head_grid(side.head_diagnostics) for side in comparison.sides.values())
    in_a, in_b = np.transpose(comparison.pairs)
    quantiles = np.linspace(0, 1, min(a.shape[1], b.shape[1]))
    change: Array = np.nanquantile(b[in_b], quantiles, 1) - np.nanquantile(a[in_a], quantiles, 1)
    return change.swapaxes(0, 1)


def plot_heads(
    grid: Array,
    layers: Sequence[int],
    subject: str = "",
    *,
    scale_of: Array | None = None,
    signed: bool = False,
    ranked: bool = False,
) -> Drawing:
    """Draw a ``head_grid``, or a ``ranked`` difference; the figure's even axes are the maps.

    Colours span the values of ``scale_of``, if given, or are centred on 0 if ``signed``.
    """
    step = PAGE_WIDTH / len(HEAD_METRICS)
    wide = step - _LEFT - _RIGHT
    tall = float(np.clip(wide * grid.shape[0] / grid.shape[1], _FLATTEST, _TALLEST))
    height = _ABOVE + tall + _BELOW
    marked = range(0, len(layers), -(-len(layers) // 6))
    panels = []
    with paper():
        figure = Figure((PAGE_WIDTH, height))
        heading(figure, "attention", "per-head metrics" + f": {subject}" * bool(subject), height)
        for index, metric in enumerate(HEAD_METRICS):
            cell = Box(index * step, 0, step, _BELOW + tall + 0.05)
            panels.append(Panel(metric, cell, Box(cell.left + _LEFT, _BELOW, wide, tall)))
            add_title(figure, panels[-1])
            low, high = _colour_range((grid if scale_of is None else scale_of)[..., index], signed)
            colours = {"cmap": "RdBu_r" if signed else "viridis", "vmin": low, "vmax": high}

            axes = panels[-1].plot.add_axes(figure)
            _show(axes, grid[..., index], **colours)
            axes.set_yticks(marked, [str(layers[row]) for row in marked])
            axes.set_xlabel("Heads, from low to high" if ranked else "Head")
            axes.set_ylabel("Layer of A" if ranked else "Layer")
            axes.xaxis.set_major_locator(ticker.MaxNLocator(4, integer=True, min_n_ticks=1))

            # A gradient image, which is several times lighter than matplotlib's colour bar.
            bar = Box(cell.left + _LEFT, _BAR_LEVEL, wide, _BAR).add_axes(figure)
            _show(bar, np.linspace(low, high, 256)[None], extent=(low, high, 0, 1), **colours)
            bar.xaxis.set_major_locator(ticker.MaxNLocator(3, steps=[1, 2, 4, 5, 10]))
    return Drawing(figure, panels)


def _colour_range(values: Array, signed: bool) -> tuple[float, float]:
    low, high = np.nanmin(values), np.nanmax(values)
    if signed:
        high = max(-low, high)
        low = -high
    margin = max(LEAST_SPAN * rounding(values) - (high - low), 0) / 2
    return low - margin, high + margin


def _show(axes: Axes, values: Array, **options: Any) -> None:
    axes.imshow(values, aspect="auto", interpolation="none", **options)
    axes.spines[:].set_visible(False)
    axes.set_yticks([])
