from .analysis.stored import load_analysis as load_analysis
from .analysis.stored import load_comparison as load_comparison
from .answering.generation import generate_answers as generate_answers
from .attention.live import record_attention as record_attention
from .checking.checker import Checker as Checker
from .checking.checker import check as check
from .checking.verdicts import Checked as Checked
from .checking.word_detector import WordDetector as WordDetector
from .checking.word_evaluation import evaluate_words as evaluate_words
from .checking.word_extraction import extract_word_features as extract_word_features
from .checking.word_fitting import fit_word_detector as fit_word_detector
from .detector.calibrating import calibrate as calibrate
from .detector.evaluation import evaluate as evaluate
from .detector.fitting import fit_detector as fit_detector
from .detector.head_ranking import rank_heads as rank_heads
from .detector.model import Detector as Detector
from .detector.outcome import Evaluation as Evaluation
from .detector.scorer import Scorer as Scorer
from .detector.scoring import score_answers as score_answers
from .detector.verdict import Verdict as Verdict
from .errors import InputError as InputError
from .errors import ModelError as ModelError
from .errors import NonFiniteAttentionError as NonFiniteAttentionError
from .errors import SpectralTrustError as SpectralTrustError
from .exchange import Exchange as Exchange
from .families.catalogue import DEFAULT_FAMILIES as DEFAULT_FAMILIES
from .families.family import Family as Family
from .families.reading import Reading as Reading
from .features.run import extract_features as extract_features
from .features.store import Features as Features
from .features.store import load_features as load_features
from .features.transformer import FeatureTransformer as FeatureTransformer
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
