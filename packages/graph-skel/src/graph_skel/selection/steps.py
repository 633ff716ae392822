"""Selection by whole steps: group the features first, then keep the groups that matter most.

Flow alone favours single features that fire on any prompt. A step of the mechanism is several
features that do the same thing, and each of them may carry little.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage

from graph_skel.columns import Floats, Indices, Mask
from graph_skel.graph import AttributionGraph
from graph_skel.grouping.methods.circuit import MIN_CONTEXT, CircuitGrouping
from graph_skel.grouping.pairs import opposed
from graph_skel.grouping.partition import FAR, row_correlation
from graph_skel.scoring.impact import Scores
from graph_skel.scoring.roles import (
    answer_effects,
    fires_anywhere,
    on_start_token,
    token_origins,
    top_logit_links,
)
from graph_skel.selection.focus import Focus, with_endpoints
from graph_skel.selection.method import Choice
from graph_skel.similarity.lexical import is_filler

PairProbabilities: TypeAlias = Callable[[AttributionGraph, Indices], Floats]

# A diagram with more groups of features is hard to read.
MAX_GROUPS = 14
# A member is dropped if it pulls against its step by this share of the top logit's input, or if its
# link to that logit does so by this weight.
MAX_OPPOSING_SHARE, MAX_OPPOSING_WEIGHT = 0.003, 0.01
# A step that supplies this share of the top logit's input is kept, whatever its worth.
DECISIVE = 0.15
# A graph with no more candidates than this needs no pruning.
FEW = 12


# A feature weighs this times its flow, and up to 1 + this if all its paths raise the top logit.
NEUTRAL = 0.5
# Features on the first token are strong in every prompt, since attention rests there.
FIRST_TOKEN_DISCOUNT = 0.1
# The route from the first token, or from a filler, counts this much beside a content word's.
FILLER_ROUTE = 0.2
# Added to each token's share of the flow, so that a token with next to none is not blown up.
MIN_TOKEN_FLOW = 0.02
# A feature is on the route from a token that supplies this share of its excitation.
MIN_FED = 0.15


@dataclass(frozen=True)
class StepRules:
    """The tuned constants. ``tools/measure_story.py`` chooses them on the reference graphs."""

    candidates: int = 90
    """How many features are clustered."""
    min_correlation: float = 0.05
    """Between any two members of a step."""
    min_last_correlation: float = 0.4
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


@dataclass(frozen=True)
class Steps:
    """Keeps the main steps, which are also the skeleton's groups."""

    circuit: CircuitGrouping = field(default_factory=CircuitGrouping)
    """Says which features belong together. Its ``n_groups_hint`` is how many steps to keep."""

    def __call__(
        self, focus: Focus, scores: Scores, sizes: Iterable[int | None], /
    ) -> Iterator[Choice]:
        found = find_steps(focus.graph, focus, self.circuit.probabilities)
        for size in sizes:
            steps = choose_steps(found, size, count=self.circuit.n_groups_hint)
            features = np.array([node for step in steps for node in step], np.intp)
            yield Choice(np.flatnonzero(with_endpoints(focus, features, scores)), steps)


def find_steps(
    graph: AttributionGraph,
    focus: Focus,
    probabilities: PairProbabilities,
    rules: StepRules = RULES,
) -> list[RankedStep]:
    """Cluster the weightiest features into steps, and return them all, the worthiest first.

    Args:
        graph: The whole graph.
        focus: The paths that count, and the features that must be kept.
        probabilities: Gives the chance that each pair of features shares a supernode.
        rules: The constants.
    """
    weights = feature_weights(graph, focus, keep_all=graph.is_feature.sum() <= FEW)
    balanced = weights * route_factors(graph, focus)
    ranked = np.lexsort((-balanced, ~focus.included))
    ranked = ranked[(graph.is_feature & ((balanced > 0) | focus.included))[ranked]]
    features = np.sort(ranked[: max(rules.candidates, focus.included.sum())])
    if not len(features):
        return []
    together = probabilities(graph, features)
    np.fill_diagonal(together, 0)
    steps = []
    for rows in _clusters(graph, features, together, rules):
        members, typical = features[rows], together[np.ix_(rows, rows)].sum(axis=1)
        members = members[np.lexsort((-weights[members] * typical, ~focus.included[members]))]
        steps.append(_step(graph, focus, members, balanced, rules))
    return sorted(steps, key=lambda step: -step.worth)


