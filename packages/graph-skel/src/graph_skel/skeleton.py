"""A skeleton: the pinned nodes of a graph, in labelled supernodes."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from graph_skel.files import write_atomically
from graph_skel.formats.pins import query_params
from graph_skel.formats.writer import encode_graph
from graph_skel.graph import AttributionGraph, Indices, Supernode
from graph_skel.scoring.coverage import Figures
from graph_skel.scoring.impact import Scores

if TYPE_CHECKING:
    import networkx as nx


class Edge(NamedTuple):
    """All links from one supernode to another, which are given by their place in `groups`."""

    source: int
    target: int
    weight: float
    """The signed sum of the links."""
    share: float
    """``weight`` over the magnitude of all the target's inputs, pinned or not."""


@dataclass(frozen=True, eq=False)
class Skeleton:
    """Every pinned node is in exactly one group, embeddings and logits too."""

    graph: AttributionGraph
    groups: tuple[Supernode, ...]
    scores: Scores

    def __repr__(self) -> str:
        return (
            f"<Skeleton of {self.graph.name!r}: {len(self.nodes)} nodes, {len(self.groups)} groups>"
        )

    @cached_property
    def nodes(self) -> Indices:
        """The pinned nodes, group by group."""
        return np.array([node for group in self.groups for node in group.members], np.intp)

    @cached_property
    def edges(self) -> tuple[Edge, ...]:
        sizes = [len(group.members) for group in self.groups]
        member = np.repeat(np.eye(len(sizes)), sizes, axis=1)
        weights = member @ self.graph.weights[self.nodes][:, self.nodes].toarray() @ member.T
        inputs = member @ self.graph.magnitudes[self.nodes].sum(axis=1)
        np.fill_diagonal(weights, 0)
        return tuple(
            Edge(s, t, float(weights[t, s]), float(weights[t, s] / inputs[t]))
            for s, t in np.argwhere(weights.T).tolist()
        )

    @cached_property
    def figures(self) -> Figures:
        """Size, flow kept, error share, replacement and completeness."""
        groups = sum(self.graph.is_feature[list(group.members)].any() for group in self.groups)
        return Figures(self.graph, self.nodes, int(groups))

    def to_networkx(self) -> "nx.DiGraph[int]":
        """Nodes carry ``label``, ``nodes`` (ids) and ``score``; edges ``weight`` and ``share``."""
        import networkx as nx

        diagram: nx.DiGraph[int] = nx.DiGraph(name=self.graph.name)
        for index, (label, members) in enumerate(self.groups):
            ids = [self.graph.ids[node] for node in members]
            score = float(self.scores.total[list(members)].sum())
            diagram.add_node(index, label=label, nodes=ids, score=score)
        for edge in self.edges:
            diagram.add_edge(edge.source, edge.target, weight=edge.weight, share=edge.share)
        return diagram

    def query_params(self) -> dict[str, Any]:
        """The ``qParams`` of the saved file."""
        return query_params(self.graph, self.nodes.tolist(), self.groups)

    def to_json(self) -> bytes:
        """What `save` writes."""
        return b"".join(encode_graph(self.graph, self.query_params()))

    def save(self, path: str | Path) -> Path:
        """Write the graph's file again with these pins and supernodes."""
        return write_atomically(path, encode_graph(self.graph, self.query_params()))
