"""A kind of detector, its variants and its baselines, judged on rows that they never saw."""

import shlex
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from sklearn.metrics import average_precision_score, precision_recall_fscore_support

from spectral_trust.detectors.cautions import cautions, length_explains_labels
from spectral_trust.detectors.detector import head_class
from spectral_trust.detectors.fitting import plan_fitting
from spectral_trust.detectors.outcome import Evaluation, OperatingPoint, Result
from spectral_trust.families.family import Family
from spectral_trust.features.labelled import labelled, with_shuffled_labels
from spectral_trust.features.store import Features, FeatureSource, open_features, require_alike
from spectral_trust.heads.head import Comparison, Fitting, Method, Predictions, Rounds
from spectral_trust.heads.verdict import Verdict
from spectral_trust.jobs.resuming import Progress
from spectral_trust.statistics import measures, thresholds
from spectral_trust.statistics.folds import grouped_folds
from spectral_trust.statistics.intervals import Uncertainty

_USUAL_RATES = (0.01, 0.05, 0.1, 0.2)


def evaluate(
    features: FeatureSource,
    *,
    test: "FeatureSource | None" = None,
    families: Sequence[str | Family] | None = None,
    max_false_alarms: float | None = None,
    shuffle_labels: bool = False,
    seed: int = 0,
    progress: Progress | None = None,
) -> Evaluation:
    """Compare the detector with its variants and baselines, by cross-validation over groups.

    Args:
        features: A folder that ``extract_features`` wrote, a list of folders, or ``Features``.
        test: Fit on all of ``features`` and judge on these instead.
        families: Which families to compare besides the default ones, such as your own; all that
            are stored unless given. One more row joins them to the default detector.
        max_false_alarms: The rate to give the threshold for, as in ``fit_detector``.
        shuffle_labels: Run a control, in which every AUROC should be near 0.5.
        seed: Decides the folds, the shuffles and the resamples.
        progress: Called with the steps done and the steps in all.

    Returns:
        Each method's measures, the default detector's thresholds, and warnings.
    """
    rounds = _plan_rounds(features, test, shuffle_labels, seed)
    train, judged, labels = rounds.train, rounds.judged, rounds.judged.labels
    for family in families or ():
        if not isinstance(family, str):
            train.require(family, "this evaluation")
    fitting, _ = plan_fitting(train, families or (), max_false_alarms, seed, progress)
    compared = head_class(train.kind).compare(rounds, fitting)

    results, found = {}, dict[str, Uncertainty]()
    for said in compared.predictions:
        name, scores = said.method.name, (labels, said.probabilities, judged.groups)
        found[name] = Uncertainty(*scores, seed, said.shuffled, cross_validated=test is None)
        default = next(iter(found.values()))
        command = None if shuffle_labels else _fit_command(train, said.method, fitting)
        results[name] = _result(said, judged, found[name], default, command)
    published = [r for r in results.values() if r.published and r.family == "attention"]
    best = max(published, key=lambda result: result.auroc, default=None)
    rates = sorted({*_USUAL_RATES, fitting.max_false_alarms}, key=lambda rate: rate or 0)
    protocol = f"{len(rounds.masks)}-fold cross-validation over groups"
    if test is not None:
        protocol = f"fitted on {len(train.labels)} other rows"
    return Evaluation(
        model=judged.model,
        protocol=protocol + (", labels shuffled" if shuffle_labels else ""),
        shuffled=shuffle_labels,
        rows=len(labels),
        groups=len(set(judged.groups)),
        hallucinated=int(labels.sum()),
        results=results,
        best_published=best.name if best else None,
        lead=default.auroc - best.auroc if best else None,
        lead_interval=default.lead_interval(found[best.name]) if best else None,
        max_false_alarms=fitting.max_false_alarms,
        thresholds=[_operating_point(rounds, compared, rate) for rate in rates],
        length_explains_labels=length_explains_labels(results),
        warnings=list(cautions(train, judged, results)),
        layers=judged.layers,
        head_auroc=compared.head_auroc,
        labels=labels,
        probabilities={said.method.name: said.probabilities for said in compared.predictions},
    )


evaluate_words = evaluate


