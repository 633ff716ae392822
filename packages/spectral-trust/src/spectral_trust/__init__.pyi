from .analysis.stored import load_analysis as load_analysis
from .analysis.stored import load_comparison as load_comparison
from .answering.generation import generate_answers as generate_answers
from .attention.live import record_attention as record_attention
from .detectors.calibrating import calibrate as calibrate
from .detectors.detector import Detector as Detector
from .detectors.detector import WordDetector as WordDetector
from .detectors.evaluation import evaluate as evaluate
from .detectors.evaluation import evaluate_words as evaluate_words
from .detectors.extraction import extract_features as extract_features
from .detectors.extraction import extract_word_features as extract_word_features
from .detectors.fitting import fit_detector as fit_detector
from .detectors.fitting import fit_word_detector as fit_word_detector
from .detectors.outcome import Evaluation as Evaluation
from .detectors.score_tables import score_answers as score_answers
from .detectors.scorer import Checker as Checker
from .detectors.scorer import Scorer as Scorer
from .detectors.scorer import check as check
from .detectors.scorer import check_stream as check_stream
from .errors import InputError as InputError
from .errors import ModelError as ModelError
from .errors import NonFiniteAttentionError as NonFiniteAttentionError
from .errors import RowError as RowError
from .errors import SpectralTrustError as SpectralTrustError
from .exchange import Exchange as Exchange
from .families.catalogue import DEFAULT_FAMILIES as DEFAULT_FAMILIES
from .families.family import Family as Family
from .families.reading import Reading as Reading
from .features.store import Features as Features
from .features.store import load_features as load_features
from .features.transformer import FeatureTransformer as FeatureTransformer
from .heads.verdict import Checked as Checked
from .heads.verdict import Verdict as Verdict
from .metrics.definitions import METRIC_FAMILIES as METRIC_FAMILIES
from .metrics.definitions import PER_HEAD_METRIC_FAMILY as PER_HEAD_METRIC_FAMILY
from .metrics.definitions import PER_HEAD_METRIC_NAMES as PER_HEAD_METRIC_NAMES
from .metrics.finite import assert_finite_attention as assert_finite_attention
from .metrics.heads import PerHeadDiagnostics as PerHeadDiagnostics
from .metrics.layers import SpectralDiagnostics as SpectralDiagnostics
from .metrics.velocity import (
    calculate_spectral_velocity as calculate_spectral_velocity,
)
from .models.loading import load_model as load_model
from .models.settings import ModelSettings as ModelSettings
from .probes.head_ranking import rank_heads as rank_heads
from .published.config import GSPConfig as GSPConfig
from .published.framework import GSPDiagnosticsFramework as GSPDiagnosticsFramework
from .published.instrumenter import LLMInstrumenter as LLMInstrumenter
from .published.per_head import layer_delta_features as layer_delta_features
from .published.per_head import per_head_metrics as per_head_metrics
from .published.per_head import (
    per_head_metrics_all_layers as per_head_metrics_all_layers,
)
from .published.per_head import stack_feature_vector as stack_feature_vector
from .published.steps import DirectedTopologist as DirectedTopologist
from .published.steps import GraphConstructor as GraphConstructor
from .published.steps import SpectralAnalyzer as SpectralAnalyzer
from .report.answers_page import write_answers_report as write_answers_report
from .report.evaluation_page import write_evaluation_report as write_evaluation_report
from .selftest import diagnose as diagnose
from .tables.columns import Columns as Columns
from .tables.forms import read_exchange as read_exchange

__version__: str
