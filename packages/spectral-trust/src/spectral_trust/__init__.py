"""Spectral diagnostics of transformer attention, and a calibrated hallucination detector.

Each name is imported when it is first used, so importing the package loads no NumPy or torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "1.0.0"

if TYPE_CHECKING:
    from spectral_trust.analysis.results import load_analysis as load_analysis
    from spectral_trust.analysis.results import load_comparison as load_comparison
    from spectral_trust.answers.columns import Columns as Columns
    from spectral_trust.answers.generation import generate_answers as generate_answers
    from spectral_trust.capture.instrumenter import LLMInstrumenter as LLMInstrumenter
    from spectral_trust.config import GSPConfig as GSPConfig
    from spectral_trust.detector.evaluation import Evaluation as Evaluation
    from spectral_trust.detector.evaluation import evaluate as evaluate
    from spectral_trust.detector.fitting import fit_detector as fit_detector
    from spectral_trust.detector.model import Detector as Detector
    from spectral_trust.detector.model import Verdict as Verdict
    from spectral_trust.detector.scoring import score_answers as score_answers
    from spectral_trust.errors import InputError as InputError
    from spectral_trust.errors import ModelError as ModelError
    from spectral_trust.errors import NonFiniteAttentionError as NonFiniteAttentionError
    from spectral_trust.errors import SpectralTrustError as SpectralTrustError
    from spectral_trust.features.run import extract_features as extract_features
    from spectral_trust.features.store import Features as Features
    from spectral_trust.features.store import load_features as load_features
    from spectral_trust.framework import GSPDiagnosticsFramework as GSPDiagnosticsFramework
    from spectral_trust.graphs import GraphConstructor as GraphConstructor
    from spectral_trust.metrics.analyzer import SpectralAnalyzer as SpectralAnalyzer
    from spectral_trust.metrics.definitions import METRIC_FAMILIES as METRIC_FAMILIES
    from spectral_trust.metrics.definitions import PER_HEAD_METRIC_FAMILY as PER_HEAD_METRIC_FAMILY
    from spectral_trust.metrics.definitions import PER_HEAD_METRIC_NAMES as PER_HEAD_METRIC_NAMES
    from spectral_trust.metrics.directed import DirectedTopologist as DirectedTopologist
    from spectral_trust.metrics.finite import assert_finite_attention as assert_finite_attention
    from spectral_trust.metrics.heads import PerHeadDiagnostics as PerHeadDiagnostics
    from spectral_trust.metrics.heads import layer_delta_features as layer_delta_features
    from spectral_trust.metrics.heads import per_head_metrics as per_head_metrics
    from spectral_trust.metrics.heads import (
        per_head_metrics_all_layers as per_head_metrics_all_layers,
    )
    from spectral_trust.metrics.heads import stack_feature_vector as stack_feature_vector
    from spectral_trust.metrics.layers import SpectralDiagnostics as SpectralDiagnostics
    from spectral_trust.metrics.velocity import (
        calculate_spectral_velocity as calculate_spectral_velocity,
    )
    from spectral_trust.report.evaluation import write_evaluation_report as write_evaluation_report
    from spectral_trust.selftest import diagnose as diagnose

_EXPORTS = {
    "analysis.results": ["load_analysis", "load_comparison"],
    "answers.columns": ["Columns"],
    "answers.generation": ["generate_answers"],
    "capture.instrumenter": ["LLMInstrumenter"],
    "config": ["GSPConfig"],
    "detector.evaluation": ["Evaluation", "evaluate"],
    "detector.fitting": ["fit_detector"],
    "detector.model": ["Detector", "Verdict"],
    "detector.scoring": ["score_answers"],
    "errors": ["InputError", "ModelError", "NonFiniteAttentionError", "SpectralTrustError"],
    "features.run": ["extract_features"],
    "features.store": ["Features", "load_features"],
    "framework": ["GSPDiagnosticsFramework"],
    "graphs": ["GraphConstructor"],
    "metrics.analyzer": ["SpectralAnalyzer"],
    "metrics.definitions": ["METRIC_FAMILIES", "PER_HEAD_METRIC_FAMILY", "PER_HEAD_METRIC_NAMES"],
    "metrics.directed": ["DirectedTopologist"],
    "metrics.finite": ["assert_finite_attention"],
    "metrics.heads": [
        "PerHeadDiagnostics",
        "layer_delta_features",
        "per_head_metrics",
        "per_head_metrics_all_layers",
        "stack_feature_vector",
    ],
    "metrics.layers": ["SpectralDiagnostics"],
    "metrics.velocity": ["calculate_spectral_velocity"],
    "report.evaluation": ["write_evaluation_report"],
    "selftest": ["diagnose"],
}
_MODULE_OF = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    # Kept, so that the next use of the name is an ordinary look-up.
    globals()[name] = getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
