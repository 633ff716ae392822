"""A layer-by-head map of each per-head metric."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from spectral_trust.metrics.definitions import HEAD_METRICS
from spectral_trust.metrics.formulas import Array
from spectral_trust.metrics.heads import PerHeadDiagnostics
from spectral_trust.report.style import PAGE_WIDTH, heading, paper

# In inches.
_ABOVE, _BELOW, _LEFT, _GAP, _BAR_LEVEL, _BAR = 0.45, 0.62, 0.4, 0.2, 0.2, 0.06
_FLATTEST, _TALLEST = 0.7, 2.2
# Values closer than this differ by rounding, which should not fill the whole range of colours.
_CONSTANT = 1e-5


def head_grid(heads: Sequence[PerHeadDiagnostics]) -> Array:
    """All values as ``(layers, heads, metrics)``; NaN where a layer has fewer heads than others."""
    grid = np.full((len(heads), max(len(h.values) for h in heads), len(HEAD_METRICS)), np.nan)
    for row, layer in zip(grid, heads, strict=True):
        row[: len(layer.values)] = layer.values
    return grid


def plot_heads(
    grid: Array,
    layers: Sequence[int],
    subject: str = "",
    *,
    scale_of: Array | None = None,
    signed: bool = False,
) -> Figure:
    """Draw a ``head_grid``; the figure's first five axes are the maps.

    Colours span the values of ``scale_of``, if given, or are centred on 0 if ``signed``.
    """
    step = (PAGE_WIDTH - _LEFT + _GAP - 0.15) / len(HEAD_METRICS)
    wide = step - _GAP
    tall = float(np.clip(wide * grid.shape[0] / grid.shape[1], _FLATTEST, _TALLEST))
    height = _ABOVE + tall + _BELOW
    scale = (grid if scale_of is None else scale_of).reshape(-1, len(HEAD_METRICS))
    lowest, highest = np.nanmin(scale, 0), np.nanmax(scale, 0)
    if signed:
        highest = np.maximum(-lowest, highest)
        lowest = -highest
    margin = np.where(highest - lowest < _CONSTANT, 0.1, 0)
    lowest, highest = lowest - margin, highest + margin
    with paper():
        figure = Figure((PAGE_WIDTH, height))
        heading(figure, "attention", "per-head metrics" + f": {subject}" * bool(subject), height)
        lefts = (_LEFT + step * np.arange(len(HEAD_METRICS))) / PAGE_WIDTH
        maps, bars = (
            [figure.add_axes((x, low / height, wide / PAGE_WIDTH, size / height)) for x in lefts]
            for low, size in ((_BELOW, tall), (_BAR_LEVEL, _BAR))
        )
        for index, (metric, axes, bar) in enumerate(zip(HEAD_METRICS, maps, bars, strict=True)):
            low, high = lowest[index], highest[index]
            colours = {"cmap": "RdBu_r" if signed else "viridis", "vmin": low, "vmax": high}
            _show(axes, grid[..., index], **colours)
            # A gradient image, which is several times lighter than matplotlib's colour bar.
            _show(bar, np.linspace(low, high, 256)[None], extent=(low, high, 0, 1), **colours)
            bar.xaxis.set_major_locator(ticker.MaxNLocator(4, steps=[1, 2, 5, 10]))
            axes.set_title(metric.title, loc="left", y=1)
            axes.set_xlabel("Head")
            axes.xaxis.set_major_locator(ticker.MaxNLocator(4, integer=True, min_n_ticks=1))
        marked = range(0, len(layers), -(-len(layers) // 6))
        maps[0].set_yticks(marked, [str(layers[row]) for row in marked])
        maps[0].set_ylabel("Layer")
    return figure


def _show(axes: Axes, values: Array, **options: Any) -> None:
    axes.imshow(values, aspect="auto", interpolation="none", **options)
    axes.spines[:].set_visible(False)
    axes.set_yticks([])
