"""Fitting and judging on rows of which some are extra material, as no feature folder has them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import compress
from types import SimpleNamespace

import numpy as np

from spectral_trust import Detector, Verdict
from spectral_trust.detectors.evaluation import marking_figures
from spectral_trust.heads.head import Fit
from spectral_trust.models.identity import ModelIdentity
from spectral_trust.statistics.folds import grouped_folds
from spectral_trust.statistics.measures import auroc, calibration_error
from spectral_trust.words.head import WordHead
from spectral_trust.words.responses import LabelledResponse
from spectral_trust.words.training import fit_weights


@dataclass(frozen=True)
class NamedResponse(LabelledResponse):
    name: str = ""
    task: str = ""


@dataclass(frozen=True)
class Judged:
    row: NamedResponse
    verdict: Verdict


def fit_rows(model: ModelIdentity, rows: Sequence, family: str = "hybrid") -> Detector:
    weights, odds, _ = fit_weights(rows, family, seed=0)
    fit, labels = Fit(WordHead(weights), family, odds), [x.label for x in rows if x.share == 1]
    return Detector(model, fit.head, family, len(labels), fit.calibration(np.array(labels), None))


def judge_rows(detector: Detector, rows: Iterable[NamedResponse]) -> list[Judged]:
    return [Judged(row, detector.head.judge(row.read(), detector.calibration)) for row in rows]


def split_by_group(rows: Sequence[NamedResponse], seed: int) -> list[tuple[list, list]]:
    labels, groups = np.array([row.label for row in rows]), np.array([row.group for row in rows])
    folds = grouped_folds(labels, groups, seed)
    return [(list(compress(rows, ~held)), list(compress(rows, held))) for held in folds]


def word_figures(judged: Sequence[Judged]) -> dict[str, float]:
    labels, verdicts = np.array([x.row.label for x in judged]), [x.verdict for x in judged]
    chances = np.array([verdict.probability for verdict in verdicts])
    rows = SimpleNamespace(labels=labels, spans=[x.row.spans for x in judged])
    return marking_figures(rows, verdicts) | {
        "auroc": float(auroc(labels, chances)),
        "calibration_error": calibration_error(labels, chances),
    }
