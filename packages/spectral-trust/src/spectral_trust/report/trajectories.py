"""Layer metrics against depth, one row of panels for each family."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import font_manager, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from spectral_trust.analysis.results import Result, layer_numbers, summarize_runs, trajectories
from spectral_trust.errors import InputError
from spectral_trust.metrics.definitions import Metric, choose_layer_metrics
from spectral_trust.metrics.formulas import Array
from spectral_trust.report.style import (
    COLOURS,
    FAMILY_COLOURS,
    INK,
    MUTED,
    PAGE_WIDTH,
    heading,
    paper,
)

_HEADINGS = {
    "attention": "layer metrics of the attention graph alone",
    "hybrid": "layer metrics of the residual stream on the attention graph",
}
_MARKERS = {"attention": "o", "hybrid": "s"}
_SERIES_COLOURS = (INK, COLOURS[2], COLOURS[3], COLOURS[4])  # none of them a family's
_SERIES_LINES = ("-", "--", ":", "-.")
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_LONGEST_LABEL = 110
# In inches. Laid out by hand: a layout engine would draw the figure several times over.
_ROW, _PANEL, _BELOW, _BESIDE, _WIDEST, _LEGEND_LINE = 1.78, 1.0, 0.33, 0.4, 2.4, 0.15


@dataclass(frozen=True)
class Series:
    """One line in every panel, with a band of one standard deviation if it is a mean."""

    label: str
    layers: list[int]
    values: dict[str, Array]
    spread: dict[str, Array] | None = None

    @classmethod
    def of(cls, result: Result, label: str = "") -> "Series":
        """The layer metrics of one result."""
        return cls(label, layer_numbers(result), trajectories(result))

    @classmethod
    def of_runs(cls, runs: Sequence[Result]) -> "Series":
        """The mean and spread of several."""
        summary = summarize_runs(runs)
        mean, std = ({k: np.array(v[part]) for k, v in summary.items()} for part in ("mean", "std"))
        return cls(f"Mean of {len(runs)} runs ± 1 s.d.", layer_numbers(runs[0]), mean, std)


def plot_layers(series: Sequence[Series], metrics: list[str] | None = None) -> Figure:
    """Draw the named layer metrics of each series; by default, all that say something."""
    chosen = [m for m in choose_layer_metrics(metrics) if all(m.name in s.values for s in series)]
    if not chosen:
        raise InputError("max_imaginary is computed only with directed=True (--directed)")
    if "max_imaginary" not in (metrics or ()):  # always zero for causal attention
        chosen = [metric for metric in chosen if metric.name != "max_imaginary"]
    rows = {family: [m for m in chosen if m.family == family] for family in _HEADINGS}
    rows = {family: members for family, members in rows.items() if members}
    labelled = any(line.label for line in series)
    height = _ROW * len(rows) + (_LEGEND_LINE * len(series) + 0.1) * labelled
    width = PAGE_WIDTH if labelled else min(PAGE_WIDTH, max(4.4, _WIDEST * len(chosen)))
    with paper():
        figure = Figure((width, height))
        for row, (family, members) in enumerate(rows.items()):
            bottom = height - _ROW * (row + 1)
            heading(figure, family, _HEADINGS[family], bottom + _ROW)
            step = min((width - 0.08) / len(members), _WIDEST)
            for column, metric in enumerate(members):
                box = (column * step + _BESIDE, bottom + _BELOW, step - _BESIDE, _PANEL)
                left, low, wide, tall = np.divide(box, [width, height] * 2)
                _panel(figure.add_axes((left, low, wide, tall)), metric, series)
        if labelled:
            handles = [Line2D([], [], **_line_style(i, len(series))) for i in range(len(series))]
            labels = [_printable(line.label) for line in series]
            figure.legend(handles, labels, loc="lower left", handlelength=2.6)
    return figure


def _line_style(index: int, count: int, family: str | None = None) -> dict[str, Any]:
    if count == 1:
        return {"color": FAMILY_COLOURS[family] if family else MUTED}
    return {"color": _SERIES_COLOURS[index % 4], "linestyle": _SERIES_LINES[index % 4]}


def _panel(axes: Axes, metric: Metric, series: Sequence[Series]) -> None:
    everything = np.concatenate([line.values[metric.name] for line in series])
    logarithmic = everything.min() > 0 and everything.max() > 100 * everything.min()
    for index, line in enumerate(series):
        style, values = _line_style(index, len(series), metric.family), line.values[metric.name]
        marker = _MARKERS[metric.family] if len(values) <= 16 else ""
        axes.plot(line.layers, values, marker=marker, markeredgewidth=0, **style)
        if line.spread is not None:
            spread = line.spread[metric.name]
            low = np.maximum(values - spread, everything.min() / 10 if logarithmic else 0)
            axes.fill_between(
                line.layers, low, values + spread, color=style["color"], alpha=0.2, linewidth=0
            )
    axes.set_title(metric.title, loc="left", y=1)
    axes.set_xlabel("Layer")
    axes.xaxis.set_major_locator(
        ticker.MaxNLocator(5, steps=[1, 2, 4, 5, 10], integer=True, min_n_ticks=1)
    )
    axes.grid(axis="y")
    if logarithmic:
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(ticker.LogLocator(numticks=5))
        axes.yaxis.set_minor_locator(ticker.NullLocator())
        axes.yaxis.set_major_formatter(_power_of_ten)
    else:
        axes.yaxis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 5, 10], min_n_ticks=3))
        if everything.max() >= 1e4:
            axes.yaxis.set_major_formatter(ticker.EngFormatter(sep="", useMathText=False))


def _power_of_ten(value: float, _: float) -> str:
    return "10" + str(round(math.log10(value))).translate(_SUPERSCRIPTS)


def _printable(label: str) -> str:
    """A label on one line, cut short where it grows too long or the font has no letter for it."""
    letters = font_manager.get_font(font_manager.findfont("DejaVu Sans")).get_charmap()
    line = " ".join(label.split())
    missing = (index for index, letter in enumerate(line) if ord(letter) not in letters)
    end = min(next(missing, len(line)), _LONGEST_LABEL)
    return line[:end] + "…" * (end < len(line))
