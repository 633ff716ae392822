"""How much of a graph a choice of nodes explains."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array, diags_array

from graph_skel.columns import Floats, Indices, Mask
from graph_skel.graph import AttributionGraph
from graph_skel.scoring.paths import Flow, Paths, influence_with_errors

# A token is lost if it starts MAIN_TOKEN of the flow or more, and under LOST of that is kept.
MAIN_TOKEN, LOST = 0.1, 0.05


@dataclass(frozen=True, eq=False)
class Figures:
    """The size of a skeleton, and shares between 0 and 1 that are worked out when asked for."""

    graph: AttributionGraph
    pinned: Indices
    groups: int
    """Supernodes that hold a feature; a feature on its own counts as one."""

    @property
    def nodes(self) -> int:
        """How many nodes are pinned."""
        return len(self.pinned)

    @property
    def features(self) -> int:
        """How many of them are not embeddings, logits or error nodes."""
        return int(self._kept.sum())

    @cached_property
    def flow(self) -> float:
        """Share of the embedding-to-logit path mass that runs through no unpinned feature."""
        flow = self.graph.derived(Flow)
        return _share(flow.kept(self._kept), flow.total)

    @cached_property
    def direct_flow(self) -> float:
        """The part of `flow` that needs no feature: links straight from embeddings to logits."""
        flow = self.graph.derived(Flow)
        return _share(flow.kept(np.zeros(len(self.graph), bool)), flow.total)

    @cached_property
    def flow_through(self) -> Floats:
        """For each node, the part of `flow` that passes through it."""
        flow = self.graph.derived(Flow)
        return flow.through(self._kept) / (flow.total or 1)

    @cached_property
    def lost_tokens(self) -> dict[int, float]:
        """Embeddings that start much of the flow and keep next to none, with their shares."""
        flow = self.graph.derived(Flow)
        started = flow.through(self.graph.is_feature) * self.graph.is_embedding / (flow.total or 1)
        lost = (started >= MAIN_TOKEN) & (self.flow_through < LOST * started)
        return {node: float(started[node]) for node in np.flatnonzero(lost).tolist()}

    @cached_property
    def error_share(self) -> float:
        """Share of the logits' influence that starts at error nodes, whatever is pinned."""
        return error_share(self.graph)

    @property
    def replacement(self) -> float:
        """Neuronpedia's score: the embeddings' share, with unpinned features taken as error."""
        return self._neuronpedia_scores[0]

    @property
    def completeness(self) -> float:
        """Neuronpedia's score: the share of inputs that are not error, weighted by influence."""
        return self._neuronpedia_scores[1]

    def as_dict(self) -> dict[str, float]:
        """The counts and shares by name, as ``graph-skel score --json`` prints them."""
        names = "nodes features groups flow direct_flow error_share replacement completeness"
        return {name: getattr(self, name) for name in names.split()}

    @cached_property
    def _kept(self) -> Mask:
        return self.graph.is_feature & np.isin(np.arange(len(self.graph)), self.pinned)

    @cached_property
    def _neuronpedia_scores(self) -> tuple[float, float]:
        graph = self.graph
        dropped = graph.is_feature & ~self._kept
        inputs = diags_array((~dropped & ~graph.is_error).astype(float), format="csr")
        merged = abs(inputs @ graph.weights @ _onto_error_nodes(graph, dropped))
        totals = merged.sum(axis=1)
        shares = diags_array(1 / np.where(totals > 0, totals, 1), format="csr") @ merged
        influence = Paths(shares, graph.waves).backward(graph.probabilities)
        errors, embeddings = influence[graph.is_error].sum(), influence[graph.is_embedding].sum()
        explained = influence @ (1 - shares @ graph.is_error.astype(float))
        return _share(embeddings, embeddings + errors), _share(explained, influence.sum())


def error_share(graph: AttributionGraph) -> float:
    """See `Figures.error_share`."""
    if graph.trace and graph.trace.error_share is not None:
        return graph.trace.error_share
    influence = graph.derived(influence_with_errors)
    errors = influence[graph.is_error].sum()
    return _share(errors, errors + influence[graph.is_embedding].sum())


def _onto_error_nodes(graph: AttributionGraph, dropped: Mask) -> csr_array:
    """Moves each dropped feature's column to the error node of its layer and position.

    Where that node was pruned from the file, Neuronpedia forgets the column, and so do we.
    """
    places = list(zip(graph.layers.tolist(), graph.positions.tolist(), strict=True))
    error_at = {places[node]: node for node in np.flatnonzero(graph.is_error).tolist()}
    moved = np.arange(len(graph))
    moved[dropped] = [error_at.get(places[node], -1) for node in np.flatnonzero(dropped)]
    columns = np.flatnonzero(moved >= 0)
    return csr_array((np.ones(len(columns)), (columns, moved[columns])), shape=graph.weights.shape)


def _share(part: float, whole: float) -> float:
    return min(float(part / whole), 1.0) if whole > 0 else 0.0
