"""The rows of a folder that can be learned from."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from spectral_trust.errors import InputError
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
    kept = replace(kept, groups=_joined_by_prompt(kept.groups, kept.prompt_digests))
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


def _joined_by_prompt(groups: NDArray[np.str_], prompts: NDArray[np.str_]) -> NDArray[np.str_]:
    """Groups that share a prompt become one, or a fold could learn another's labels by heart.

    Where that would join most rows, as a standing instruction does, prompts are not what sets
    the rows apart, and the groups stay as given.
    """
    names, own = np.unique(groups, return_inverse=True)
    _, first_rows, asked = np.unique(prompts, return_index=True, return_inverse=True)
    links = coo_array((np.ones(len(own)), (own, own[first_rows[asked]])), shape=(len(names),) * 2)
    _, pieces = connected_components(links, directed=False)
    grown = np.bincount(pieces) > 1
    if (2 * np.bincount(pieces[own])[grown] > len(groups)).any():
        return groups
    joined: NDArray[np.str_] = names[np.unique(pieces, return_index=True)[1]][pieces[own]]
    return joined
