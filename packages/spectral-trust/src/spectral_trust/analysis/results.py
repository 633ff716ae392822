"""The result of analysing one text, and its layer metrics as curves."""

import platform
from collections.abc import Sequence
from dataclasses import dataclass, fields
from importlib import metadata
from typing import Any, TypeAlias

import numpy as np

from spectral_trust.errors import InputError
from spectral_trust.metrics.definitions import Metric, choose_layer_metrics
from spectral_trust.metrics.formulas import Array
from spectral_trust.metrics.heads import PerHeadDiagnostics
from spectral_trust.metrics.layers import SpectralDiagnostics
from spectral_trust.models.names import shown_name

# An ``Analysis`` as ``analyze_text`` returns it; docs/spectral-trust/python.md lists the keys.
ResultDict: TypeAlias = dict[str, Any]

_LIBRARIES = ("spectral-trust", "spectral-core", "torch", "transformers", "numpy", "numba")
# Float32 rounding moves a metric by up to this share of its size, or of 1 if it is smaller.
_ROUNDING = 1e-5


@dataclass(frozen=True)
class Analysis:
    """One text's tokens and metrics. Each field is the key of that name in a ``ResultDict``."""

    text: str
    tokens: list[str]
    token_texts: list[str]
    nodes: list[int]
    ablated_heads: list[list[int]]
    model_layers: int  # all of the model's blocks, whether or not they were analysed
    layer_diagnostics: list[SpectralDiagnostics]
    head_diagnostics: list[PerHeadDiagnostics]
    velocity_metrics: dict[str, Any]
    config: dict[str, Any]
    response: str | None = None
    token_ids: list[int] | None = None  # version 1 of the stored format has none
    runs: "Sequence[Analysis]" = ()
    skipped: str | None = None  # why the metrics are NaN
    versions: dict[str, str] | None = None  # of the libraries that made a stored analysis

    @classmethod
    def from_dict(cls, result: ResultDict) -> "Analysis":
        """The analysis in a ``result`` of ``analyze_text``; keys of the user's own are ignored."""
        if not isinstance(result, dict) or "layer_diagnostics" not in result:
            raise InputError(f"expected a result of analyze_text, not a {type(result).__name__}")
        if result.get("skipped"):
            raise InputError(f"this result has no metrics: {result['skipped']}")
        known = {item.name: result[item.name] for item in fields(cls) if item.name in result}
        known["runs"] = [cls.from_dict(run) for run in result.get("runs", ())]
        return cls(**known)

    def to_dict(self) -> ResultDict:
        """The fields that are set, and with runs also their ``run_summary``."""
        values = {item.name: getattr(self, item.name) for item in fields(self)}
        result = {name: value for name, value in values.items() if value is not None}
        del result["runs"]
        if self.runs:
            runs = [run.to_dict() for run in self.runs]
            result |= {"runs": runs, "run_summary": summarize_runs(self.runs)}
        return result

    @property
    def model(self) -> str:
        """The model's name, fit to be shown: never a folder."""
        return shown_name(self.config["model_name"])

    @property
    def layers(self) -> list[int]:
        """The numbers of the layers that were analysed."""
        return [layer.layer for layer in self.layer_diagnostics]

    @property
    def depths(self) -> Array:
        """Each layer's relative depth, from 0 for the model's first block to 1 for its last."""
        return np.array([layer / max(self.model_layers - 1, 1) for layer in self.layers])

    @property
    def metrics(self) -> list[Metric]:
        """The layer metrics that were computed."""
        known = choose_layer_metrics(None, directed=self.config["directed"])
        return [m for m in known if getattr(self.layer_diagnostics[0], m.name) is not None]

    @property
    def values(self) -> dict[str, Array]:
        """Each of ``metrics`` by name, ``(layers,)``."""
        layers = self.layer_diagnostics
        return {m.name: np.array([getattr(x, m.name) for x in layers]) for m in self.metrics}


@dataclass(frozen=True)
class Curve:
    """Layer metrics by name, each ``(layers,)``. A mean has its standard deviation as spread."""

    label: str
    layers: list[int]
    values: dict[str, Array]
    spread: dict[str, Array] | None = None

    @classmethod
    def of(cls, analysis: Analysis, label: str = "") -> "Curve":
        """The layer metrics of one text."""
        return cls(label, analysis.layers, analysis.values)

    @classmethod
    def of_runs(cls, runs: Sequence[Analysis]) -> "Curve":
        """The mean and sample standard deviation of several."""
        if not runs or any(run.layers != runs[0].layers for run in runs):
            raise InputError("expected one or more runs, all with the same layers")
        tables = [run.values for run in runs]
        shared = [name for name in tables[0] if all(name in table for table in tables)]
        stacks = {name: np.stack([table[name] for table in tables]) for name in shared}
        mean = {name: x.mean(0) for name, x in stacks.items()}
        spread = {name: x.std(0, ddof=min(1, len(runs) - 1)) for name, x in stacks.items()}
        return cls(f"Mean ± standard deviation of {len(runs)} runs", runs[0].layers, mean, spread)

    def velocity(self) -> "Curve":
        """Each metric's change from the layer before."""
        changes = {name: np.diff(values) for name, values in self.values.items()}
        return Curve(self.label.replace(" ± standard deviation", ""), self.layers[1:], changes)


def shown_curves(analysis: Analysis) -> list[Curve]:
    """What figures and tables show: the text, or the runs' mean after any text that was given."""
    if len(analysis.runs) < 2:
        return [Curve.of(analysis)]
    given = [] if analysis.tokens == analysis.runs[0].tokens else [Curve.of(analysis, "As given")]
    return [*given, Curve.of_runs(analysis.runs)]


def summarize_runs(runs: Sequence[Analysis]) -> dict[str, dict[str, Any]]:
    """Each layer metric's ``family``, and its ``mean`` and ``std`` over the runs, by layer."""
    curve = Curve.of_runs(runs)
    spread = curve.spread or {}
    return {
        m.name: {
            "family": m.family,
            "mean": curve.values[m.name].tolist(),
            "std": spread[m.name].tolist(),
        }
        for m in runs[0].metrics
        if m.name in spread
    }


def rounding(*values: Array) -> float:
    """The largest difference among a metric's ``values`` that may be rounding alone."""
    return _ROUNDING * max(1.0, *(float(np.nanmax(np.abs(each))) for each in values))


def versions() -> dict[str, str]:
    """The versions of Python and of the libraries that the numbers depend on."""
    found = {"python": platform.python_version()}
    for name in _LIBRARIES:
        try:
            found[name] = metadata.version(name)
        except metadata.PackageNotFoundError:  # run from a source tree
            found[name] = "unknown"
    return found
