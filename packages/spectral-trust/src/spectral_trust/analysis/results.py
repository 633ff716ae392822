"""The result of an analysis, and its form on disk."""

import json
import platform
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from spectral_trust.errors import InputError, first_line
from spectral_trust.files import read_text
from spectral_trust.metrics.definitions import METRIC_FAMILIES, SCALAR_LAYER_METRICS
from spectral_trust.metrics.formulas import Array
from spectral_trust.metrics.heads import PerHeadDiagnostics
from spectral_trust.metrics.layers import SpectralDiagnostics

# What ``analyze_text`` returns; docs/spectral-trust/python.md lists the keys.
Result: TypeAlias = dict[str, Any]

FORMAT = "spectral-trust analysis"
_COMPARISON_FORMAT = "spectral-trust comparison"
FORMAT_VERSION = 1
_LIBRARIES = ("spectral-trust", "spectral-core", "torch", "transformers", "numpy", "numba")


def versions() -> dict[str, str]:
    """The versions of Python and of the libraries that the numbers depend on."""
    found = {"python": platform.python_version()}
    for name in _LIBRARIES:
        try:
            found[name] = metadata.version(name)
        except metadata.PackageNotFoundError:  # run from a source tree
            found[name] = "unknown"
    return found


def layer_numbers(result: Result) -> list[int]:
    """The layers that a result covers."""
    return [layer.layer for layer in result["layer_diagnostics"]]


def trajectories(result: Result) -> dict[str, Array]:
    """Each scalar layer metric that was computed, as an array over the layers."""
    layers = result["layer_diagnostics"]
    names = [m.name for m in SCALAR_LAYER_METRICS if getattr(layers[0], m.name) is not None]
    return {name: np.array([getattr(layer, name) for layer in layers]) for name in names}


def summarize_runs(runs: Sequence[Result]) -> dict[str, dict[str, Any]]:
    """Each scalar layer metric's mean and sample standard deviation over runs, by layer."""
    if not runs or any(layer_numbers(run) != layer_numbers(runs[0]) for run in runs):
        raise InputError("expected one or more runs, all with the same layers")
    tables, summary = [trajectories(run) for run in runs], {}
    for name in tables[0]:
        values = np.stack([table[name] for table in tables])
        summary[name] = {
            "family": METRIC_FAMILIES[name],
            "mean": values.mean(0).tolist(),
            "std": values.std(0, ddof=min(1, len(runs) - 1)).tolist(),
        }
    return summary


def comparison_labels(first: Result, second: Result) -> list[str]:
    """Labels for two results, A and B, that name what differs between them."""

    def traits(result: Result) -> list[str]:
        ablated = ", ".join(f"{layer}:{head}" for layer, head in result["ablated_heads"])
        return [
            result["config"]["model_name"],
            f"ablated {ablated}" if ablated else "no ablation",
            " ".join((result.get("response") or result["text"]).split()),
        ]

    pairs = list(zip(traits(first), traits(second), strict=True))
    differing = [pair for pair in pairs if pair[0] != pair[1]] or pairs[-1:]
    return [
        f"{key}: {', '.join(pair[side] for pair in differing)}" for side, key in enumerate("AB")
    ]


def to_document(result: Result) -> dict[str, Any]:
    """A result as the JSON values of ``analysis.json``. Tensors and head spectra are left out."""
    return _header(FORMAT) | _plain(result)


def comparison_document(first: Result, second: Result) -> dict[str, Any]:
    """Two results as the JSON values of ``comparison.json``."""
    return _header(_COMPARISON_FORMAT) | {"results": [_plain(first), _plain(second)]}


def _header(kind: str) -> dict[str, Any]:
    return {"format": kind, "format_version": FORMAT_VERSION, "versions": versions()}


def _plain(result: Result) -> dict[str, Any]:
    document = {key: value for key, value in result.items() if key != "model_outputs"}
    for key in ("layer_diagnostics", "head_diagnostics"):
        document[key] = [layer.to_dict() for layer in result[key]]
    if "runs" in result:
        document["runs"] = [_plain(run) for run in result["runs"]]
    return document


def load_analysis(path: str | Path) -> Result:
    """Read an ``analysis.json`` back into the form that ``analyze_text`` returns."""
    return _load(Path(path), FORMAT)[0]


def load_comparison(path: str | Path) -> list[Result]:
    """Read the two results in a ``comparison.json``."""
    return _load(Path(path), _COMPARISON_FORMAT)


def _load(path: Path, kind: str) -> list[Result]:
    text = read_text(path)
    try:
        document = json.loads(text)
        found, version = document["format"], document["format_version"]
        if found == kind and version <= FORMAT_VERSION:
            made_with = {"versions": document["versions"]}
            return [_restored(part) | made_with for part in document.get("results", [document])]
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f"{path} is not a whole {kind}: {first_line(error)}") from error
    if found == kind:
        raise InputError(f"{path} has format version {version}; upgrade spectral-trust to read it")
    raise InputError(f"{path} is a {found}, not a {kind}")


def _restored(document: dict[str, Any]) -> Result:
    result = {key: value for key, value in document.items() if not key.startswith("format")}
    result["layer_diagnostics"] = [
        SpectralDiagnostics(**_arrays(layer, "eigenvalues", "spectral_masses"), eigenvectors=None)
        for layer in document["layer_diagnostics"]
    ]
    result["head_diagnostics"] = [
        PerHeadDiagnostics(**_arrays(layer, "values")) for layer in document["head_diagnostics"]
    ]
    if "runs" in document:
        result["runs"] = [_restored(run) for run in document["runs"]]
    return result


def _arrays(record: dict[str, Any], *names: str) -> dict[str, Any]:
    return record | {name: np.array(record[name]) for name in names}
