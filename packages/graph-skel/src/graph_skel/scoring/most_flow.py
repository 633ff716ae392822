"""The features that keep the most flow, for a given number of them.

Three steps: thin the graph to a pool on its sparse links; drop the pool's features one by one,
each time the one with least flow through it; then swap kept features for dropped ones.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dtrtri

from graph_skel.graph import AttributionGraph, Floats, Indices, Mask
from graph_skel.scoring.paths import Flow

# Above the largest skeleton, and small enough for dense matrices to be quick.
POOL_SIZE = 200
# The share of features that survives each round of thinning.
THINNING = 0.75
# A smaller relative gain may be rounding.
MIN_GAIN = 1e-9


@dataclass(frozen=True, eq=False)
class Pool:
    """Candidate features in topological order, between a node for all starts and one for all ends.

    A choice is a mask over `shares`' rows that holds the first and the last.
    """

    features: Indices
    shares: Floats

    def path_mass(self, chosen: Mask) -> Floats:
        """``(I - shares)^-1`` on the chosen nodes; the flow is its corner ``[-1, 0]``."""
        rows = np.flatnonzero(chosen)
        inverse: Floats = dtrtri(np.eye(len(rows)) - self.shares[rows][:, rows], lower=True)[0]
        return inverse


def most_flow(graph: AttributionGraph, size: int) -> Mask:
    """At most ``size`` features, each on a path of kept nodes from an embedding to a logit."""
    pool, (order, _) = graph.derived(_pool), graph.derived(_removals)
    chosen = np.ones(len(pool.shares), bool)
    chosen[order[: max(len(order) - size, 0)]] = False
    if 0 < size < len(order):
        chosen = _swap(pool, chosen)
    kept = np.zeros(len(graph), bool)
    kept[pool.features[chosen[1:-1]]] = True
    return kept & (graph.derived(Flow).through(kept) > 0)


def flow_by_size(graph: AttributionGraph) -> Floats:
    """The flow that greedy removal leaves with 0, 1, 2, ... features: a floor for `most_flow`."""
    pool, (_, losses) = graph.derived(_pool), graph.derived(_removals)
    return np.cumsum(np.r_[pool.shares[-1, 0], losses[::-1]])


def _pool(graph: AttributionGraph) -> Pool:
    flow, kept = graph.derived(Flow), graph.is_feature
    while True:
        through = flow.through(kept) * kept
        kept = through > 0
        if (count := int(kept.sum())) <= POOL_SIZE:
            break
        kept[np.argsort(-through, kind="stable")[max(int(count * THINNING), POOL_SIZE) :]] = False
    order = np.concatenate(graph.waves)
    features = order[kept[order]]
    reached = flow.paths.forward(flow.starts & ~graph.is_feature, ~graph.is_feature)
    driving = flow.paths.backward(flow.ends, ~graph.is_feature)
    inputs = graph.shares[features]
    shares = np.zeros((len(features) + 2,) * 2)
    shares[1:-1, 1:-1] = inputs[:, features].toarray()
    shares[1:-1, 0] = inputs @ reached + flow.starts[features]
    shares[-1, 1:-1] = (driving @ graph.shares)[features]
    shares[-1, 0] = flow.ends @ reached
    return Pool(features, shares)


def _removals(graph: AttributionGraph) -> tuple[Indices, Floats]:
    """The pool's rows in the order that greedy removal takes them, and the flow lost with each."""
    pool = graph.derived(_pool)
    count = len(pool.features)
    mass = pool.path_mass(np.ones(count + 2, bool))
    barred = np.r_[np.inf, np.zeros(count), np.inf]
    order, losses = np.zeros(count, np.intp), np.zeros(count)
    for step in range(count):
        through = mass[:, 0] * mass[-1] + barred
        least = int(through.argmin())
        order[step], losses[step], barred[least] = least, through[least], np.inf
        # Take away the paths through it, which lead from earlier nodes to later ones.
        mass[least + 1 :, :least] -= np.outer(mass[least + 1 :, least], mass[least, :least])
    return order, losses


def _swap(pool: Pool, chosen: Mask) -> Mask:
    """Make the best swap of a kept feature for a dropped one, for as long as one gains flow."""
    chosen = chosen.copy()
    while True:
        mass = pool.path_mass(chosen)
        reach, drive = mass[:, 0], mass[-1]
        into, out_of = pool.shares[:, chosen] @ mass, pool.shares[chosen].T @ mass.T
        # gains[new, old]: the flow through `new` on paths that avoid `old`, less that through `old`.
        gains = (into[:, :1] - into * reach) * (out_of[:, -1:] - out_of * drive) - reach * drive
        gains[chosen] = gains[:, [0, -1]] = -np.inf
        new, old = np.unravel_index(gains.argmax(), gains.shape)
        if gains[new, old] <= MIN_GAIN * mass[-1, 0]:
            return chosen
        chosen[[new, np.flatnonzero(chosen)[old]]] = True, False
