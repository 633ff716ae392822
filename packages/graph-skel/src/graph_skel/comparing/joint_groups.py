"""Grouping the features of several graphs at once."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from graph_skel.columns import Floats, Mask
from graph_skel.comparing.matching import Matches
from graph_skel.graph import AttributionGraph
from graph_skel.grouping.pairs import opposed, pair_probabilities
from graph_skel.grouping.partition import best_partition
from graph_skel.skeleton import Skeleton

# Where a skeleton pins both of two features, its own grouping has this share of the say.
SKELETON_WEIGHT = 0.75
# Features that not all graphs have stay apart if their sets of graphs overlap less (Jaccard).
MIN_OVERLAP = 0.5
# A fragment joins a group of all graphs if its features belong with that group's this surely.
MIN_JOINING_PROBABILITY = 0.5


@dataclass(frozen=True)
class JointGroup:
    """Features that make one step, in all the graphs that have them."""

    label: str
    features: Matches
    """For each feature, its nodes in each graph that has it, by that graph's number."""
    extras: Matches = field(default_factory=dict)
    """Further features of a step of all graphs, which only some of them have."""

    @property
    def graphs(self) -> tuple[int, ...]:
        """The numbers of the graphs that have any of the features."""
        return tuple(sorted({number for places in self.features.values() for number in places}))

    @property
    def reach(self) -> int:
        """The number of graphs that have the least widespread of `features`."""
        return min(map(len, self.features.values()))

    def members(self, graph: int) -> tuple[int, ...]:
        """The nodes in the graph with this number, extras included; none if it lacks the step."""
        matched = (self.features | self.extras).values()
        return tuple(node for places in matched for node in places.get(graph, ()))

    def layers(self, graphs: Sequence[AttributionGraph]) -> list[int]:
        """The layer of each member, in all ``graphs``."""
        return [int(graphs[n].layers[node]) for n in self.graphs for node in self.members(n)]


def graph_letter(number: int) -> str:
    """The short name of a graph in a comparison.

    >>> graph_letter(1), graph_letter(27)
    ('B', 'B2')
    """
    rounds, letter = divmod(number, 26)
    return chr(ord("A") + letter) + (str(rounds + 1) if rounds else "")


def group_jointly(skeletons: Sequence[Skeleton], matches: Matches) -> list[JointGroup]:
    """Unnamed groups of the matched features, the most widely shared first, then by layer.

    Features of all graphs are grouped only with each other, and so are those of one graph.
    """
    if len(matches) < 2:
        return [JointGroup("", matches)] if matches else []
    has = np.array([[n in places for n in range(len(skeletons))] for places in matches.values()])
    probabilities, opposite = _pairs(skeletons, matches, has)
    counts, overlap = has.sum(axis=1), jaccard(has)
    is_strict = (counts == 1) | (counts == len(skeletons))
    apart = opposite | np.where(is_strict[:, None] | is_strict, overlap < 1, overlap < MIN_OVERLAP)
    numbers = best_partition(np.where(apart, 0, probabilities), apart=apart)
    clusters = [np.flatnonzero(numbers == number) for number in np.unique(numbers)]

    # Pruning drops a feature here and there, which would leave a shared step in several pieces.
    cores = [rows for rows in clusters if has[rows].all()]
    extras, alone = defaultdict[int, list[int]](list), []
    for rows in (rows for rows in clusters if not has[rows].all()):
        fits = [
            0
            if opposite[rows][:, [*core, *extras[at]]].any()
            else probabilities[rows][:, core].mean()
            for at, core in enumerate(cores)
        ]
        is_fragment = len(rows) == 1 or counts[rows].min() > 1
        if is_fragment and max(fits, default=0) >= MIN_JOINING_PROBABILITY:
            extras[int(np.argmax(fits))] += rows.tolist()
        else:
            alone.append(rows)

    items, graphs = list(matches.items()), [skeleton.graph for skeleton in skeletons]
    groups = [
        JointGroup("", dict(items[row] for row in rows), dict(items[row] for row in extras[at]))
        for at, rows in enumerate(cores + alone)
    ]
    return sorted(groups, key=lambda g: (-g.reach, g.graphs, np.mean(g.layers(graphs))))


def jaccard(sets: Mask) -> Floats:
    """Intersection over union of each two rows of ``sets``: ``(n, m) -> (n, n)``."""
    both = sets.astype(float) @ sets.T
    overlap: Floats = both / np.maximum(both.diagonal()[:, None] + both.diagonal() - both, 1)
    return overlap


def _pairs(skeletons: Sequence[Skeleton], matches: Matches, has: Mask) -> tuple[Floats, Mask]:
    """For each two features: how likely they belong together, and whether they are opposed."""
    places = list(matches.values())
    votes, opposite = np.zeros((len(places),) * 2), np.zeros((len(places),) * 2, bool)
    for number, skeleton in enumerate(skeletons):
        if not len(rows := np.flatnonzero(has[:, number])):
            continue
        nodes = np.array([places[row][number][0] for row in rows], np.intp)
        probabilities = pair_probabilities(skeleton.graph, nodes)
        group_of = {n: at for at, (_, members) in enumerate(skeleton.groups) for n in members}
        given = np.array([group_of.get(node, -1) for node in nodes.tolist()])
        trust = SKELETON_WEIGHT * np.outer(given >= 0, given >= 0)
        votes[np.ix_(rows, rows)] += (1 - trust) * probabilities + trust * (given[:, None] == given)
        opposite[np.ix_(rows, rows)] |= opposed(skeleton.graph, nodes)
    return votes / np.maximum(has.astype(float) @ has.T, 1), opposite
