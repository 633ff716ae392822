"""A layer-by-head map of each per-head metric."""

from collections.abc import Sequence

import numpy as np
from matplotlib import ticker
from matplotlib.figure import Figure

from spectral_trust.metrics.definitions import HEAD_METRICS
from spectral_trust.metrics.formulas import Array
from spectral_trust.metrics.heads import PerHeadDiagnostics
from spectral_trust.report.style import FAMILY_COLOURS, MUTED, PAGE_WIDTH, paper

# In inches.
_ABOVE, _BELOW, _LEFT, _GAP, _BAR_LEVEL, _BAR = 0.45, 0.62, 0.4, 0.2, 0.2, 0.06
_FLATTEST, _TALLEST = 0.7, 3.2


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
    with paper():
        figure = Figure((PAGE_WIDTH, height))
        at = {"y": height - 0.16, "transform": figure.dpi_scale_trans}
        colour = FAMILY_COLOURS["attention"]
        figure.text(0.06, s="Attention family", weight="bold", size=8, color=colour, **at)
        figure.text(1.31, s="per-head metrics" + f": {subject}" * bool(subject), color=MUTED, **at)
        lefts = (_LEFT + step * np.arange(len(HEAD_METRICS))) / PAGE_WIDTH
        maps, bars = (
            [figure.add_axes((x, low / height, wide / PAGE_WIDTH, size / height)) for x in lefts]
            for low, size in ((_BELOW, tall), (_BAR_LEVEL, _BAR))
        )
        for index, (metric, axes, bar) in enumerate(zip(HEAD_METRICS, maps, bars, strict=True)):
            cells = axes.imshow(
                grid[..., index],
                cmap="RdBu_r" if signed else "viridis",
                vmin=lowest[index],
                vmax=highest[index],
                aspect="auto",
                interpolation="none",
            )
            axes.set_title(metric.title, loc="left", y=1)
            axes.set_xlabel("Head")
            axes.spines[:].set_visible(signed)
            axes.xaxis.set_major_locator(ticker.MaxNLocator(4, integer=True, min_n_ticks=1))
            axes.set_yticks([])
            key = figure.colorbar(cells, bar, orientation="horizontal", ticks=ticker.MaxNLocator(3))
            key.outline.set_visible(False)  # type: ignore[operator]
            if key.solids is not None:
                key.solids.set_rasterized(False)  # rasterising redraws the page for each bar
                key.solids.set_edgecolor("face")
        marked = range(0, len(layers), -(-len(layers) // 6))
        maps[0].set_yticks(marked, [str(layers[row]) for row in marked])
        maps[0].set_ylabel("Layer")
    return figure
