"""The rows of a folder that can be learned from."""

from dataclasses import replace

import numpy as np

from spectral_trust.errors import InputError
from spectral_trust.features.passages import joined_by_prompt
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
        raise InputError(f"no row of {folder} has a label; run features with --label-column")
    kept = replace(kept, groups=joined_by_prompt(kept.groups, kept.prompt_digests))
    if len(set(kept.labels)) == 1:
        only = _CLASSES[kept.labels[0]]
        raise InputError(f"{folder} has one class only: all {known.sum()} labelled rows are {only}")
    if (groups := len(set(kept.groups))) < fewest_groups:
        raise InputError(
            f"{folder} has too few groups: {groups}, where {fewest_groups} are needed; "
            "add rows, or run features with a finer --group-column"
        )
    fewest = min(_FEWEST_GROUPS_OF_A_CLASS, fewest_groups)
    for label, name in enumerate(_CLASSES):
        if (groups := len(set(kept.groups[kept.labels == label]))) < fewest:
            raise InputError(
                f"{folder} has too few groups with {name} rows: {groups}, where {fewest} are needed"
            )
    return kept
