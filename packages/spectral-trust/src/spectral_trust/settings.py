"""The settings of an analysis: small frozen dataclasses, each checked when it is made."""

import math
from dataclasses import dataclass, fields
from numbers import Real
from pathlib import Path
from typing import Any, Literal, get_args

from spectral_trust.errors import InputError

HeadAggregation = Literal["uniform", "attention_weighted"]
Symmetrization = Literal["symmetric", "row_norm", "col_norm"]
Normalization = Literal["sym", "rw", "none"]

_CHOICES = {
    "head_aggregation": get_args(HeadAggregation),
    "symmetrization": get_args(Symmetrization),
    "normalization": get_args(Normalization),
}
_LIMITS = ("max_length", "num_layers_analyze")
_COUNTS = ("batch_size", "runs", "max_new_tokens")


def check_setting(name: str, value: Any) -> None:
    """Raise ``InputError`` if the setting called ``name`` cannot take ``value``."""
    if name in _CHOICES and value not in _CHOICES[name]:
        *others, last = _CHOICES[name]
        raise InputError(f"{name} is {value!r}; expected {', '.join(others)} or {last}")
    is_count = name in _COUNTS or (name in _LIMITS and value is not None)
    if is_count and not (isinstance(value, int) and value >= 1):
        raise InputError(f"{name} is {value!r}; expected a whole number, 1 or more")
    is_number = isinstance(value, int | float)
    if name == "hfer_cutoff_ratio" and not (is_number and 0 < value <= 1):
        raise InputError(f"{name} is {value!r}; expected a share above 0 and at most 1")
    if name == "temperature" and not (is_number and 0 <= value < math.inf):
        raise InputError(f"{name} is {value!r}; expected 0 (greedy) or more")


def check_share(name: str, value: Any) -> None:
    """Refuse a ``value`` that is given and is no number from 0 to 1, such as 5 for 5%."""
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if value is not None and not (is_number and 0 <= value <= 1):
        raise InputError(f"{name} is {repr(value)[:40]}; expected a number from 0 to 1")


@dataclass(frozen=True)
class _Checked:
    def __post_init__(self) -> None:
        for item in fields(self):
            check_setting(item.name, getattr(self, item.name))


@dataclass(frozen=True)
class GraphSettings(_Checked):
    """How attention becomes a Laplacian, and which of its frequencies count as high."""

    head_aggregation: HeadAggregation = "uniform"
    symmetrization: Symmetrization = "symmetric"
    normalization: Normalization = "sym"
    remove_self_loops: bool = False
    hfer_cutoff_ratio: float = 0.1


DEFAULT_GRAPH = GraphSettings()


@dataclass(frozen=True)
class AnalysisSettings(_Checked):
    """What to measure of each text, and how many texts and layers one forward pass takes."""

    graph: GraphSettings = DEFAULT_GRAPH
    per_layer: bool = True
    per_head: bool = False
    head_graphs: bool = False  # with per_head: each head's strongest edges and Fiedler vector
    directed: bool = False
    eigenvectors: bool = False
    calc_velocity: bool = False
    max_length: int | None = None
    num_layers_analyze: int | None = None
    batch_size: int = 8


@dataclass(frozen=True)
class BatchSettings(_Checked):
    """The most rows in one forward pass, and the most tokens in a row."""

    batch_size: int = 8
    max_length: int | None = None

    @classmethod
    def of(cls, config: object, batch_size: int | None, max_length: int | None) -> "BatchSettings":
        """The values given, or else those of ``config`` if it is a ``GSPConfig``."""
        own = config if hasattr(config, "model_settings") else None
        return cls(
            getattr(own, "batch_size", cls.batch_size) if batch_size is None else batch_size,
            getattr(own, "max_length", None) if max_length is None else max_length,
        )


@dataclass(frozen=True)
class RunSettings(_Checked):
    """How many continuations of a text are sampled, and how."""

    runs: int = 1
    temperature: float = 1.0
    max_new_tokens: int = 32
    seed: int = 0


@dataclass(frozen=True)
class OutputSettings:
    """Where a result is saved, and as what beside its JSON."""

    folder: Path
    page: bool = True  # report.html, and its figures as SVG and PNG
    table: bool = False  # the layer metrics for PGFPlots
    pdf: bool = False  # the figures as PDF too
    metrics: list[str] | None = None  # the layer metrics to draw; by default all
