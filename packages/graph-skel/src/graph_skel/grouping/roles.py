"""Grouping the heads and neurons of a trace with a baseline by what each was found to do."""

import itertools
import math
from collections import defaultdict
from dataclasses import dataclass

from graph_skel.columns import Floats, Indices
from graph_skel.graph import AttributionGraph
from graph_skel.grouping.method import Group, groups_from_clusters
from graph_skel.labels.traced import (
    gap_shares,
    head_action,
    is_major,
    main_action,
    place_of,
    role_name,
)

#: Unless a number of groups is asked for, there are at most this many, and one with less than the
#: second number's share of the gap joins another.
MAX_GROUPS, SLIGHT_SHARE = 10, 0.03


@dataclass(frozen=True)
class RoleGrouping:
    """Heads by their action if that matters enough, and all others by place, kind and role."""

    n_groups_hint: int | None = None
    """How many groups to make, by joining the weakest or by dividing the largest."""

    def __call__(self, graph: AttributionGraph, nodes: Indices, scores: Floats, /) -> list[Group]:
        features = nodes[graph.is_feature[nodes]].tolist()
        by_action, by_role = defaultdict(list), defaultdict(list)
        for node in features:
            by_action[place_of(graph, node), head_action(graph, node)].append(node)
        for (place, action), members in by_action.items():
            is_own_group = action is not None and is_major(graph, members)
            for node in members:
                by_role[place, action if is_own_group else role_name(graph, node)].append(node)
        groups = list(by_role.values())
        while not self.n_groups_hint and _join_two(graph, groups, SLIGHT_SHARE):
            pass
        while len(groups) > (self.n_groups_hint or MAX_GROUPS) and _join_two(graph, groups):
            pass
        while len(groups) < min(self.n_groups_hint or 0, len(features)):
            _divide_one(graph, groups)
        return groups_from_clusters(nodes, groups)


def _join_two(graph: AttributionGraph, groups: list[list[int]], below: float = math.inf) -> bool:
    """Join the two groups of one sign that lose least by it. False if there are no such two.

    One of them must have less than the share ``below`` of the gap. A `SLIGHT_SHARE` has no sign.
    """
    shares = [gap_shares(graph, members).sum() for members in groups]
    sizes = [abs(gap_shares(graph, members)).sum() for members in groups]
    is_named = [main_action(graph, members) is not None for members in groups]

    def cost(pair: tuple[int, int]) -> tuple[int, bool, bool, bool, bool, float]:
        one, other = pair
        both = groups[one] + groups[other]
        return (
            is_named[one] + is_named[other],  # a main step is the last to be given up
            shares[one] * shares[other] < 0,
            is_major(graph, groups[one]) and is_major(graph, groups[other]),
            len({place_of(graph, node) for node in both}) > 1,
            len(set(graph.is_head[both])) > 1,
            abs(shares[one] + shares[other]),
        )

    alike = [
        (one, other)
        for one, other in itertools.combinations(range(len(groups)), 2)
        if (least := min(sizes[one], sizes[other])) < below
        and (shares[one] * shares[other] >= 0 or least < SLIGHT_SHARE)
    ]
    if not alike:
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