def choose_steps(
    steps: list[RankedStep], size: int | None, rules: StepRules = RULES, count: int | None = None
) -> list[Indices]:
    """The members to keep of `find_steps`: at most ``size`` features, of the ``count`` best."""
    if count is None:
        kept = _main_steps(steps, rules)
    else:
        steps = kept = _best(steps, count)
    whole = [step.members[: max(rules.max_members, step.included)] for step in kept]
    return whole if size in (None, sum(map(len, whole))) else _fitted(steps, size or 0)


def _main_steps(steps: list[RankedStep], rules: StepRules) -> list[RankedStep]:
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
    return _best(kept, MAX_GROUPS)


def _best(steps: list[RankedStep], count: int) -> list[RankedStep]:
    """All steps with a member that the user asked for, and the first others up to ``count``."""
    asked = [step for step in steps if step.included]
    return asked + [step for step in steps if not step.included][: max(count - len(asked), 0)]


def _clusters(
    graph: AttributionGraph, features: Indices, probabilities: Floats, rules: StepRules
) -> list[Indices]:
    """Complete-link clusters by `row_correlation`, as rows of ``features``."""
    if len(features) == 1:
        return [np.array([0])]
    apart = opposed(graph, features)
    if len(features) < MIN_CONTEXT:
        # Among so few, each is a near neighbour of every other, so their tokens must decide.
        apart |= graph.positions[features, None] != graph.positions[features]
    distances = np.where(apart, FAR, 1 - row_correlation(probabilities * ~apart)).clip(min=0)
    tree = linkage(distances[np.triu_indices(len(features), 1)], method="complete")
    coarse = fcluster(tree, 1 - rules.min_correlation, criterion="distance")
    fine = fcluster(tree, 1 - rules.min_last_correlation, criterion="distance")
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
    for effect, limit in (
        (total, MAX_OPPOSING_SHARE),
        (direct, MAX_OPPOSING_SHARE),
        (links, MAX_OPPOSING_WEIGHT),
    ):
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


def feature_weights(graph: AttributionGraph, focus: Focus, *, keep_all: bool = False) -> Floats:
    """The flow through each feature, weighted by its support for the answer, ``(nodes,)``.

    Unless ``keep_all`` is set or nothing else has flow, it is 0 for a feature that fires anywhere,
    or that sits on a filler (a function word or a punctuation mark) before the last token.
    """
    _, total, influence = graph.derived(answer_effects)
    support = np.divide(total, influence, out=np.zeros(len(graph)), where=influence > 0)
    weights: Floats = focus.node_flows * graph.is_feature * (NEUTRAL + support.clip(min=0))
    is_exempt = (graph.positions == graph.positions[graph.top_logit]) | focus.tokens
    factors = np.select(
        [graph.derived(fires_anywhere), is_exempt, _on_filler(graph), _on_first_token(graph)],
        [0, 1, 0, FIRST_TOKEN_DISCOUNT],
        default=1,
    )
    return weights if keep_all or not weights @ factors else weights * factors


def route_factors(graph: AttributionGraph, focus: Focus) -> Floats:
    """What to multiply each weight by so that every content word's route counts alike.

    In "the opposite of small is", "small" starts 71% of the flow and "opposite" 4%, yet both are
    needed. So a feature counts for more if its input comes from a token that starts little flow.
    If the user named tokens, only the features that those excite count.
    """
    embeddings, shares = graph.derived(token_origins)
    if focus.tokens.any():
        fed: Floats = shares[:, :-1] @ focus.tokens[embeddings] * graph.is_feature
        return fed * (fed >= MIN_FED) if fed.max() >= MIN_FED else np.ones(len(graph))
    is_minor = (_on_filler(graph) | _on_first_token(graph))[embeddings]
    worth = np.where(is_minor, FILLER_ROUTE, 1) / (focus.node_flows[embeddings] + MIN_TOKEN_FLOW)
    worth /= worth[~is_minor].mean() if not is_minor.all() else 1
    # The last term keeps a feature that no token excites from vanishing.
    factors: Floats = shares @ np.r_[worth, 1] + 1e-3
    return factors


def _on_filler(graph: AttributionGraph) -> Mask:
    answer = graph.outputs[graph.top_logit].strip()
    fillers = [p for p, t in enumerate(graph.tokens) if is_filler(t) and t.strip() != answer]
    return np.isin(graph.positions, fillers)


def _on_first_token(graph: AttributionGraph) -> Mask:
    """The start-of-text token, if there is one, and the first token of the text."""
    return graph.positions <= int(on_start_token(graph).any())
