"""Path mass: the sum, over all paths between two nodes, of the product of their links' shares."""

from collections.abc import Sequence
from copy import copy
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from graph_skel.columns import Floats, Indices, Mask
from graph_skel.graph import AttributionGraph

# With this many links and under this share of the nodes, copying their rows beats reading all.
MANY_LINKS, FEW_NODES = 1_000_000, 0.15
# Less mass than this counts as none, so that no product of two masses underflows.
NEGLIGIBLE = 1e-100

_Step: TypeAlias = tuple[Indices, csr_array, csr_array]


class Paths:
    """Sums paths through a graph's ``shares``, given its nodes in topological ``waves``.

    That is solving ``(I - shares) x = b`` by substitution. Unlike a general triangular solver,
    this can leave nodes out without building a new matrix.
    """

    def __init__(self, shares: csr_array, waves: Sequence[Indices]) -> None:
        self._shares = shares
        self._all_steps = self._cut(waves)

    def forward(self, starts: Floats | Mask, through: Mask | None = None) -> Floats:
        """Path mass from ``starts`` to each node, on paths that stay within ``through``.

        ``starts`` weighs each node, ``(nodes,)``; without ``through`` it may be ``(nodes, k)``.
        """
        mass = np.array(starts if through is None else starts * through, float)
        for wave, inputs, _ in self._steps(through):
            mass[wave] += inputs @ mass
            if through is not None:
                mass[wave] *= through[wave]
        return mass

    def backward(self, ends: Floats, through: Mask | None = None) -> Floats:
        """Path mass from each node to ``ends``. The arguments are shaped as for `forward`."""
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
    """Path mass from the embeddings to the logits, each logit weighted by its probability.

    Methods take and return arrays over all nodes. Use it through ``graph.derived(Flow)``.
    """

    def __init__(self, graph: AttributionGraph) -> None:
        self.paths = Paths(graph.shares, graph.waves)
        self.ends = graph.probabilities
        self.starts = graph.is_embedding
        self._always_open = ~graph.is_feature
        self._closed = np.zeros(len(graph), bool)
        if not self.kept(graph.is_feature):
            # Pruned so hard that no embedding reaches a logit: start where the paths do.
            self.starts = ~graph.is_logit & ~graph.is_error & (graph.shares.sum(axis=1) == 0)
        self.total = self.kept(graph.is_feature)

    def narrowed(self, starts: Mask, closed: Mask) -> Self:
        """The part of this flow that begins at ``starts`` and avoids the ``closed`` nodes."""
        part = copy(self)
        part.starts, part.ends, part._closed = starts & ~closed, self.ends * ~closed, closed
        part.total = part.kept(~closed)
        return part

    def kept(self, features: Mask) -> float:
        """The flow that passes through no other features than these."""
        return float(self.ends @ self.paths.forward(self.starts, self._open(features)))

    def through(self, features: Mask) -> Floats:
        """How much of the `kept` flow passes through each node."""
        nodes = self._open(features)
        reached = self.paths.forward(self.starts, nodes)
        return reached * self.paths.backward(self.ends, nodes)

    def _open(self, features: Mask) -> Mask:
        return (features | self._always_open) & ~self._closed


def influence_with_errors(graph: AttributionGraph) -> Floats:
    """Each node's path mass to the logits when error nodes take their share of every input."""
    shares = graph.shares_among(np.ones(len(graph), bool))
    return Paths(shares, graph.waves).backward(graph.probabilities)


def signed_shares(graph: AttributionGraph) -> csr_array:
    """``graph.shares`` with the sign of each link."""
    sizes = graph.magnitudes.data
    signs = np.divide(graph.weights.data, sizes, out=np.zeros(len(sizes)), where=sizes > 0)
    return with_values(graph.shares, np.multiply(signs, graph.shares.data, out=signs))


def excitatory_shares(graph: AttributionGraph) -> csr_array:
    """Each positive link's share of its target's positive input, with error nodes left out."""
    shares = with_values(graph.shares, graph.shares.data * (graph.weights.data > 0))
    totals = shares.sum(axis=1)
    shares.data /= np.repeat(np.where(totals > 0, totals, 1), np.diff(shares.indptr))
    return shares


def with_values(links: csr_array, values: NDArray[Any]) -> csr_array:
    """A matrix with the entries of ``links`` in the same places, holding ``values``."""
    return csr_array((values, links.indices, links.indptr), shape=links.shape)
