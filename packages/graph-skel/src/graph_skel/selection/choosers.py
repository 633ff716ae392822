"""Choosing nodes at any size, with the work that all sizes share done once."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from graph_skel.graph import AttributionGraph, Indices
from graph_skel.grouping import heads
from graph_skel.grouping.method import Group, GroupingMethod, groups_from_clusters
from graph_skel.grouping.methods.circuit import CircuitGrouping
from graph_skel.scoring.impact import Scores
from graph_skel.selection.endpoints import with_endpoints
from graph_skel.selection.focus import Focus
from graph_skel.selection.steps import choose_steps, find_steps


class Choice(NamedTuple):
    """The nodes to keep, and their groups if those need no grouping method."""

    nodes: Indices
    groups: list[Group] | None


Chooser: TypeAlias = Callable[[int | None], Choice]
"""From the most features to keep, or None for the default, to a choice."""


def whole_steps(
    graph: AttributionGraph, focus: Focus, method: GroupingMethod, scores: Scores
) -> Chooser:
    """Keeps the main steps. They are also the groups, unless ``method`` is not the default."""
    circuit = method if isinstance(method, CircuitGrouping) else CircuitGrouping()
    steps = find_steps(graph, focus, circuit.chances)

    def choose(size: int | None) -> Choice:
        chosen = choose_steps(steps, size)
        features = np.array([node for step in chosen for node in step], np.intp)
        nodes = np.flatnonzero(with_endpoints(focus, features, scores))
        return Choice(nodes, groups_from_clusters(nodes, chosen) if _is_default(method) else None)

    return choose


def given_nodes(
    graph: AttributionGraph,
    focus: Focus,
    method: GroupingMethod,
    nodes_at: Callable[[int | None], Indices],
) -> Chooser:
    """Keeps the nodes that a person or the tracer chose, with the changes that ``focus`` asks."""

    def choose(size: int | None) -> Choice:
        given = nodes_at(size)
        is_off_route = graph.is_feature & (focus.node_flows == 0) & focus.tokens.any()
        given = given[~(focus.excluded | focus.included | is_off_route)[given]]
        nodes = np.r_[np.flatnonzero(focus.included), given]
        if size is not None:
            nodes = nodes[~graph.is_feature[nodes] | (graph.is_feature[nodes].cumsum() <= size)]
        by_role = _is_default(method) and heads.applies(graph)
        return Choice(nodes, heads.group(graph, nodes) if by_role else None)

    return choose


def _is_default(method: GroupingMethod) -> bool:
    return isinstance(method, CircuitGrouping) and method.n_groups_hint is None
