"""From groups of nodes, chosen by a method or by a person, to a `Skeleton`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from graph_skel.errors import OptionError, check_type
from graph_skel.formats.reader import GraphLike, as_graph
from graph_skel.graph import AttributionGraph, Indices, Supernode
from graph_skel.grouping.method import Group
from graph_skel.labels.names import name_groups
from graph_skel.scoring.impact import Scores, TopImpactScorer
from graph_skel.skeleton import Skeleton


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
    groups += [Group((node,)) for node in file_pins(graph).tolist() if node not in grouped]
    skeleton = build_skeleton(graph, groups)
    # Naming tidies labels, but the author's own stay as typed unless they are empty or taken.
    typed = {frozenset(members): label for label, members in graph.supernodes}
    taken, restored = {group.label for group in skeleton.groups}, []
    for label, members in skeleton.groups:
        own = typed.get(frozenset(members), "")
        restored.append(Supernode(own if own.strip() and own not in taken else label, members))
        taken.add(own)
    return replace(skeleton, groups=tuple(restored))


def file_pins(graph: AttributionGraph, limit: int | None = None) -> Indices:
    """The nodes that the graph's file pins. Raises if there are none, or more than ``limit``."""
    if not graph.pins:
        raise OptionError(f"{graph.name} pins no nodes; `graph-skel run` chooses some by itself")
    if limit and len(graph.pins) > limit:
        raise OptionError(f"{graph.name} pins {len(graph.pins)} nodes; the limit is {limit}")
    return np.array(graph.pins, np.intp)
