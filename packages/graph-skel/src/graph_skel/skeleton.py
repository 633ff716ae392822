"""A skeleton: the pinned nodes of a graph, in labelled supernodes."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from graph_skel.columns import Kind
from graph_skel.exports.dot import as_dot
from graph_skel.formats.pins import query_params
from graph_skel.formats.reader import as_graph
from graph_skel.graph import AttributionGraph, Indices, Supernode
from graph_skel.scoring.coverage import Figures
from graph_skel.scoring.impact import Scores
from graph_skel.scoring.roles import answer_effects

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
    """The part of a graph that explains its output, in named groups. A notebook shows its page."""

    graph: AttributionGraph
    groups: tuple[Supernode, ...]
    """From embeddings to logits. Every pinned node is in exactly one."""
    scores: Scores
    """Of all the graph's nodes."""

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
        """One for each pair of groups that has links between them."""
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

    def members(self) -> list[dict[str, Any]]:
        """A row for each pinned node, ready for ``pandas.DataFrame``.

        The columns are ``group`` (its name), ``id``, ``kind``, ``layer``, ``position``, ``token``,
        ``index`` (within the layer), ``label``, ``activation``, ``score``, ``flow`` (the share of
        the graph's flow that it carries in this skeleton) and ``effect`` (its signed share of the
        top logit's input, along all paths). What the file does not say is None.
        """
        graph = self.graph
        effects = graph.derived(answer_effects).total
        return [
            {
                "group": name,
                "id": graph.ids[node],
                "kind": Kind(graph.kinds[node]).name.lower(),
                "layer": int(graph.layers[node]),
                "position": int(graph.positions[node]),
                "token": graph.outputs[node] or graph.token(node),
                "index": int(index) if (index := graph.indices[node]) >= 0 else None,
                "label": graph.labels[node],
                "activation": None if np.isnan(value := graph.activations[node]) else float(value),
                "score": float(self.scores.total[node]),
                "flow": float(self.figures.flow_through[node]),
                "effect": float(effects[node]),
            }
            for name, members in self.groups
            for node in members
        ]

    def to_networkx(self) -> "nx.DiGraph[int]":
        """The supernodes and the edges between them, numbered as in `groups`.

        Nodes carry ``label``, ``nodes`` (a list of the members' ids) and ``score``; edges carry
        ``weight`` and ``share``. In GraphML, ``nodes`` is written as ids with spaces between.
        """
        from graph_skel.exports.digraph import as_digraph

        return as_digraph(self)

    def to_dot(self, min_share: float = 0.05) -> str:
        """The diagram in Graphviz's DOT language, for ``dot -Tsvg`` or ``graphviz.Source``.

        An edge is drawn if it has ``min_share`` of its target's input, or is the strongest into
        its target or out of its source.
        """
        return as_dot(self, min_share)

    def query_params(self) -> dict[str, Any]:
        """The ``qParams`` of the saved file."""
        return query_params(self.graph, self.nodes.tolist(), self.groups)

    def to_json(self) -> bytes:
        """What `save` writes."""
        return as_graph(self).to_json()

    def save(self, path: str | Path) -> Path:
        """Write the graph's file again with these pins and supernodes, and return ``path``.

        A file there that is not our own unchanged output is kept under a numbered name.
        """
        return as_graph(self).save(path)

    def _repr_html_(self) -> str:
        """The page, which is what a notebook shows."""
        from graph_skel.viewer import notebook_frame  # which imports this module

        return notebook_frame(self)
