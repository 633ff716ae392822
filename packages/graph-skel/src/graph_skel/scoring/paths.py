"""Path mass: the sum, over all paths between two nodes, of the product of their links' shares."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from scipy.sparse import csr_array

from graph_skel.graph import AttributionGraph, Floats, Indices, Mask

# With this many links and under this share of the nodes, copying their rows beats reading all.
MANY_LINKS, FEW_NODES = 1_000_000, 0.15
# Less mass than this counts as none, so that no product of two masses underflows.
NEGLIGIBLE = 1e-100

_Step: TypeAlias = tuple[Indices, csr_array, csr_array]


class Paths:
    """Solves ``(I - shares) x = b`` and its transpose by substitution, a wave of nodes at a time.

    Unlike a general triangular solver this needs no new matrix to leave nodes out.
    """

    def __init__(self, shares: csr_array, waves: Sequence[Indices]) -> None:
        self._shares = shares
        self._all_steps = self._cut(waves)

    def forward(self, starts: Floats | Mask, through: Mask | None = None) -> Floats:
        """Mass from the weighted ``starts`` to each node, on paths within ``through``."""
        mass = np.array(starts if through is None else starts * through, float)
        for wave, inputs, _ in self._steps(through):
            mass[wave] += inputs @ mass
            if through is not None:
                mass[wave] *= through[wave]
        return mass

    def backward(self, ends: Floats, through: Mask | None = None) -> Floats:
        """Mass from each node to the weighted ``ends``, which may be columns if all nodes count."""
        mass = np.array(ends, float)
        for wave, _, outputs in reversed(self._steps(through)):
            if through is not None:
                mass[wave] *= through[wave]
            mass += outputs @ mass[wave]
        return mass if through is None else mass * through

    def _steps(self, through: Mask | None) -> list[_Step]:
        if through is None or self._shares.nnz < MANY_LINKS or through.mean() > FEW_NODES:
            return self._all_steps
        return self._cut([wave[through[wave]] for wave, _, _ in self._all_steps])

    def _cut(self, waves: Sequence[Indices]) -> list[_Step]:
        return [(wave, rows := self._shares[wave], rows.T) for wave in waves]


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