def _plan_rounds(
    features: FeatureSource, test: "FeatureSource | None", shuffle_labels: bool, seed: int
) -> Rounds:
    train = labelled(open_features(features))
    judged = train if test is None else labelled(open_features(test), fewest_groups=2)
    require_alike(train, judged, train.folder, judged.folder)
    if shuffle_labels:
        random = np.random.default_rng(seed)
        judged = with_shuffled_labels(judged, random)
        train = judged if test is None else with_shuffled_labels(train, random)
    if test is None:
        folds = grouped_folds(train.labels, train.groups, seed)
        return Rounds(train, judged, [(~held, held) for held in folds])
    fitted, held = (np.ones(len(rows.labels), bool) for rows in (train, judged))
    return Rounds(train, judged, [(fitted, held)])


def _result(
    said: Predictions, rows: Features, found: Uncertainty, default: Uncertainty, command: str | None
) -> Result:
    method, labels, probabilities = said.method, rows.labels, said.probabilities
    tasks = (np.equal(rows.tasks, task) for task in sorted(set(rows.tasks)))
    mixed = [task for task in tasks if len(set(labels[task])) == 2]
    by_task = [measures.auroc(labels[task], probabilities[task]) for task in mixed]
    return Result(
        name=method.name,
        title=method.title,
        note=method.note,
        fit_command=command,
        family=method.family,
        published=method.published,
        auroc=found.auroc,
        auroc_interval=found.interval,
        average_precision=float(average_precision_score(labels, probabilities)),
        recall_at_5_percent_fpr=measures.recall_at_few_false_positives(labels, probabilities),
        calibration_error=measures.calibration_error(labels, probabilities),
        difference_interval=found.lead_interval(default),
        task_auroc=float(np.mean(by_task or found.auroc)),
        **(marking_figures(rows, said.verdicts) if said.verdicts else {}),
    )


def marking_figures(rows: Features, verdicts: Sequence[Verdict]) -> dict[str, float]:
    """The F1, precision and recall of the ``verdicts``' flags on ``rows``, and their marks' F1."""
    precision, recall, f1, _ = precision_recall_fscore_support(
        rows.labels, [verdict.flagged for verdict in verdicts], average="binary", zero_division=0
    )
    both = either = 0
    for label, spans, verdict in zip(rows.labels, rows.spans, verdicts, strict=True):
        if spans is not None or not label:
            true = {at for start, end in spans or () for at in range(start, end)}
            marked = {at for mark in verdict.unsupported for at in range(mark.start, mark.end)}
            both, either = both + len(true & marked), either + len(true) + len(marked)
    figures = {
        "f1": f1,
        "precision": precision,
        "recall": recall,
        "span_f1": 2 * both / max(either, 1),
    }
    return {name: float(value) for name, value in figures.items()}


def _operating_point(rounds: Rounds, compared: Comparison, rate: float | None) -> OperatingPoint:
    """What it flags is counted as ``fit`` counts it or, where there are any, on the test rows."""
    calibration = compared.default.calibration(rounds.train.labels, rate)
    probabilities = compared.predictions[0].probabilities
    if rounds.is_cross_validation:
        probabilities = calibration.probability(compared.default.log_odds)
    rates = thresholds.flag_rates(calibration.flagged(probabilities), rounds.judged.labels)
    caveat = thresholds.broken_promise(rate, int((rounds.train.labels == 0).sum()))
    return OperatingPoint(rate, calibration.threshold, *rates, caveat is None, caveat)


def _fit_command(train: Features, method: Method, fitting: Fitting) -> str | None:
    if method.fit_families is None:
        return None
    words = ["gsp-cli", "fit", *map(_typed, [train.folder, *train.other_folders])]
    words += [word for family in method.fit_families for word in ("--family", family)]
    if fitting.max_false_alarms != head_class(train.kind).usual_false_alarms:
        words += ["--max-false-alarms", str(fitting.max_false_alarms)]
    if fitting.seed:
        words += ["--seed", str(fitting.seed)]
    return shlex.join([*words, "--out", "detector.safetensors"])


def _typed(folder: Path) -> str:
    """``folder`` as an argument. A page is passed around, so its path is as short as will work."""
    if folder.is_relative_to(Path.cwd()):
        folder = folder.relative_to(Path.cwd())
    return f"./{folder}" if str(folder).startswith("-") else str(folder)
