"""From the chance that each pair belongs together to one partition."""

import numpy as np

from graph_skel.graph import Floats, Indices


def best_partition(chances: Floats, n_groups: int | None = None) -> Indices:
    """Each item's group: the step of average-link merging with the best expected agreement."""
    count = len(chances)
    sums = chances - np.diag(chances.diagonal())
    pairs, expected = count * (count - 1) / 2, sums.sum() / 2
    group_of, sizes = np.arange(count), np.ones(count)
    means = np.where(np.eye(count, dtype=bool), -np.inf, sums)
    best, best_index, joined, hits = group_of.copy(), 0.0, 0.0, 0.0
    for _ in range(count - (n_groups or 1)):
        a, b = divmod(int(np.argmax(means)), count)
        joined, hits = joined + sizes[a] * sizes[b], hits + sums[a, b]
        sums[a] = sums[:, a] = sums[a] + sums[b]
        sizes[a] += sizes[b]
        means[a] = means[:, a] = np.where(np.isinf(means[a]), -np.inf, sums[a] / sizes / sizes[a])
        means[b] = means[:, b] = -np.inf
        group_of[group_of == b] = a
        chance = joined * expected / pairs
        index = (hits - chance) / ((joined + expected) / 2 - chance)
        if n_groups or index > best_index:
            best, best_index = group_of.copy(), index
    return best
