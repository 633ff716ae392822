"""Folds that never split a group."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import StratifiedGroupKFold

FOLDS = 5


def grouped_folds(
    labels: NDArray[Any], groups: NDArray[Any], seed: int, count: int = FOLDS
) -> list[NDArray[np.bool_]]:
    """Masks of the rows that each fold holds out: whole groups, with similar shares of labels."""
    names, codes = np.unique(groups, return_inverse=True)
    # Numbering the groups at random keeps their names from deciding the folds.
    codes = np.random.default_rng(seed).permutation(len(names))[codes]
    count = min(count, len(names), int(np.bincount(labels).max()))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")
        splits = list(StratifiedGroupKFold(count).split(labels, labels, codes))
    return [np.isin(np.arange(len(labels)), held) for _, held in splits if len(held)]
