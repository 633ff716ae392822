"""A figure of one panel for each metric, laid out so that a page can show each panel alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from spectral_trust.metrics.definitions import Metric
from spectral_trust.report.style import svg


class Box(NamedTuple):
    """A rectangle in inches, measured from the figure's lower left corner."""

    left: float
    bottom: float
    width: float
    height: float

    def add_axes(self, figure: Figure) -> Axes:
        """New axes that fill this box."""
        wide, tall = figure.get_size_inches()
        left, bottom, width, height = self
        return figure.add_axes((left / wide, bottom / tall, width / wide, height / tall))


@dataclass(frozen=True)
class Panel:
    """One metric's part of a figure: ``cell`` has all but the title, ``plot`` only the data."""

    metric: Metric
    cell: Box
    plot: Box


@dataclass(frozen=True)
class Drawing:
    """A figure and its panels."""

    figure: Figure
    panels: Sequence[Panel]

    @cached_property
    def svg(self) -> str:
        """The figure, drawn once for both the page and its own file."""
        return svg(self.figure)


def add_title(figure: Figure, panel: Panel) -> None:
    """Write the metric's name above its cell."""
    left, top = panel.cell.left + 0.08, panel.cell.bottom + panel.cell.height + 0.03
    figure.text(left, top, panel.metric.title, transform=figure.dpi_scale_trans)
