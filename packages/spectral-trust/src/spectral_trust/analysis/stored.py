"""``analysis.json`` and ``comparison.json``: writing them, and reading every version."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from spectral_trust.analysis.comparing import Comparison
from spectral_trust.analysis.results import Analysis, ResultDict, versions
from spectral_trust.errors import InputError, first_line
from spectral_trust.files import read_text
from spectral_trust.metrics.heads import PerHeadDiagnostics
from spectral_trust.metrics.layers import SpectralDiagnostics
from spectral_trust.models.names import shown_name

FORMAT_VERSION = 2
_ANALYSIS, _COMPARISON = "spectral-trust analysis", "spectral-trust comparison"


def analysis_document(result: ResultDict) -> dict[str, Any]:
    """A result as the JSON values of ``analysis.json``, without tensors and the heads' spectra."""
    return _header(_ANALYSIS) | _as_json(result)


def comparison_document(first: ResultDict, second: ResultDict) -> dict[str, Any]:
    """Two results and their difference as the JSON values of ``comparison.json``."""
    comparison = Comparison(Analysis.from_dict(first), Analysis.from_dict(second))
    difference = {
        "layers": [[comparison.a.layers[a], comparison.b.layers[b]] for a, b in comparison.pairs],
        **{name: values.tolist() for name, values in comparison.difference.values.items()},
    }
    results = [_as_json(first), _as_json(second)]
    return _header(_COMPARISON) | {"results": results, "difference": difference}


def _header(kind: str) -> dict[str, Any]:
    return {"format": kind, "format_version": FORMAT_VERSION, "versions": versions()}


def _as_json(result: ResultDict) -> dict[str, Any]:
    document = {key: value for key, value in result.items() if key != "model_outputs"}
    for key in ("layer_diagnostics", "head_diagnostics"):
        document[key] = [layer.to_dict() for layer in result[key]]
    # No folder is written down. A result read from version 1 may still name its model's.
    config = {key: value for key, value in result["config"].items() if key != "output_dir"}
    document["config"] = config | {"model_name": shown_name(config["model_name"])}
    if "runs" in result:
        document["runs"] = [_as_json(run) for run in result["runs"]]
    return document


def load_analysis(path: str | Path) -> ResultDict:
    """Read the ``analysis.json`` at ``path``, and return it as ``analyze_text`` did."""
    return _load(path, _ANALYSIS)[0]


def load_comparison(path: str | Path) -> list[ResultDict]:
    """Read the ``comparison.json`` at ``path``, and return its two results."""
    return _load(path, _COMPARISON)


def _load(path: str | Path, kind: str) -> list[ResultDict]:
    text = read_text(Path(path))
    try:
        document = json.loads(text)
        found, version = document["format"], document["format_version"]
        if found == kind and version <= FORMAT_VERSION:
            parts = document["results"] if kind == _COMPARISON else [document]
            return [_restored(part, version) | {"versions": document["versions"]} for part in parts]
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise InputError(f"{path} is not a whole {kind}: {first_line(error)}") from error
    if found == kind:
        raise InputError(f"{path} has format version {version}; upgrade spectral-trust to read it")
    raise InputError(f"{path} is a {found}, not a {kind}")


def _restored(document: dict[str, Any], version: int) -> ResultDict:
    result = {key: value for key, value in document.items() if not key.startswith("format")}
    result["layer_diagnostics"] = [
        SpectralDiagnostics(**_arrays(layer, "eigenvalues", "spectral_masses"), eigenvectors=None)
        for layer in document["layer_diagnostics"]
    ]
    result["head_diagnostics"] = [
        PerHeadDiagnostics(**_arrays(layer, "values")) for layer in document["head_diagnostics"]
    ]
    if version == 1:  # it has no first_token_share, which stays None, and no count of layers
        result["model_layers"] = result["layer_diagnostics"][-1].layer + 1
    if "runs" in document:
        result["runs"] = [_restored(run, version) for run in document["runs"]]
    return result


def _arrays(record: dict[str, Any], *names: str) -> dict[str, Any]:
    return record | {name: np.array(record[name]) for name in names}
