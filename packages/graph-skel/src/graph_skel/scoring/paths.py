"""Path mass: the sum, over all paths between two nodes, of the product of their links' shares."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from graph_skel.graph import AttributionGraph, Floats, Indices, Mask


class Paths:
    """Solves ``(I - shares) x = b`` and its transpose by substitution, a wave of nodes at a time.

    Unlike a general triangular solver this needs no reordered copy for each solve, and leaving
    nodes out costs nothing.
    """

    def __init__(self, shares: csr_array, waves: Sequence[Indices]) -> None:
        blocks = (shares[wave] for wave in waves)
        self._steps = [(wave, block, block.T) for wave, block in zip(waves, blocks, strict=True)]

    def forward(self, starts: Floats | Mask, through: Mask | None = None) -> Floats:
        """Mass from the weighted ``starts`` to each node, on paths within ``through``."""
        mass = np.array(starts, float)
        for wave, inputs, _ in self._steps:
            mass[wave] += inputs @ mass
            if through is not None:
                mass[wave] *= through[wave]
        return mass

    def backward(self, ends: Floats, through: Mask | None = None) -> Floats:
        """Mass from each node to the weighted ``ends``; without ``through``, one or more columns."""
        mass = np.array(ends, float)
        for wave, _, outputs in reversed(self._steps):
            if through is not None:
                mass[wave] *= through[wave]
            mass += outputs @ mass[wave]
        return mass


class Flow:
    """Path mass from the embeddings to the logits, each logit weighted by its probability."""

    def __init__(self, graph: AttributionGraph) -> None:
        self.paths = Paths(graph.shares, graph.waves)
        self.ends = graph.probabilities
        self.starts = graph.is_embedding
        self._always_open = ~graph.is_feature
        if not self.kept(graph.is_feature):
            # Pruned so hard that no embedding reaches a logit: start where the paths do.
            self.starts = ~graph.is_logit & ~graph.is_error & (graph.shares.sum(axis=1) == 0)
        self.total = self.kept(graph.is_feature)

    def kept(self, features: Mask) -> float:
        """The flow that passes through no other features than these."""
        return float(self.ends @ self.paths.forward(self.starts, self._open(features)))

    def through(self, features: Mask) -> Floats:
        """How much of the `kept` flow passes through each node."""
        nodes = self._open(features)
        reached = self.paths.forward(self.starts, nodes)
        return reached * self.paths.backward(self.ends, nodes)

    def _open(self, features: Mask) -> Mask:
        return features | self._always_open


def influence_with_errors(graph: AttributionGraph) -> Floats:
    """Each node's path mass to the logits when error nodes take their share of every input."""
    shares = graph.shares_among(np.ones(len(graph), bool))
    return Paths(shares, graph.waves).backward(graph.probabilities)
