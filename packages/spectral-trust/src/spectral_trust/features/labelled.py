"""The rows of a folder that can be learned from."""

from dataclasses import replace

import numpy as np

from spectral_trust.errors import InputError
from spectral_trust.features.passages import joined_by_prompt
from spectral_trust.features.states import read_response
from spectral_trust.features.store import Features
from spectral_trust.statistics.folds import FOLDS

# With fewer, some inner fold would be left to learn from one class.
_FEWEST_GROUPS_OF_A_CLASS = 4
_CLASSES = ("faithful (0)", "hallucinated (1)")


def labelled(features: Features, fewest_groups: int = FOLDS) -> Features:
    """The rows that have a label, if there are enough of them to learn from or to judge by."""
    # "Warsaw" and "warsaw" are one group: merging two is harmless, while splitting one leaks.
    features = replace(features, groups=np.char.lower(features.groups))
    known = features.labels >= 0
    kept, folder = features if known.all() else features.select(known), features.folder
    if not known.any():
        raise InputError(
            f"no row of {folder} has a label; name the table's column of labels or spans"
        )
    kept = replace(kept, groups=joined_by_prompt(kept.groups, kept.prompt_digests))
    if len(set(kept.labels)) == 1:
        only = _CLASSES[kept.labels[0]]
        raise InputError(f"{folder} has one class only: all {known.sum()} labelled rows are {only}")
    if (groups := len(set(kept.groups))) < fewest_groups:
        raise InputError(
            f"{folder} has too few groups: {groups}, where {fewest_groups} are needed; "
            "add rows, or give them finer groups"
        )
    fewest = min(_FEWEST_GROUPS_OF_A_CLASS, fewest_groups)
    for label, name in enumerate(_CLASSES):
        if (groups := len(set(kept.groups[kept.labels == label]))) < fewest:
            raise InputError(
                f"{folder} has too few groups with {name} rows: {groups}, where {fewest} are needed"
            )
    return kept


def with_shuffled_labels(rows: Features, random: np.random.Generator) -> Features:
    """``rows`` with each other's labels. Spans go with their label, to the same relative place."""
    order = random.permutation(len(rows.labels))
    if not rows.states:
        return replace(rows, labels=rows.labels[order])
    lengths = [len(read_response(path)) for path in rows.states]
    spans = [
        (given := rows.spans[other])
        and [[a * own // lengths[other], -(-b * own // lengths[other])] for a, b in given]
        for own, other in zip(lengths, order.tolist(), strict=True)
    ]
    return replace(rows, labels=rows.labels[order], spans=spans)
