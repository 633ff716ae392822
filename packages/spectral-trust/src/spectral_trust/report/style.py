"""How every figure looks: the width of a paper's page, in colours that anyone tells apart."""

import base64
import io
from contextlib import AbstractContextManager
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure

PAGE_WIDTH = 7.2  # inches
# From the palette of Okabe and Ito.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
# These also colour text, so each has a contrast of 4.5 on white. page.css has the same values.
FAMILY_COLOURS = {"attention": COLOURS[0], "hybrid": "#b34d00"}
INK, SECOND_INK, MUTED = "#1c2128", "#007a5a", "#59626c"
# A scale spans at least this many times what rounding can do, so that rounding looks flat.
LEAST_SPAN = 100

_SETTINGS: dict[Any, Any] = {
    "font.family": "DejaVu Sans",
    "font.size": 7,
    "axes.titlesize": 7,
    "axes.titlepad": 4,
    "axes.labelsize": 6.5,
    "axes.labelpad": 2,
    "xtick.labelsize": 6,
    "ytick.labelsize": 6,
    "legend.fontsize": 7,
    "legend.frameon": False,
    "text.color": INK,
    "axes.labelcolor": INK,
    "axes.edgecolor": MUTED,
    "axes.linewidth": 0.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "axes.prop_cycle": f"cycler(color={list(COLOURS)})",
    "grid.color": "#e6e8eb",
    "grid.linewidth": 0.5,
    "lines.linewidth": 1.1,
    "lines.markersize": 2.4,
    "text.parse_math": False,  # users' text is full of dollar signs
    "text.usetex": False,
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "image.origin": "upper",  # the report finds a clicked head by its place
    "savefig.dpi": 300,
    "savefig.bbox": "standard",
    "svg.fonttype": "path",
    "svg.hashsalt": "spectral-trust",  # the same figure gives the same bytes
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    **{f"{axis}tick.major.{key}": 2 for axis in "xy" for key in ("size", "pad")},
    **{f"{axis}tick.major.width": 0.5 for axis in "xy"},
    **{f"{axis}tick.color": MUTED for axis in "xy"},
}
_NO_DATE = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}


def paper() -> AbstractContextManager[None]:
    """Build figures inside this block."""
    return mpl.rc_context(_SETTINGS)


def heading(figure: Figure, family: str, meaning: str, top: float) -> None:
    """Name a family above its panels, whose part of the figure starts ``top`` inches up."""
    name, inches = f"{family.capitalize()} family", figure.dpi_scale_trans
    colour, level = FAMILY_COLOURS[family], top - 0.16
    figure.text(0.06, level, name, weight="bold", size=8, color=colour, transform=inches)
    figure.text(0.14 + 0.067 * len(name), level, meaning, color=MUTED, transform=inches)


def image(figure: Figure, kind: str) -> bytes:
    """A figure as ``png``, ``svg`` or ``pdf``."""
    buffer = io.BytesIO()
    with paper():
        figure.savefig(buffer, format=kind, metadata=_NO_DATE.get(kind))
    return buffer.getvalue()


def svg(figure: Figure) -> str:
    """A figure as an ``<svg>`` element."""
    document = image(figure, "svg").decode()
    return document[document.index("<svg") :]


def data_url(svg_element: str) -> str:
    """A figure for an ``<img>``, where it can neither run scripts nor clash with another's ids."""
    return "data:image/svg+xml;base64," + base64.b64encode(svg_element.encode()).decode()
