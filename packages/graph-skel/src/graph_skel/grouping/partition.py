"""From the chance that each pair belongs together to one partition."""

import numpy as np
from scipy.cluster.hierarchy import cophenet, fcluster, linkage

from graph_skel.graph import Floats, Indices

# Imaginary items that belong with nothing. Correlation and agreement are both relative, so without
# them a set that is all alike would be split all the same. Chosen on the reference graphs.
STRANGERS = 2


def best_partition(chances: Floats, n_groups: int | None = None) -> Indices:
    """Each item's group, from a symmetric matrix of chances for two or more items.

    Two items are akin as far as they have the same likely companions, which averages out the
    noise of single pairs and adapts to large and small groups. Average-link merging stops at
    ``n_groups``, or else where the adjusted Rand index expected under that kinship is highest.

    >>> best_partition(np.array([[1, 0.1, 0.8], [0.1, 1, 0.2], [0.8, 0.2, 1]])).tolist()
    [0, 1, 0]
    """
    count = len(chances)
    companions = np.pad(chances, [(0, 0), (0, STRANGERS)])
    np.fill_diagonal(companions, 1)
    kinship = np.asarray(np.corrcoef(companions))[np.triu_indices(count, 1)]
    tree = linkage(1 - kinship, method="average")
    # Heights can tie; the numbers of the merges cannot.
    tree[:, 2] = np.arange(1, count)
    if n_groups is None:
        merges = int(np.argmax(_expected_agreement(tree, kinship.clip(min=0))))
    else:
        merges = max(count - n_groups, 0)
    return np.asarray(fcluster(tree, merges, criterion="distance") - 1, dtype=np.intp)


def _expected_agreement(tree: Floats, together: Floats) -> Floats:
    """The adjusted Rand index after 0, 1, 2, ... merges, with expected counts for the true ones."""
    joined_at = cophenet(tree).astype(np.intp)
    joined = np.bincount(joined_at).cumsum()
    rightly_joined = np.bincount(joined_at, weights=together).cumsum()
    items = len(tree) + 1 + STRANGERS
    by_luck = joined * together.sum() / (items * (items - 1) / 2)
    at_best = (joined + together.sum()) / 2
    index: Floats = (rightly_joined - by_luck) / (at_best - by_luck).clip(min=1e-12)
    return index
