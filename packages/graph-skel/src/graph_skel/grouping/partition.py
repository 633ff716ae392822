"""From each pair's probability of belonging together to one partition."""

import numpy as np
from scipy.cluster.hierarchy import cophenet, fcluster, linkage

from graph_skel.columns import Floats, Indices, Mask

# Imaginary items that belong with nothing. Correlation and agreement are both relative, so without
# them a set that is all alike would be split all the same. Chosen on the reference graphs.
PADDING_ITEMS = 2
# The distance between two items that must stay apart. No average over a group dilutes it.
FAR = 1e9


def best_partition(
    probabilities: Floats, n_groups: int | None = None, apart: Mask | None = None
) -> Indices:
    """Cluster items by average link on their `row_correlation`.

    Args:
        probabilities: That each pair belongs together: symmetric, ``(n, n)``, with n at least 2.
        n_groups: Stop merging at this many groups. By default merging stops where the expected
            adjusted Rand index is highest.
        apart: Pairs that never share a group, ``(n, n)``, even if that leaves more groups.

    Returns:
        Each item's group number, ``(n,)``.

    >>> best_partition(np.array([[1, 0.1, 0.8], [0.1, 1, 0.2], [0.8, 0.2, 1]])).tolist()
    [0, 1, 0]
    """
    count = len(probabilities)
    pairs = np.triu_indices(count, 1)
    forbidden = np.zeros(probabilities.shape, bool) if apart is None else apart
    similarity = row_correlation(probabilities)[pairs]
    tree = linkage(np.where(forbidden[pairs], FAR, 1 - similarity), method="average")
    allowed = int(np.sum(tree[:, 2] < 3))  # other distances are at most 2
    # Heights can tie; the numbers of the merges cannot.
    tree[:, 2] = np.arange(1, count)
    if n_groups is None:
        merges = int(np.argmax(_expected_agreement(tree, similarity.clip(min=0))[: allowed + 1]))
    else:
        merges = min(max(count - n_groups, 0), allowed)
    return np.asarray(fcluster(tree, merges, criterion="distance") - 1, dtype=np.intp)


def row_correlation(probabilities: Floats) -> Floats:
    """How alike two items are: the correlation of their rows of ``probabilities``, ``(n, n)``.

    Comparing whole rows averages out the noise of single pairs.
    """
    rows = np.pad(probabilities, [(0, 0), (0, PADDING_ITEMS)])
    np.fill_diagonal(rows, 1)
    return np.atleast_2d(np.corrcoef(rows))


def _expected_agreement(tree: Floats, together: Floats) -> Floats:
    """The expected adjusted Rand index after 0, 1, 2, ... merges.

    ``together`` is taken as the probability that each pair truly shares a group.
    """
    joined_at = cophenet(tree).astype(np.intp)
    joined = np.bincount(joined_at).cumsum()
    rightly_joined = np.bincount(joined_at, weights=together).cumsum()
    items = len(tree) + 1 + PADDING_ITEMS
    by_luck = joined * together.sum() / (items * (items - 1) / 2)
    at_best = (joined + together.sum()) / 2
    index: Floats = (rightly_joined - by_luck) / (at_best - by_luck).clip(min=1e-12)
    return index
