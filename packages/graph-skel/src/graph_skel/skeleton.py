"""A skeleton: the pinned nodes of a graph, in labelled supernodes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from graph_skel.columns import Edge, Indices, Kind, Supernode
from graph_skel.errors import check_type
from graph_skel.exports.dot import as_dot
from graph_skel.findings import Findings
from graph_skel.formats.params import query_params
from graph_skel.graph import AttributionGraph, GraphLike, as_graph
from graph_skel.grouping.method import Group
from graph_skel.labels.names import name_groups
from graph_skel.names import COMBINED_EDGES
from graph_skel.scoring.coverage import Figures
from graph_skel.scoring.impact import Scores, TopImpactScorer
from graph_skel.scoring.roles import answer_effects

if TYPE_CHECKING:
    import networkx as nx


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
    def named_edges(self) -> frozenset[Edge]:
        """The edges that a name such as ``combine “capital” + “Dallas”`` speaks of."""
        exciting = sorted((e for e in self.edges if e.weight > 0), key=lambda e: -e.weight)
        return frozenset(
            edge
            for target, (label, _) in enumerate(self.groups)
            if label.startswith("combine ")
            for edge in [edge for edge in exciting if edge.target == target][:COMBINED_EDGES]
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
        the graph's flow that it carries in this skeleton) and ``effect``. That is
        the file's ``effect``, in logits; in a graph that has none, it is the node's signed share of
        the top logit's input, along all paths. What the file does not say is None.
        """
        graph = self.graph
        has_effects = not np.isnan(graph.effects).all()
        effects = graph.effects if has_effects else graph.derived(answer_effects).total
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
                "effect": None if np.isnan(effects[node]) else float(effects[node]),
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

        return as_digraph(as_graph(self), self.edges, self.scores.total)

    def to_dot(self, min_share: float = 0.05) -> str:
        """The diagram in Graphviz's DOT language, for ``dot -Tsvg`` or ``graphviz.Source``.

        An edge is drawn if it has ``min_share`` of its target's input, or is the strongest into
        its target or out of its source, or is one of the `named_edges`.
        """
        return as_dot(as_graph(self), self.edges, min_share, self.named_edges)

    def to_svg(self, findings: Findings | None = None) -> str:
        """The page's diagram and its caption, as the text of an SVG file. Needs no browser.

        ``findings`` puts what `verify` or `steer` found on the cards.
        """
        from graph_skel.viewer.editor_data import editor_svg

        check_type("findings", findings, Findings | None, "a result's findings()")
        return editor_svg(as_graph(self), self.scores, findings)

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
        return self.notebook_frame()

    def notebook_frame(self, findings: Findings | None = None) -> str:
        """The page, with any ``findings``, as HTML for a notebook's cell."""
        from graph_skel.viewer.editor_data import editor_page
        from graph_skel.viewer.saved_edits import saved_edits
        from graph_skel.viewer.templates import in_frame

        edits = saved_edits(self.graph, self.groups)
        return in_frame(editor_page(as_graph(self), self.scores, edits, findings=findings))


def build_skeleton(
    graph: AttributionGraph, groups: Sequence[Group], scores: Scores | None = None
) -> Skeleton:
    """Order ``groups`` from embeddings to logits, and name those that have no label.

    Args:
        graph: The whole graph.
        groups: Disjoint groups of its nodes, embeddings and logits included.
        scores: They put each group's best member first. By default `TopImpactScorer`'s.
    """
    for group in groups:
        check_type("each group", group, Group, "a Group")
    scored = scores or TopImpactScorer().score(graph)

    def place(group: Group) -> tuple[float, ...]:
        members = list(group.members)
        means = [graph.is_logit, graph.layers, graph.positions, -graph.probabilities]
        return (*(float(column[members].mean()) for column in means), min(members))

    groups = sorted(groups, key=place)
    members = [
        tuple(sorted(map(int, group.members), key=lambda node: (-scored.total[node], node)))
        for group in groups
    ]
    names = name_groups(graph, members, [group.label for group in groups])
    return Skeleton(graph, tuple(map(Supernode, names, members)), scored)


def pinned_skeleton(graph: GraphLike) -> Skeleton:
    """The skeleton that a file holds: its own pins and supernodes.

    Args:
        graph: A graph, a skeleton, a path or parsed JSON. It must pin some nodes.

    Returns:
        Its supernodes under their author's names. A pin in no supernode stands alone.
    """
    graph = as_graph(graph)
    grouped = {node for supernode in graph.supernodes for node in supernode.members}
    groups = [Group(members, label) for label, members in graph.supernodes]
    groups += [Group((node,)) for node in graph.required_pins().tolist() if node not in grouped]
    skeleton = build_skeleton(graph, groups)
    # Naming tidies labels, but the author's own stay as typed unless they are empty or taken.
    typed = {frozenset(members): label for label, members in graph.supernodes}
    taken, restored = {group.label for group in skeleton.groups}, []
    for label, members in skeleton.groups:
        own = typed.get(frozenset(members), "")
        restored.append(Supernode(own if own.strip() and own not in taken else label, members))
        taken.add(own)
    return replace(skeleton, groups=tuple(restored))
