"""``report.html``: the figures, the tokens and each head's spectrum, in one file."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure

from spectral_trust.analysis.results import Result, trajectories, versions
from spectral_trust.metrics.definitions import HEAD_METRICS, SCALAR_LAYER_METRICS
from spectral_trust.metrics.formulas import Array
from spectral_trust.report.style import data_url, svg

TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("spectral_trust.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
# More points than a plot has pixels would only make the page heavy.
_SPECTRUM_POINTS = 256
_SHOWN_SETTINGS = ("normalization", "symmetrization", "head_aggregation", "torch_dtype")


@dataclass(frozen=True)
class Picture:
    """A figure and its file name; ``heads_of`` names the results whose heads it maps."""

    name: str
    figure: Figure
    heads_of: Sequence[str] = ()

    @cached_property
    def svg(self) -> str:
        """The figure, drawn once for both the page and its own file."""
        return svg(self.figure)


def render_report(results: Mapping[str, Result], pictures: Sequence[Picture]) -> str:
    """The page for results keyed by their label: ``""`` for a lone one, or ``A`` and ``B``."""
    return TEMPLATES.get_template("report.html").render(
        results=[_described(label, result) for label, result in results.items()],
        pictures=[_shown(picture) for picture in pictures],
        data={
            "metrics": [metric.title for metric in HEAD_METRICS],
            "results": {label: _heads(result) for label, result in results.items()},
        },
        versions=next(iter(results.values())).get("versions") or versions(),
    )


def _described(label: str, result: Result) -> dict[str, Any]:
    config, nodes, values = result["config"], set(result["nodes"]), trajectories(result)
    settings = [f"{name} {config[name]}" for name in _SHOWN_SETTINGS]
    settings += [name for name in ("remove_self_loops", "directed") if config[name]]
    if result["ablated_heads"]:
        settings.append("ablated " + ", ".join(f"{a}:{b}" for a, b in result["ablated_heads"]))
    return {
        "label": label,
        "model": config["model_name"],
        "settings": settings,
        "tokens": [
            (text, position in nodes) for position, text in enumerate(result["token_texts"])
        ],
        "nodes": len(nodes),
        "responses": [run["response"] for run in result.get("runs", ()) if "response" in run],
        "metrics": [metric for metric in SCALAR_LAYER_METRICS if metric.name in values],
        "layers": result["layer_diagnostics"],
    }


def _shown(picture: Picture) -> dict[str, Any]:
    maps = picture.figure.axes[: len(HEAD_METRICS)] if picture.heads_of else []
    return {
        "name": picture.name,
        "url": data_url(picture.svg),
        "inches": picture.figure.get_figwidth(),
        "heads_of": list(picture.heads_of),
        "maps": [[100 * share for share in axes.get_position().bounds] for axes in maps],
    }


def _heads(result: Result) -> dict[str, Any]:
    count = len(result["nodes"])
    shown = np.linspace(0, count - 1, min(count, _SPECTRUM_POINTS)).round().astype(int)
    shown = np.union1d(shown, [1])
    return {
        "indices": shown.tolist(),
        "layers": [
            {
                "number": layer.layer,
                "heads": len(layer.values),
                "values": _packed(layer.values),
                "spectra": ""
                if layer.eigenvalues is None
                else _packed(layer.eigenvalues[:, shown]),
            }
            for layer in result["head_diagnostics"]
        ],
    }


def _packed(values: Array) -> str:
    return base64.b64encode(values.astype("<f4").tobytes()).decode()
