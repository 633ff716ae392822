"""Reasons not to take an evaluation's figures at face value."""

import re
from collections.abc import Iterator, Mapping

import numpy as np

from spectral_trust.detectors.outcome import Result
from spectral_trust.features.passages import shared_passages
from spectral_trust.features.store import Features

# Length explains the labels if it ranks them this well, or clearly above chance and as well as
# the default detector, give or take the margin.
_LENGTH_SEPARATES, _LENGTH_MARGIN = 0.85, 0.02
_FEW_ROWS, _FEW_GROUPS = 30, 10
_BY_HEART = "A detector can learn their labels by heart, so these figures may be too high."


def length_explains_labels(results: Mapping[str, Result]) -> bool:
    """Whether the lengths of prompt and answer do as well as a detector would."""
    if (length := results.get("length")) is None:
        return False
    default, *_ = results.values()
    level = length.auroc >= default.auroc - _LENGTH_MARGIN
    return (level and length.auroc_interval[0] > 0.5) or length.auroc >= _LENGTH_SEPARATES


def cautions(train: Features, judged: Features, results: Mapping[str, Result]) -> Iterator[str]:
    """A sentence or two for each reason. In cross-validation ``judged`` is ``train``."""
    if length_explains_labels(results):
        yield (
            f"Length alone explains the labels (AUROC {results['length'].auroc:.2f}), so these "
            "figures do not show that any method detects hallucination."
        )
    default, *_ = results.values()
    if default.auroc_interval[0] <= 0.5:
        yield "The default detector cannot be told from chance on these rows."
    if (rarer := int(np.bincount(judged.labels).min())) < _FEW_ROWS:
        yield f"The rarer class has only {rarer} rows, so every figure is rough."
    if (groups := len(set(judged.groups))) < _FEW_GROUPS:
        yield f"With only {groups} groups, the intervals are rough."
    if unshared := sorted(train.families.keys() - results.keys()) if judged is not train else ():
        yield f"Not compared, or not in one version in both folders: {', '.join(unshared)}."
    yield from leaks(train, judged)
    if judged.skipped:
        number, cause = judged.skipped[0]
        yield f"{len(judged.skipped)} rows have no features; the first is row {number}: {cause}"


def leaks(train: Features, judged: Features) -> Iterator[str]:
    """Ways in which a judged row's prompt may have been fitted on."""
    if judged is not train and (shared := int(np.isin(judged.groups, train.groups).sum())):
        yield (
            f"{shared} test rows have a group that was also fitted on. Unless only the names are "
            "the same, these figures overstate transfer."
        )
    where = "is also in another group" if judged is train else "was also fitted on"
    if repeated := _repeated_prompts(train, judged):
        yield f"{repeated} rows have a prompt that {where}. {_BY_HEART}"
    elif repeated := _repeated_passages(train, judged):
        yield f"{repeated} rows have a passage that {where}. {_BY_HEART}"
    # With no group given, version 1 made one from the prompt's digest and kept nothing else.
    if judged.sentences is None and any(re.fullmatch("[0-9a-f]{16}", g) for g in judged.groups):
        yield (
            "These features, of format version 1, have no groups, so questions on one passage "
            "may lie in different folds, and the figures be too high. Run features again."
        )


def _repeated_prompts(train: Features, judged: Features) -> int:
    """How many judged rows have a prompt that their groups do not keep out of the fitting."""
    seen = train.prompt_digests
    if judged is train:
        pairs = np.unique(np.stack([seen, train.groups], 1), axis=0)
        prompts, groups = np.unique(pairs[:, 0], return_counts=True)
        seen = prompts[groups > 1]
    return int(np.isin(judged.prompt_digests, seen).sum())


def _repeated_passages(train: Features, judged: Features) -> int:
    """The same for passages, which are known only where the table gave no groups."""
    if train.sentences is None or judged.sentences is None:
        return 0
    if judged is train:
        shared = shared_passages(train.sentences)
        return len({row for rows in shared if len(set(train.groups[rows])) > 1 for row in rows})
    shared, first = shared_passages([*train.sentences, *judged.sentences]), len(train.labels)
    return len({row for rows in shared if min(rows) < first for row in rows if row >= first})
