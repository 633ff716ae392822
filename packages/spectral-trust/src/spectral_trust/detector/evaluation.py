"""Every family, the baselines and the detectors, judged on rows that they never saw."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import expit
from sklearn.metrics import average_precision_score

from spectral_trust.detector.cautions import cautions, length_explains_labels
from spectral_trust.detector.labelled import labelled
from spectral_trust.detector.outcome import DEFAULT, Evaluation, OperatingPoint, Result
from spectral_trust.detector.rounds import Round, run_rounds
from spectral_trust.detector.stacking import STACKS, members
from spectral_trust.errors import InputError
from spectral_trust.families.catalogue import FAMILIES_WITH_TOOLS
from spectral_trust.families.family import Family
from spectral_trust.features.store import Features, FeatureSource, open_features
from spectral_trust.statistics import measures, thresholds
from spectral_trust.statistics.folds import grouped_folds
from spectral_trust.statistics.intervals import Uncertainty, with_shuffles
from spectral_trust.statistics.measures import Array

# The rows of the table that combine families. "default+own" can be no family's name.
HYBRID, EXTENDED = "hybrid", "default+own"
_TITLES = {DEFAULT: "Default detector", HYBRID: "Hybrid detector", EXTENDED: "Default with yours"}
_USUAL_RATES = (0.01, 0.05, 0.1, 0.2)


def evaluate(
    features: FeatureSource,
    *,
    test: "FeatureSource | None" = None,
    families: Sequence[str | Family] | None = None,
    max_false_alarms: float = 0.05,
    shuffle_labels: bool = False,
    seed: int = 0,
    progress: Callable[[int, int], None] | None = None,
) -> Evaluation:
    """Compare the detectors with each family and baseline, by cross-validation over groups.

    Args:
        features: A folder that ``extract_features`` wrote, a list of folders, or ``Features``.
        test: Fit on all of ``features`` and judge on these instead.
        families: Which families to compare besides the default ones, such as your own; all that
            are stored unless given. One more row joins them to the default detector.
        max_false_alarms: The rate of false alarms to give the threshold for.
        shuffle_labels: Run a control, in which every AUROC should be near 0.5.
        seed: Decides the folds, the shuffles and the resamples.
        progress: Called with the families done and the families in all.

    Returns:
        Each method's measures, the default detector's thresholds, and warnings.
    """
    thresholds.check_false_alarms(max_false_alarms)
    train = labelled(open_features(features))
    judged = train if test is None else labelled(open_features(test), fewest_groups=2)
    train.model.require(judged.model, str(train.folder))
    if shuffle_labels:
        random = np.random.default_rng(seed)
        judged = replace(judged, labels=random.permutation(judged.labels))
        train = judged if test is None else replace(train, labels=random.permutation(train.labels))
    methods = _methods(train, judged, families)
    if test is None:
        folds = grouped_folds(train.labels, train.groups, seed)
        rounds = [Round.of(train, ~held, held, seed) for held in folds]
        label_sets = with_shuffles(train.labels, folds, seed)
        protocol = f"{len(folds)}-fold cross-validation over groups"
    else:
        all_fitted, all_judged = (np.ones(len(rows.labels), bool) for rows in (train, judged))
        rounds, label_sets = [Round.of(train, all_fitted, all_judged, seed)], train.labels[:, None]
        protocol = f"fitted on {len(train.labels)} other rows"
    log_odds, by_head = run_rounds(train, judged, label_sets, rounds, methods, progress)

    labels, results, found = judged.labels, {}, {}
    probabilities = {name: expit(odds[:, 0]) for name, odds in log_odds.items()}
    for name, values in probabilities.items():
        shuffled = measures.auroc(label_sets, log_odds[name])[1:] if test is None else None
        found[name] = Uncertainty(labels, values, judged.groups, seed, shuffled)
        used = [train.definitions[member] for member in methods[name]]
        results[name] = _result(name, used, labels, values, found[name], found[DEFAULT])
    published = [r for r in results.values() if r.published and r.family == "attention"]
    best = max(published, key=lambda result: result.auroc, default=None)
    rates = sorted({*_USUAL_RATES, max_false_alarms})
    # A few heads at a time, since ranking takes several times the memory of what it ranks.
    head_auroc = [measures.auroc(labels, part) for part in np.split(by_head, len(judged.layers), 1)]
    return Evaluation(
        model=judged.model,
        protocol=protocol + (", labels shuffled" if shuffle_labels else ""),
        shuffled=shuffle_labels,
        rows=len(labels),
        groups=len(set(judged.groups)),
        hallucinated=int(labels.sum()),
        results=results,
        best_published=best.name if best else None,
        lead=results[DEFAULT].auroc - best.auroc if best else None,
        lead_interval=found[DEFAULT].lead_interval(found[best.name]) if best else None,
        max_false_alarms=max_false_alarms,
        thresholds=[_operating_point(probabilities[DEFAULT], labels, rate) for rate in rates],
        length_explains_labels=length_explains_labels(results),
        warnings=list(cautions(train, judged, results)),
        layers=judged.layers,
        head_auroc=np.stack(head_auroc),
        labels=labels,
        probabilities=probabilities,
    )


def _methods(
    train: Features, judged: Features, chosen: Sequence[str | Family] | None
) -> dict[str, list[str]]:
    """Each row of the table, and the families that it combines."""
    shared = [
        name
        for name in train.families
        if name in judged.families
        and train.definitions[name].version == judged.definitions[name].version
    ]
    usual = [family.name for family in FAMILIES_WITH_TOOLS if family.name in shared]
    own = [name for name in shared if name not in usual]
    if chosen is not None:
        names = [family if isinstance(family, str) else family.name for family in chosen]
        for given, name in zip(chosen, names, strict=True):
            family = train.definitions[members(train, name)[0]] if isinstance(given, str) else given
            train.require(family, "this evaluation")
            judged.require(family, "this evaluation")
        own = [name for name in own if name in names]
    if not usual + own:
        raise InputError(f"{train.folder} and {judged.folder} have no family in common")
    attention, hybrid = ([name for name in stack if name in usual] for stack in STACKS.values())
    methods = {DEFAULT: attention or own or usual}
    if attention and hybrid != attention:
        methods[HYBRID] = hybrid
    if attention and own:
        methods[EXTENDED] = attention + own
    return methods | {name: [name] for name in usual + own}


def _result(
    name: str,
    used: Sequence[Family],
    labels: Array,
    probabilities: Array,
    found: Uncertainty,
    default: Uncertainty,
) -> Result:
    kinds, combined = {family.kind for family in used}, name in _TITLES
    return Result(
        name=name,
        title=_TITLES[name] if combined else used[0].title,
        family=kinds.pop() if len(kinds) == 1 else "hybrid",
        published=not combined and used[0].published,
        auroc=found.auroc,
        auroc_interval=found.interval,
        average_precision=float(average_precision_score(labels, probabilities)),
        recall_at_5_percent_fpr=measures.recall_at_few_false_positives(labels, probabilities),
        calibration_error=measures.calibration_error(labels, probabilities),
        difference_interval=found.lead_interval(default),
    )


def _operating_point(probabilities: Array, labels: Array, rate: float) -> OperatingPoint:
    threshold = thresholds.threshold_at(probabilities, labels, rate)
    caught, false_alarms = thresholds.flag_rates(probabilities >= threshold, labels)
    enough = int((labels == 0).sum()) >= thresholds.faithful_rows_needed(rate)
    return OperatingPoint(rate, threshold, caught, false_alarms, enough)
