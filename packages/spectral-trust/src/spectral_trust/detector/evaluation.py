"""Every family, the baselines and the detectors, judged on rows that they never saw."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import average_precision_score

from spectral_trust.capture.identity import ModelIdentity
from spectral_trust.detector import measures
from spectral_trust.detector.fitting import STACKS, fit_probes, stack
from spectral_trust.detector.folds import grouped_folds, labelled
from spectral_trust.detector.model import Detector
from spectral_trust.detector.probes import Array
from spectral_trust.families.catalogue import FAMILIES
from spectral_trust.features.store import Features, load_features

DEFAULT = "default"
# The two stacks as rows of the table: name -> (title, what `fit --family` calls it).
_DETECTORS = {DEFAULT: ("Default detector", "attention"), "hybrid": ("Hybrid detector", "hybrid")}
# Length explains the labels if it ranks them this well, or clearly above chance and as well as
# the default detector, give or take the margin.
_LENGTH_SEPARATES, _LENGTH_MARGIN = 0.85, 0.02
_FEW_ROWS, _FEW_GROUPS = 30, 10


@dataclass(frozen=True)
class Result:
    """One method on the held-out rows. ``family`` is attention, hybrid or baseline."""

    name: str
    title: str
    family: str
    published: bool
    auroc: float
    auroc_interval: tuple[float, float]
    average_precision: float
    recall_at_5_percent_fpr: float
    calibration_error: float


@dataclass(frozen=True)
class Evaluation:
    """The table, what to beware of, and the held-out probabilities behind it."""

    model: ModelIdentity
    protocol: str
    rows: int
    groups: int
    hallucinated: int
    results: dict[str, Result]
    best_published: str
    lead: float  # AUROC of the default detector less that of the best published attention family
    lead_interval: tuple[float, float]
    length_explains_labels: bool
    warnings: list[str]
    layers: list[int]
    head_auroc: Array = field(repr=False)  # (layers, heads): each head's part of the default
    labels: Array = field(repr=False)
    probabilities: dict[str, Array] = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        """Everything but the rows' labels and probabilities, as JSON values."""
        summary = asdict(replace(self, probabilities={}))
        del summary["labels"], summary["probabilities"]
        return summary | {"head_auroc": self.head_auroc.round(4).tolist()}


def evaluate(
    features: Features | str | Path,
    *,
    test: Features | str | Path | None = None,
    shuffle_labels: bool = False,
    seed: int = 0,
    progress: Callable[[int, int], None] | None = None,
) -> Evaluation:
    """Cross-validate over groups or, with ``test``, fit on ``features`` and judge on ``test``.

    ``shuffle_labels`` is the control: every AUROC should then be near 0.5.
    """
    train = labelled(_opened(features))
    judged = train if test is None else labelled(_opened(test), fewest_groups=2)
    train.model.require(judged.model, str(train.folder))
    if shuffle_labels:
        random = np.random.default_rng(seed)
        judged = replace(judged, labels=random.permutation(judged.labels))
        train = judged if test is None else replace(train, labels=random.permutation(train.labels))
    probabilities = {name: np.empty(len(judged.labels)) for name in [*_DETECTORS, *FAMILIES]}
    by_head = np.zeros((len(judged.labels), len(judged.layers), judged.heads), np.float32)
    everything = np.ones(len(judged.labels), bool)
    folds = grouped_folds(train.labels, train.groups, seed) if test is None else [everything]
    for done, held in enumerate(folds):
        if progress:
            progress(done, len(folds))
        fitting = train.select(~held) if test is None else train
        probes, unseen = fit_probes(fitting, FAMILIES, seed), judged.select(held)
        for name, values in probabilities.items():
            detector = stack(fitting, probes, _DETECTORS[name][1] if name in _DETECTORS else name)
            values[held] = detector.predict(unseen)
            if name == DEFAULT:
                by_head[held] = _head_terms(detector, unseen)
    protocol = f"{len(folds)}-fold cross-validation over groups"
    if test is not None:
        protocol = (
            f"fitted on {len(train.labels)} rows of {train.folder}, tested on {judged.folder}"
        )
    protocol += ", labels shuffled" if shuffle_labels else ""
    return _summarised(train, judged, protocol, probabilities, by_head, seed)


def _opened(features: Features | str | Path) -> Features:
    return features if isinstance(features, Features) else load_features(features)


