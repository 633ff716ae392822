"""Pruning: which nodes a skeleton keeps."""

from typing import Literal, NamedTuple, TypeAlias, get_args

import numpy as np

from graph_skel.errors import OptionError
from graph_skel.formats.reader import GraphLike, as_graph
from graph_skel.graph import MAX_PINS, AttributionGraph, Indices, Mask
from graph_skel.grouping.chances import pair_chances
from graph_skel.grouping.method import check_count
from graph_skel.scoring.impact import Scores, TopImpactScorer
from graph_skel.selection.endpoints import with_endpoints
from graph_skel.selection.focus import Focus, focus_on
from graph_skel.selection.most_flow import (
    balanced_flow,
    balanced_removals,
    flow_removals,
    most_flow,
)
from graph_skel.selection.steps import choose_steps, find_steps

Selection: TypeAlias = Literal["steps", "flow", "balanced", "top_impact"]

# With no size given, flow and balanced keep the fewest features that hold this share of the flow
# that passes through any feature, within these bounds.
ENOUGH_FLOW = 0.8
READABLE_SIZES = 12, 30


class Pruned(NamedTuple):
    """The kept nodes, best first, and the scores of all nodes."""

    nodes: Indices
    scores: Scores


def prune_graph(
    graph: GraphLike,
    scorer: TopImpactScorer | None = None,
    *,
    selection: Selection = "top_impact",
    size: int | None = None,
) -> Pruned:
    """Score a graph, and choose the features to keep with their embeddings and logits.

    Args:
        graph: A graph, a skeleton, a path or parsed JSON.
        scorer: By default `TopImpactScorer` with its published weights.
        selection: As ``--selection``.
        size: The most features to keep. By default the selection chooses.

    Returns:
        The indices of the kept nodes, and the scores of all nodes.
    """
    graph, scorer = as_graph(graph), TopImpactScorer() if scorer is None else scorer
    check_selection(scorer, selection, size)
    scores = scorer.score(graph)
    return Pruned(select_nodes(graph, focus_on(graph), scorer, scores, selection, size), scores)


def check_selection(scorer: object, selection: object, size: object) -> None:
    """Raise `OptionError` if one of these is not what `prune_graph` takes."""
    if not isinstance(scorer, TopImpactScorer):
        raise OptionError(f"expected a TopImpactScorer, not {type(scorer).__name__}")
    if selection not in get_args(Selection):
        raise OptionError(f'selection is "{selection}"; expected one of {get_args(Selection)}')
    check_count("size", size, least=0)


def select_nodes(
    graph: AttributionGraph,
    focus: Focus,
    scorer: TopImpactScorer,
    scores: Scores,
    selection: Selection,
    size: int | None,
) -> Indices:
    """`prune_graph` for a graph that is already scored. Never more than `MAX_PINS` nodes."""
    ranked = np.argsort(-scores.total, kind="stable")
    if selection == "top_impact":
        return _top_impact(graph, focus, scorer, scores, ranked, size)
    if selection == "steps":
        steps = choose_steps(find_steps(graph, focus, pair_chances), size)
        kept = with_endpoints(focus, np.concatenate([[], *steps]).astype(np.intp), scores)
    else:
        kept = _by_flow(focus, scores, selection, size)
    return ranked[kept[ranked]]


def _by_flow(focus: Focus, scores: Scores, selection: Selection, size: int | None) -> Mask:
    choose = most_flow if selection == "flow" else balanced_flow
    included = focus.included & focus.graph.is_feature
    if size is None:
        flows = (flow_removals if selection == "flow" else balanced_removals)(focus.pool).flows
        enough = np.searchsorted(flows, flows[0] + ENOUGH_FLOW * (focus.flow.total - flows[0]))
        size = max(int(np.clip(enough, *READABLE_SIZES)), int(included.sum()))
    budget = min(size, MAX_PINS)
    while True:
        features = choose(focus, budget) | included
        kept = with_endpoints(focus, np.flatnonzero(features), scores)
        excess = max(int(features.sum()) - size, (int(kept.sum()) - MAX_PINS + 1) // 2)
        if excess <= 0 or budget == 0:
            return kept
        budget = max(budget - excess, 0)


def _top_impact(
    graph: AttributionGraph,
    focus: Focus,
    scorer: TopImpactScorer,
    scores: Scores,
    ranked: Indices,
    size: int | None,
) -> Indices:
    """The sinks, the best embedding, then by score the nodes that are important enough."""
    eligible = ~focus.excluded & ((focus.node_flows > 0) | (not focus.tokens.any()))
    candidates, importance = ranked[eligible[ranked]], scores.parts["importance"]
    important = (importance >= scorer.min_importance_for_selection) & ~graph.is_error
    first = [
        *scores.sinks.nodes[~focus.excluded[scores.sinks.nodes]],
        *candidates[graph.is_embedding[candidates]][:1],
        *np.flatnonzero(focus.included),
    ]
    queue = [*first, *candidates[important[candidates]]]
    if size is not None:
        queue += list(candidates[(graph.is_feature & (importance > 0))[candidates]])
    kept = np.array(list(dict.fromkeys(queue)))
    if size is None:
        kept = kept[: max(scorer.max_nodes, len(first))]
    else:
        is_feature = graph.is_feature[kept]
        kept = kept[~is_feature | (np.cumsum(is_feature) <= size)]
    return ranked[np.isin(ranked, kept[:MAX_PINS])]
