"""How well detectors of words flag responses and mark spans, on groups that they never saw."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from itertools import compress
from typing import Any

import numpy as np
from sklearn.metrics import precision_recall_fscore_support

from spectral_trust.checking.responses import LabelledResponse
from spectral_trust.checking.training import KINDS, NETWORKS, require_enough
from spectral_trust.checking.verdicts import Unsupported
from spectral_trust.checking.word_detector import WordDetector
from spectral_trust.checking.word_fitting import fit_rows
from spectral_trust.checking.word_folder import load_labelled
from spectral_trust.errors import InputError
from spectral_trust.features.manifest import Folders
from spectral_trust.jobs.resuming import Progress
from spectral_trust.statistics.folds import grouped_folds
from spectral_trust.statistics.intervals import Uncertainty
from spectral_trust.statistics.measures import auroc, calibration_error
from spectral_trust.statistics.thresholds import check_false_alarms

TITLES = {
    "hybrid": "Hybrid: attention, hidden states, word matches",
    "attention": "Attention only",
    "length": "Baseline: flag and mark everything, longest first",
}


@dataclass(frozen=True)
class Judged:
    """A labelled response, and what a detector that never saw it said."""

    row: LabelledResponse
    probability: float
    flagged: bool
    unsupported: Sequence[Unsupported]


@dataclass(frozen=True)
class WordFigures:
    """One method's quality. ``f1``, ``precision`` and ``recall`` are those of ``flagged``.

    ``span_f1`` counts the characters of all rows whose spans are known, as RAGTruth does.
    ``task_auroc`` is the mean of each ``task``'s own AUROC, or ``auroc`` without that column.
    """

    auroc: float
    auroc_interval: tuple[float, float]
    task_auroc: float
    f1: float
    precision: float
    recall: float
    span_f1: float
    calibration_error: float


@dataclass(frozen=True)
class WordEvaluation:
    """The figures of each method in ``TITLES``, on ``rows`` labelled rows."""

    model: str
    rows: int
    hallucinated: int
    protocol: str
    results: dict[str, WordFigures]

    def to_dict(self) -> dict[str, Any]:
        """The same as JSON values."""
        return asdict(self)

    def table(self) -> list[list[str]]:
        """A header and a row of text for each method."""
        header = [
            "Method",
            "AUROC",
            "95% interval",
            "By task",
            "F1",
            "Span F1",
            "Calibration error",
        ]
        return [header] + [
            [TITLES[name], f"{x.auroc:.3f}", "{:.3f} to {:.3f}".format(*x.auroc_interval)]
            + [f"{figure:.3f}" for figure in (x.task_auroc, x.f1, x.span_f1)]
            + ["" if name == "length" else f"{x.calibration_error:.3f}"]
            for name, x in self.results.items()
        ]


def evaluate_words(
    features: Folders,
    *,
    test: Folders | None = None,
    max_false_alarms: float | None = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> WordEvaluation:
    """Cross-validate the hybrid and the attention-only detector over whole groups.

    Everything is fitted inside each fold, thresholds included.

    Args:
        features: One or more folders that ``extract_word_features`` wrote with one reader.
        test: Folders to judge on, after fitting on all of ``features``.
        max_false_alarms: As in ``fit_word_detector``.
        seed: Decides the folds and the networks' first weights.
        progress: Called with the detectors fitted and the detectors in all.

    Returns:
        The figures of both, and of a baseline that knows only a response's length.
    """
    check_false_alarms(max_false_alarms)
    model, rows = load_labelled(features)
    if test:
        other, tested = load_labelled(test)
        model.require(other, "the folder to fit on")
        if shared := {row.group for row in rows} & {row.group for row in tested}:
            raise InputError(f'the group "{min(shared)}" is both fitted on and tested')
        contexts = {row.context for row in rows}
        if seen := [row.name for row in tested if row.context in contexts]:
            raise InputError(f'the context of the tested row "{seen[0]}" is also fitted on')
        require_enough(tested, 2)
        splits, protocol = [(rows, tested)], f"Fitted on {len(rows)} other rows"
    else:
        require_enough(rows, 2 * NETWORKS)
        splits = split_by_group(rows, seed)
        protocol = f"{len(splits)} folds of whole groups, with thresholds chosen inside each"
    judged: dict[str, list[Judged]] = {kind: [] for kind in KINDS}
    jobs = [(kind, *split) for kind in KINDS for split in splits]
    for done, (kind, taught, held) in enumerate(jobs):
        if progress:
            progress(done, len(jobs))
        judged[kind] += judge_rows(fit_rows(model, taught, kind, max_false_alarms, seed)[0], held)
    judged["length"] = [_all_marked(one.row) for one in judged["hybrid"]]
    labels = [one.row.label for one in judged["hybrid"]]
    results = {name: word_figures(some, seed, not test) for name, some in judged.items()}
    return WordEvaluation(model.name, len(labels), sum(labels), protocol, results)


def split_by_group(
    rows: Sequence[LabelledResponse], seed: int
) -> list[tuple[list[LabelledResponse], list[LabelledResponse]]]:
    """For each fold, the rows to fit on and the rows held out."""
    labels, groups = np.array([row.label for row in rows]), np.array([row.group for row in rows])
    return [
        (list(compress(rows, ~held)), list(compress(rows, held)))
        for held in grouped_folds(labels, groups, seed)
    ]


def judge_rows(detector: WordDetector, rows: Iterable[LabelledResponse]) -> list[Judged]:
    """What ``detector`` says of each row."""
    return [Judged(row, *detector.judge(row.read())[:3]) for row in rows]


def word_figures(
    judged: Sequence[Judged], seed: int = 0, cross_validated: bool = True
) -> WordFigures:
    """The figures of a detector's verdicts on rows of both labels."""
    labels, groups, tasks = (
        np.array([getattr(one.row, name) for one in judged]) for name in ("label", "group", "task")
    )
    chances, flags = np.array([x.probability for x in judged]), [x.flagged for x in judged]
    found = Uncertainty(labels, chances, groups, seed, cross_validated=cross_validated)
    mixed = [tasks == task for task in set(tasks) if len(set(labels[tasks == task])) == 2]
    precision, recall, f1, _ = precision_recall_fscore_support(
        labels, flags, average="binary", zero_division=0
    )
    return WordFigures(
        found.auroc,
        found.interval,
        float(np.mean([auroc(labels[task], chances[task]) for task in mixed] or found.auroc)),
        float(f1),
        float(precision),
        float(recall),
        _span_f1([one for one in judged if one.row.spans is not None or not one.row.label]),
        calibration_error(labels, chances),
    )


def _span_f1(judged: Sequence[Judged]) -> float:
    both = either = 0
    for one in judged:
        true = {at for start, end in one.row.spans or () for at in range(start, end)}
        marked = {at for mark in one.unsupported for at in range(mark.start, mark.end)}
        both, either = both + len(true & marked), either + len(true) + len(marked)
    return 2 * both / max(either, 1)


def _all_marked(row: LabelledResponse) -> Judged:
    text = row.read().text
    return Judged(row, 1 - 1 / (1 + len(text)), True, [Unsupported(0, len(text), text, 1.0)])
