"""Selection by whole steps: group the features first, then keep the groups that matter most.

Flow alone favours single features that fire on any prompt. A step of the mechanism is several
features that do the same thing, and each of them may carry little.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage

from graph_skel.graph import AttributionGraph, Floats, Indices
from graph_skel.grouping.partition import FAR, kinship
from graph_skel.grouping.stances import opposed
from graph_skel.scoring.roles import answer_effects, on_start_token
from graph_skel.selection.focus import Focus
from graph_skel.similarity.lexical import is_filler

PairChances: TypeAlias = Callable[[AttributionGraph, Indices], Floats]

# However many features are included by hand, a skeleton has no more groups than this.
MAX_GROUPS = 14
NEUTRAL_WEIGHT = 1.0
FIRST_WEIGHT = 0.2
FILLER_WEIGHT = 0.01
DISSENT = 0.003


class Step(NamedTuple):
    """Features that do the same thing, strongest first, and how much they matter together."""

    members: Indices
    worth: float
    included: int
    """How many of the members, counted from the first, the user asked for."""


@dataclass(frozen=True)
class StepRules:
    """The constants of this selection. `tools/measure_story.py` chooses and tests them."""

    candidates: int = 120
    """How many features are grouped."""
    min_kinship: float = 0.2
    """Between any two members of a step."""
    max_members: int = 8
    max_steps: int = 8
    min_worth: float = 0.3
    """A step is left out if it is worth under this share of the mean of the best three."""


RULES = StepRules()


def find_steps(
    graph: AttributionGraph, focus: Focus, chances: PairChances, rules: StepRules = RULES
) -> list[Step]:
    """Cluster the weightiest features into steps. Returns them all, the best first."""
    weights = _weights(graph, focus)
    ranked = np.lexsort((-weights, ~focus.included))
    features = ranked[(graph.is_feature & ((weights > 0) | focus.included))[ranked]]
    features = features[: max(rules.candidates, focus.included.sum())]
    steps = []
    for cluster in _clusters(graph, features, chances, rules.min_kinship):
        included = int(focus.included[cluster].sum())
        members = cluster[: max(rules.max_members, included)]
        steps.append(Step(members, float(np.sqrt(weights[members]).sum()), included))
    return sorted(steps, key=lambda step: (not step.included, -step.worth))


def choose_steps(steps: list[Step], size: int | None, rules: StepRules = RULES) -> list[Indices]:
    """The members of the steps to keep: the worthy ones, or as many as make ``size`` features."""
    if size is None:
        least = rules.min_worth * np.mean(sorted(step.worth for step in steps)[-3:] or 0)
        wanted = [step for step in steps if step.included]
        worthy = sorted(steps, key=lambda step: -step.worth)[: rules.max_steps]
        others = [step for step in worthy if step.worth >= least and not step.included]
        return [step.members for step in wanted + others[: max(MAX_GROUPS - len(wanted), 0)]]
    # A small skeleton keeps several steps with few members each, not one step whole.
    places = [
        (rank >= step.included, -step.worth / (rank + 1), number)
        for number, step in enumerate(steps)
        for rank in range(len(step.members))
    ]
    counts = np.bincount([number for *_, number in sorted(places)[:size]], minlength=len(steps))
    return [step.members[:count] for step, count in zip(steps, counts, strict=True) if count]


def _weights(graph: AttributionGraph, focus: Focus) -> Floats:
    _, total, influence = graph.derived(answer_effects)
    support = np.divide(total, influence, out=np.zeros(len(graph)), where=influence > 0)
    on_filler = np.isin(graph.positions, [p for p, t in enumerate(graph.tokens) if is_filler(t)])
    is_first = graph.positions <= on_start_token(graph).any()
    is_exempt = (graph.positions == graph.positions[graph.top_logit]) | focus.tokens
    discount = np.select([is_exempt, on_filler, is_first], [1, FILLER_WEIGHT, FIRST_WEIGHT], 1)
    weights: Floats = focus.node_flows * (NEUTRAL_WEIGHT + support.clip(min=0)) * discount
    return weights


def _clusters(
    graph: AttributionGraph, features: Indices, chances: PairChances, min_kinship: float
) -> list[Indices]:
    if len(features) < 2:
        return [features] if len(features) else []
    apart = opposed(graph, features, DISSENT)
    distances = np.where(apart, FAR, 1 - kinship(chances(graph, features)))
    tree = linkage(distances[np.triu_indices(len(features), 1)].clip(min=0), method="complete")
    cluster_of = fcluster(tree, 1 - min_kinship, criterion="distance")
    return [features[cluster_of == cluster] for cluster in np.unique(cluster_of)]
