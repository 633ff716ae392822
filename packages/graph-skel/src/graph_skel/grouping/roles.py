"""Grouping the heads and neurons of a trace with a baseline by what each was found to do."""

import itertools
from collections import defaultdict
from dataclasses import dataclass

from graph_skel.columns import Floats, Indices
from graph_skel.graph import AttributionGraph
from graph_skel.grouping.method import Group, groups_from_clusters
from graph_skel.labels.traced import head_action, is_major, main_action, role_name


@dataclass(frozen=True)
class RoleGrouping:
    """Heads by their action if that matters enough, and all others by position, kind and role."""

    n_groups_hint: int | None = None
    """How many groups to make, by joining the weakest or by dividing the largest."""

    def __call__(self, graph: AttributionGraph, nodes: Indices, scores: Floats, /) -> list[Group]:
        features = nodes[graph.is_feature[nodes]].tolist()
        by_action, by_role = defaultdict(list), defaultdict(list)
        for node in features:
            by_action[graph.positions[node], head_action(graph, node)].append(node)
        for (position, action), members in by_action.items():
            is_own_group = action is not None and is_major(graph, members)
            for node in members:
                by_role[position, action if is_own_group else role_name(graph, node)].append(node)
        groups = list(by_role.values())
        while len(groups) > (self.n_groups_hint or len(groups)) and _join_two(graph, groups):
            pass
        while len(groups) < min(self.n_groups_hint or 0, len(features)):
            _divide_one(graph, groups)
        return groups_from_clusters(nodes, groups)


def _join_two(graph: AttributionGraph, groups: list[list[int]]) -> bool:
    """Join the two groups of one sign that lose least by it. False if there are no such two."""
    effects = [graph.effects[members].sum() for members in groups]
    is_named = [main_action(graph, members) is not None for members in groups]

    def cost(pair: tuple[int, int]) -> tuple[int, bool, bool, float]:
        both = groups[pair[0]] + groups[pair[1]]
        return (
            is_named[pair[0]] + is_named[pair[1]],  # a main step is the last to be given up
            len(set(graph.is_head[both])) > 1,
            len(set(graph.positions[both])) > 1,
            abs(effects[pair[0]] + effects[pair[1]]),
        )

    pairs = itertools.combinations(range(len(groups)), 2)
    if not (alike := [(one, other) for one, other in pairs if effects[one] * effects[other] >= 0]):
        return False
    first, second = min(alike, key=cost)
    groups[first] += groups.pop(second)
    return True


def _divide_one(graph: AttributionGraph, groups: list[list[int]]) -> None:
    """Divide the largest group into its earlier and its later layers, a main step last."""
    largest = max(groups, key=lambda g: (len(g) > 1, main_action(graph, g) is None, len(g)))
    largest.sort(key=graph.layers.item)
    groups.append(largest[len(largest) // 2 :])
    del largest[len(largest) // 2 :]