def _head_terms(detector: Detector, rows: Features) -> Array:
    """What each head adds to each row's log-odds, ``(rows, layers, heads)``."""
    total = np.zeros((len(rows.labels), len(rows.layers), rows.heads))
    for name, probe in detector.probes.items():
        if FAMILIES[name].per_head:
            total += probe.terms(rows.families[name]).reshape(*total.shape, -1).sum(-1)
    return total


def _summarised(
    train: Features,
    judged: Features,
    protocol: str,
    probabilities: dict[str, Array],
    by_head: Array,
    seed: int,
) -> Evaluation:
    labels, groups = judged.labels, judged.groups
    resampled = {
        name: measures.resampled_auroc(labels, values, groups, seed)
        for name, values in probabilities.items()
    }
    results = {n: _result(n, labels, values, resampled[n]) for n, values in probabilities.items()}
    published = (name for name in STACKS["attention"] if FAMILIES[name].published)
    best = max(published, key=lambda name: results[name].auroc)
    length, default = results["length"], results[DEFAULT]
    level = length.auroc_interval[0] > 0.5 and length.auroc >= default.auroc - _LENGTH_MARGIN
    explained = level or length.auroc >= _LENGTH_SEPARATES
    return Evaluation(
        model=judged.model,
        protocol=protocol,
        rows=len(labels),
        groups=len(set(groups)),
        hallucinated=int(labels.sum()),
        results=results,
        best_published=best,
        lead=default.auroc - results[best].auroc,
        lead_interval=measures.interval(resampled[DEFAULT] - resampled[best]),
        length_explains_labels=explained,
        warnings=list(_warnings(train, judged, results, explained)),
        layers=judged.layers,
        head_auroc=measures.auroc(labels, by_head.reshape(len(labels), -1)).reshape(
            by_head.shape[1:]
        ),
        labels=labels,
        probabilities=probabilities,
    )


def _result(name: str, labels: Array, probabilities: Array, resampled: Array) -> Result:
    family = FAMILIES.get(name)
    title, kind = (family.title, family.kind) if family else _DETECTORS[name]
    return Result(
        name=name,
        title=title,
        family=kind,
        published=bool(family and family.published),
        auroc=float(measures.auroc(labels, probabilities)),
        auroc_interval=measures.interval(resampled),
        average_precision=float(average_precision_score(labels, probabilities)),
        recall_at_5_percent_fpr=measures.recall_at_few_false_positives(labels, probabilities),
        calibration_error=measures.calibration_error(labels, probabilities),
    )


def _warnings(
    train: Features, judged: Features, results: dict[str, Result], length_explains: bool
) -> Iterator[str]:
    if length_explains:
        yield (
            f"Length alone explains the labels (AUROC {results['length'].auroc:.2f}), so these "
            "figures do not show that any method detects hallucination."
        )
    if results[DEFAULT].auroc_interval[0] <= 0.5:
        yield "The default detector cannot be told from chance on these rows."
    if (rarer := int(np.bincount(judged.labels).min())) < _FEW_ROWS:
        yield f"The rarer class has only {rarer} rows, so every figure is rough."
    if (groups := len(set(judged.groups))) < _FEW_GROUPS:
        yield f"With only {groups} groups, the intervals are likely too narrow."
    if judged is not train and (shared := int(np.isin(judged.groups, train.groups).sum())):
        yield (
            f"{shared} test rows have a group that was also fitted on. Unless only the names are "
            "the same, these figures overstate transfer."
        )
    if repeated := _repeated_prompts(train, judged):
        where = "is also in another group" if judged is train else "was also fitted on"
        yield (
            f"{repeated} rows have a prompt that {where}. A detector can learn their labels by "
            "heart, so these figures may be too high."
        )
    if judged.skipped:
        number, cause = judged.skipped[0]
        yield f"{len(judged.skipped)} rows have no features; the first is row {number}: {cause}"


def _repeated_prompts(train: Features, judged: Features) -> int:
    """How many judged rows have a prompt that their groups do not keep out of the fitting."""
    seen = train.prompt_digests
    if judged is train:
        pairs = np.unique(np.stack([seen, train.groups], 1), axis=0)
        prompts, groups = np.unique(pairs[:, 0], return_counts=True)
        seen = prompts[groups > 1]
    return int(np.isin(judged.prompt_digests, seen).sum())
