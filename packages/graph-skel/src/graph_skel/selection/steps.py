"""Selection by whole steps: group the features first, then keep the groups that matter most.

Flow alone favours single features that fire on any prompt. A step of the mechanism is several
features that do the same thing, and each of them may carry little.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage

from graph_skel.graph import AttributionGraph, Floats, Indices
from graph_skel.grouping.methods.circuit import MIN_COMPANY
from graph_skel.grouping.partition import FAR, kinship
from graph_skel.grouping.stances import opposed
from graph_skel.scoring.roles import answer_effects, top_logit_links
from graph_skel.selection.focus import Focus
from graph_skel.selection.relevance import feature_weights, route_factors

PairChances: TypeAlias = Callable[[AttributionGraph, Indices], Floats]

# A diagram with more groups of features is hard to read.
MAX_GROUPS = 14
# A member is dropped if it pulls against its step by this share of the top logit's input, or if its
# link to that logit does so by this weight.
DISSENT, DISSENT_IN_LOGITS = 0.003, 0.01
# A step that supplies this share of the top logit's input is kept, whatever its worth.
DECISIVE = 0.15
# A graph with no more candidates than this needs no pruning.
FEW = 12


@dataclass(frozen=True)
class StepRules:
    """The tuned constants. ``tools/measure_story.py`` chooses them on the reference graphs."""

    candidates: int = 90
    """How many features are clustered."""
    min_kinship: float = 0.05
    """Between any two members of a step."""
    min_last_kinship: float = 0.4
    """The same on the last token, where several steps follow one another."""
    max_members: int = 8
    power: float = 0.3
    """A step's worth is the sum of its members' weights to this power, so numbers count."""
    max_steps: int = 9
    min_worth: float = 0.35
    """A step is left out if it is worth less than this share of the mean of the best three."""


RULES = StepRules()


class RankedStep(NamedTuple):
    """Features that do the same thing, and how much they matter together."""

    members: Indices
    """Those that the user asked for, then the others, most typical and weighty first."""
    worth: float
    included: int
    """How many of the members the user asked for."""
    is_decisive: bool
    """Whether it supplies `DECISIVE` of the top logit's input."""


def find_steps(
    graph: AttributionGraph, focus: Focus, chances: PairChances, rules: StepRules = RULES
) -> list[RankedStep]:
    """Cluster the weightiest features into steps, and return them all, the worthiest first.

    Args:
        graph: The whole graph.
        focus: The paths that count, and the features that must be kept.
        chances: Gives the chance that each pair of features shares a supernode.
        rules: The constants.
    """
    weights = feature_weights(graph, focus, keep_all=graph.is_feature.sum() <= FEW)
    balanced = weights * route_factors(graph, focus)
    ranked = np.lexsort((-balanced, ~focus.included))
    ranked = ranked[(graph.is_feature & ((balanced > 0) | focus.included))[ranked]]
    features = np.sort(ranked[: max(rules.candidates, focus.included.sum())])
    if not len(features):
        return []
    together = chances(graph, features)
    np.fill_diagonal(together, 0)
    steps = []
    for rows in _clusters(graph, features, together, rules):
        members, typical = features[rows], together[np.ix_(rows, rows)].sum(axis=1)
        members = members[np.lexsort((-weights[members] * typical, ~focus.included[members]))]
        steps.append(_step(graph, focus, members, balanced, rules))
    return sorted(steps, key=lambda step: -step.worth)


def choose_steps(
    steps: list[RankedStep], size: int | None, rules: StepRules = RULES
) -> list[Indices]:
    """The members to keep of each step, given `find_steps` and the most features to keep."""
    if size is not None:
        return _fitted(steps, size)
    least = rules.min_worth * np.mean([step.worth for step in steps[:3]] or 0)
    is_small = sum(len(step.members) for step in steps) <= FEW
    kept = [
        step
        for place, step in enumerate(steps)
        if is_small
        or step.included
        or step.is_decisive
        or (place < rules.max_steps and step.worth >= least and len(step.members) > 1)
    ]
    kept.sort(key=lambda step: not step.included)
    count = max(MAX_GROUPS, sum(step.included > 0 for step in steps))
    return [step.members[: max(rules.max_members, step.included)] for step in kept[:count]]


def _clusters(
    graph: AttributionGraph, features: Indices, chances: Floats, rules: StepRules
) -> list[Indices]:
    """Complete-link clusters by `kinship`, as rows of ``features``."""
    if len(features) == 1:
        return [np.array([0])]
    apart = opposed(graph, features)
    if len(features) < MIN_COMPANY:
        # Among so few, each is a near neighbour of every other, so their tokens must decide.
        apart |= graph.positions[features, None] != graph.positions[features]
    distances = np.where(apart, FAR, 1 - kinship(chances * ~apart)).clip(min=0)
    tree = linkage(distances[np.triu_indices(len(features), 1)], method="complete")
    coarse = fcluster(tree, 1 - rules.min_kinship, criterion="distance")
    fine = fcluster(tree, 1 - rules.min_last_kinship, criterion="distance")
    on_last = graph.positions[features] == graph.positions[graph.top_logit]
    mostly_last = np.bincount(coarse, on_last) > np.bincount(coarse) / 2
    cluster_of = np.where(mostly_last[coarse], -fine, coarse)
    return [np.flatnonzero(cluster_of == cluster) for cluster in np.unique(cluster_of)]


def _step(
    graph: AttributionGraph, focus: Focus, members: Indices, weights: Floats, rules: StepRules
) -> RankedStep:
    """A cluster without the members that pull against the rest, and its worth."""
    direct, total, _ = graph.derived(answer_effects)
    links = graph.derived(top_logit_links)
    for effect, limit in (total, DISSENT), (direct, DISSENT), (links, DISSENT_IN_LOGITS):
        side = np.sign(effect[members].sum()) or 1
        members = members[(side * effect[members] >= -limit) | focus.included[members]]
    shown = members[: rules.max_members]
    worth = float(np.sum(weights[shown] ** rules.power))
    is_decisive = bool(abs(direct[shown].sum()) >= DECISIVE)
    return RankedStep(members, worth, int(focus.included[members].sum()), is_decisive)


def _fitted(steps: list[RankedStep], size: int) -> list[Indices]:
    """``size`` features, shared out among the steps in proportion to their worth."""
    # A step's first two members have the same claim, so that few steps are cut to one.
    claims = [
        (rank >= step.included, place >= MAX_GROUPS, -step.worth / max(rank + 1, 2), place)
        for place, step in enumerate(steps)
        for rank in range(len(step.members))
    ]
    counts = Counter(place for *_, place in sorted(claims)[:size])
    return [steps[place].members[:count] for place, count in counts.items()]
