"""Layer metrics against depth, one row of panels for each family."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from spectral_trust.analysis.results import Curve, rounding
from spectral_trust.metrics.definitions import Metric
from spectral_trust.metrics.formulas import Array
from spectral_trust.report.drawing import Box, Drawing, Panel, add_title
from spectral_trust.report.lettering import legend_label
from spectral_trust.report.style import (
    FAMILY_COLOURS,
    INK,
    LEAST_SPAN,
    MUTED,
    PAGE_WIDTH,
    SECOND_INK,
    heading,
    paper,
)

FAMILY_MEANINGS = {
    "attention": "layer metrics of the attention graph alone",
    "hybrid": "layer metrics of the hidden states on the attention graph",
}
_MARKERS = {"attention": "o", "hybrid": "s"}
_TWO_LINES = ({"color": INK}, {"color": SECOND_INK, "linestyle": "--"})
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
# In inches. Laid out by hand: a layout engine would draw the figure several times over.
_ROW, _PLOT, _BELOW, _BESIDE, _MARGIN, _WIDEST, _LEGEND_LINE = 1.8, 1, 0.3, 0.41, 0.07, 2.4, 0.15


def plot_layers(
    curves: Sequence[Curve],
    metrics: Sequence[Metric],
    *,
    depths: Sequence[Array] | None = None,
    changes_of: Curve | None = None,
) -> Drawing:
    """Draw one or two ``curves`` in a panel for each of the ``metrics``.

    With ``depths``, one array for each curve, the x axis is relative depth. Curves that are
    differences name the curve that they are ``changes_of``, and get a line at 0.
    """
    rows = {family: [m for m in metrics if m.family == family] for family in FAMILY_MEANINGS}
    rows = {family: members for family, members in rows.items() if members}
    labelled = any(curve.label for curve in curves)
    height = _ROW * len(rows) + (_LEGEND_LINE * len(curves) + 0.1) * labelled
    width = PAGE_WIDTH if labelled else min(PAGE_WIDTH, max(4.8, _WIDEST * len(metrics)))
    step = min(width / max(map(len, rows.values())), _WIDEST)
    panels = []
    with paper():
        figure = Figure((width, height))
        for row, (family, members) in enumerate(rows.items()):
            bottom = height - _ROW * (row + 1)
            heading(figure, family, FAMILY_MEANINGS[family], bottom + _ROW)
            for column, metric in enumerate(members):
                cell = Box(column * step, bottom, step, _BELOW + _PLOT + _MARGIN)
                plot = Box(cell.left + _BESIDE, bottom + _BELOW, step - _BESIDE - _MARGIN, _PLOT)
                panels.append(Panel(metric, cell, plot))
                add_title(figure, panels[-1])
                axes = plot.add_axes(figure)
                _draw_lines(axes, metric, curves, depths)
                _scale(axes, metric, curves, changes_of)
        if labelled:
            _add_legend(figure, curves)
    return Drawing(figure, panels)


def _line_style(index: int, count: int, family: str | None = None) -> dict[str, Any]:
    if count == 1:
        return {"color": FAMILY_COLOURS[family] if family else MUTED}
    return dict(_TWO_LINES[index])


def _draw_lines(
    axes: Axes, metric: Metric, curves: Sequence[Curve], depths: Sequence[Array] | None
) -> None:
    for index, curve in enumerate(curves):
        style, values = _line_style(index, len(curves), metric.family), curve.values[metric.name]
        places = np.array(curve.layers) if depths is None else depths[index]
        marker = _MARKERS[metric.family] if len(values) <= 16 else ""
        axes.plot(places, values, marker=marker, markeredgewidth=0, **style)
        if curve.spread is not None:
            spread = curve.spread[metric.name]
            low = np.maximum(values - spread, values.min() / 10)  # no metric is negative
            axes.fill_between(
                places, low, values + spread, color=style["color"], alpha=0.2, linewidth=0
            )
    axes.grid(axis="y")
    axes.set_xlabel("Layer" if depths is None else "Relative depth")
    if depths is None:
        whole = ticker.MaxNLocator(5, steps=[1, 2, 4, 5, 10], integer=True, min_n_ticks=1)
        axes.xaxis.set_major_locator(whole)
    else:
        axes.set_xticks([0, 0.5, 1], ["0", "0.5", "1"])


def _scale(axes: Axes, metric: Metric, curves: Sequence[Curve], changes_of: Curve | None) -> None:
    values = np.concatenate([curve.values[metric.name] for curve in curves])
    noise = rounding(values if changes_of is None else changes_of.values[metric.name])
    if changes_of is not None:
        axes.axhline(0, color=MUTED, linewidth=0.5, zorder=1)
    elif values.min() > 0 and values.max() > max(100 * values.min(), noise):
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(ticker.LogLocator(numticks=5))
        axes.yaxis.set_minor_locator(ticker.NullLocator())
        axes.yaxis.set_major_formatter(_power_of_ten)
        return
    low, high = axes.get_ylim()
    if (missing := LEAST_SPAN * noise - (high - low)) > 0:
        axes.set_ylim(low - missing / 2, high + missing / 2)
    axes.yaxis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 5, 10], min_n_ticks=3))
    if np.abs(axes.get_ylim()).max() >= 1e4:
        axes.yaxis.set_major_formatter(ticker.EngFormatter(sep="", useMathText=False))


def _power_of_ten(value: float, _: float) -> str:
    return "10" + str(round(math.log10(value))).translate(_SUPERSCRIPTS)


def _add_legend(figure: Figure, curves: Sequence[Curve]) -> None:
    handles = [Line2D([], [], **_line_style(index, len(curves))) for index in range(len(curves))]
    labels, fonts = zip(*(legend_label(curve.label) for curve in curves), strict=True)
    families = list(dict.fromkeys(family for each in fonts for family in each))
    figure.legend(handles, labels, loc="lower left", handlelength=2.6, prop={"family": families})
