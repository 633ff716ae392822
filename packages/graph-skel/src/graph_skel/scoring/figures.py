"""How much of a graph a choice of nodes explains."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from graph_skel.graph import AttributionGraph, Floats, Indices, Mask
from graph_skel.scoring.paths import Flow, Paths, influence_with_errors


@dataclass(frozen=True, eq=False)
class Figures:
    """The size of a skeleton, and shares between 0 and 1 that are worked out when asked for."""

    graph: AttributionGraph
    pinned: Indices
    groups: int
    """Supernodes that hold a feature; a feature on its own counts as one."""

    @property
    def nodes(self) -> int:
        return len(self.pinned)

    @property
    def features(self) -> int:
        return int(self._kept.sum())

    @cached_property
    def flow(self) -> float:
        """Share of the embedding-to-logit path mass that runs through no unpinned feature."""
        flow = self.graph.derived(Flow)
        return _share(flow.kept(self._kept), flow.total)

    @cached_property
    def error_share(self) -> float:
        """Share of the logits' influence that starts at error nodes, whatever is pinned."""
        graph = self.graph
        influence = graph.derived(influence_with_errors)
        errors = influence[graph.is_error].sum()
        return _share(errors, errors + influence[graph.is_embedding].sum())

    @property
    def replacement(self) -> float:
        """Neuronpedia's score: the embeddings' share, with unpinned features taken as error."""
        return self._neuronpedia_scores[0]

    @property
    def completeness(self) -> float:
        """Neuronpedia's score: the share of inputs that are not error, weighted by influence."""
        return self._neuronpedia_scores[1]

    def as_dict(self) -> dict[str, float]:
        names = "nodes features groups flow error_share replacement completeness"
        return {name: getattr(self, name) for name in names.split()}

    @cached_property
    def _kept(self) -> Mask:
        return self.graph.is_feature & np.isin(np.arange(len(self.graph)), self.pinned)

    @cached_property
    def _neuronpedia_scores(self) -> tuple[float, float]:
        graph = self.graph
        unexplained = graph.is_error | (graph.is_feature & ~self._kept)
        shown = np.flatnonzero(~unexplained)
        error_inputs = np.zeros(len(graph))
        error_inputs[shown] = abs(graph.weights[shown] @ _places(graph, unexplained)).sum(axis=1)
        explained = abs(graph.weights).multiply(~unexplained).tocsr()
        totals = explained.sum(axis=1) + error_inputs
        scale: Floats = np.divide(1, totals, out=np.zeros(len(graph)), where=totals > 0)
        paths = Paths(explained.multiply(scale[:, None]).tocsr(), graph.waves)
        influence = paths.backward(graph.probabilities, ~unexplained)
        errors, embeddings = influence @ (error_inputs * scale), influence[graph.is_embedding].sum()
        everything = (influence - graph.probabilities).sum() + errors
        return _share(embeddings, embeddings + errors), 0.0


def _places(graph: AttributionGraph, nodes: Mask) -> csr_array:
    """Sums the columns of ``nodes`` that share a layer and a position."""
    rows = np.flatnonzero(nodes)
    _, place = np.unique(np.c_[graph.layers, graph.positions][rows], axis=0, return_inverse=True)
    return csr_array((np.ones(len(rows)), (rows, place.ravel())), shape=(len(graph), len(graph)))


def _share(part: float, whole: float) -> float:
    return min(float(part / whole), 1.0) if whole > 0 else 0.0
