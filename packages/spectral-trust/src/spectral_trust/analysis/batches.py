"""Analysing many texts at once, where one that is too short for a graph stops no other."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from spectral_trust.analysis.measure import Measurement
from spectral_trust.analysis.results import Analysis
from spectral_trust.analysis.texts import Study, Subject
from spectral_trust.errors import InputError
from spectral_trust.graphs import TooFewTokensError
from spectral_trust.metrics.definitions import PER_HEAD_METRIC_FAMILY, choose_layer_metrics
from spectral_trust.metrics.heads import PerHeadDiagnostics
from spectral_trust.models import Example

if TYPE_CHECKING:
    import pandas

# Measured in a short text's place, to learn which layers and heads its NaNs must stand for.
_STAND_IN = Example([0, 0], range(2))
_NO_TOKENS = Example([], [])
# Texts analysed at a time for a table, which needs none of their spectra kept.
_TABLE_CHUNK = 256


def encode_all(study: Study, subjects: Sequence[Subject]) -> list[Example | str]:
    """Each subject's tokens, or the reason why it is too short. Any other fault is raised."""
    encoded: list[Example | str] = []
    for position, subject in enumerate(subjects):
        try:
            encoded.append(study.encode(subject))
        except InputError as error:
            given = _analysed_text(subject)
            is_blank = isinstance(given, str) and not given.strip()
            if not (is_blank or isinstance(error, TooFewTokensError)):
                raise InputError(f"item {position}: {error}") from error
            encoded.append(str(error))
    if short := [position for position, item in enumerate(encoded) if isinstance(item, str)]:
        message = f"{len(short)} of {len(encoded)} items are too short and get NaN"
        warnings.warn(f"{message}, such as item {short[0]}: {encoded[short[0]]}", stacklevel=3)
    return encoded


def measure_all(study: Study, encoded: Sequence[Example | str]) -> list[Measurement]:
    """The metrics of each item of ``encode_all``; NaN, in the usual shapes, for a short one."""
    measured = study.measure([_STAND_IN if isinstance(item, str) else item for item in encoded])
    return [
        _blanked(measurement) if isinstance(item, str) else measurement
        for item, measurement in zip(encoded, measured, strict=True)
    ]


def analyze_all(
    study: Study, subjects: Sequence[Subject], encoded: Sequence[Example | str]
) -> list[Analysis]:
    """The analysis of each subject. A short one has NaN metrics and says why in ``skipped``."""
    analyses = []
    for subject, item, measured in zip(subjects, encoded, measure_all(study, encoded), strict=True):
        if isinstance(item, str):
            analysis = study.describe(_NO_TOKENS, measured)
            analyses.append(replace(analysis, text=str(_analysed_text(subject)), skipped=item))
        else:
            analyses.append(study.describe(item, measured))
    return analyses


def tabulate(
    study: Study,
    subjects: Sequence[Subject],
    encoded: Sequence[Example | str],
    labels: Sequence[Any] | None,
) -> "pandas.DataFrame":
    """A row for each subject and layer, with each head's metrics if the settings ask for them."""
    import pandas

    rows: list[dict[str, Any]] = []
    families: dict[str, str] = {}
    for first in range(0, len(subjects), _TABLE_CHUNK):
        chunk = slice(first, first + _TABLE_CHUNK)
        analyses = analyze_all(study, subjects[chunk], encoded[chunk])
        for text_id, analysis in enumerate(analyses, first):
            subject = subjects[text_id]
            names = [*(metric.name for metric in analysis.metrics), "connectivity"]
            heads = {layer.layer: _head_columns(layer) for layer in analysis.head_diagnostics}
            tokens = analysis.tokens if subject.prompt is None else analysis.nodes
            rows += [
                {"text_id": text_id, "text": _analysed_text(subject), "layer": layer.layer}
                | {name: getattr(layer, name) for name in names}
                | {"num_tokens": len(tokens)}
                | ({} if labels is None else {"label": labels[text_id]})
                | heads.get(layer.layer, {})
                | ({"skipped": analysis.skipped} if analysis.skipped else {})
                for layer in analysis.layer_diagnostics
            ]
            families |= {metric.name: metric.family for metric in analysis.metrics}
    table = pandas.DataFrame(rows)
    of_heads = {name: PER_HEAD_METRIC_FAMILY for name in table if name.startswith("head")}
    table.attrs["families"] = {"connectivity": "attention", **families, **of_heads}
    return table


def _analysed_text(subject: Subject) -> object:
    return subject.response if subject.text is None else subject.text


def _head_columns(layer: PerHeadDiagnostics) -> dict[str, float]:
    return {
        f"head{head}_{name}": value
        for head, values in enumerate(layer.values.tolist())
        for name, value in zip(layer.metric_names, values, strict=True)
    }


def _blanked(measurement: Measurement) -> Measurement:
    layers = []
    for layer in measurement.layers:
        names = [m.name for m in choose_layer_metrics(None) if getattr(layer, m.name) is not None]
        blank: dict[str, Any] = dict.fromkeys(names, np.nan)
        blank |= {"eigenvalues": np.empty(0), "spectral_masses": np.empty(0)}
        layers.append(replace(layer, **blank, eigenvectors=None, connectivity=False))
    heads = [PerHeadDiagnostics(x.layer, np.full_like(x.values, np.nan)) for x in measurement.heads]
    return Measurement(layers, heads)
