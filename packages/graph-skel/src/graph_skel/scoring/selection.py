"""Pruning: which nodes a skeleton keeps."""

from typing import Literal, NamedTuple, TypeAlias, get_args

import numpy as np

from graph_skel.errors import OptionError
from graph_skel.graph import MAX_PINS, AttributionGraph, Indices, Mask
from graph_skel.scoring.impact import Scores, TopImpactScorer
from graph_skel.scoring.most_flow import balanced_flow, balanced_removals, flow_removals, most_flow
from graph_skel.scoring.paths import NEGLIGIBLE, Flow

Selection: TypeAlias = Literal["flow", "balanced", "top_impact"]

# With no size given: as few features as keep this share of the flow that needs any, within
# these bounds.
ENOUGH_FLOW = 0.8
READABLE_SIZES = 12, 30
# A long prompt has a link from every token. Show those that start this share of the kept flow.
MIN_EMBEDDING_FLOW = 0.02
MAX_EMBEDDINGS = 12


class Pruned(NamedTuple):
    """The kept nodes, best first, and the scores of all nodes."""

    nodes: Indices
    scores: Scores


def prune_graph(
    graph: AttributionGraph,
    scorer: TopImpactScorer | None = None,
    *,
    selection: Selection = "top_impact",
    size: int | None = None,
) -> Pruned:
    """Score the graph, and keep at most ``size`` features with their embeddings and logits."""
    scorer = scorer or TopImpactScorer()
    scores = scorer.score(graph)
    return Pruned(select_nodes(graph, scorer, scores, selection, size), scores)


def select_nodes(
    graph: AttributionGraph,
    scorer: TopImpactScorer,
    scores: Scores,
    selection: Selection,
    size: int | None,
) -> Indices:
    """`prune_graph` for a graph that is already scored. Never more than `MAX_PINS` nodes."""
    if selection not in get_args(Selection):
        raise OptionError(f'selection is "{selection}"; expected one of {get_args(Selection)}')
    if size is not None and size < 0:
        raise OptionError(f"size is {size}; expected 0 or more")
    ranked = np.argsort(-scores.total, kind="stable")
    if selection == "top_impact":
        return _top_impact(graph, scorer, scores, ranked, size)
    choose = most_flow if selection == "flow" else balanced_flow
    if size is None:
        flows = graph.derived(flow_removals if selection == "flow" else balanced_removals).flows
        direct, total = flows[0], graph.derived(Flow).total
        enough = np.searchsorted(flows, direct + ENOUGH_FLOW * (total - direct))
        size = int(np.clip(enough, *READABLE_SIZES))
    size = min(size, MAX_PINS)
    while (kept := _with_endpoints(graph, choose(graph, size), scores)).sum() > MAX_PINS:
        size -= (int(kept.sum()) - MAX_PINS + 1) // 2
    return ranked[kept[ranked]]


def _top_impact(
    graph: AttributionGraph,
    scorer: TopImpactScorer,
    scores: Scores,
    ranked: Indices,
    size: int | None,
) -> Indices:
    """The sinks, the best embedding, then by score the nodes that are important enough."""
    importance = scores.parts["importance"]
    important = (importance >= scorer.min_importance_for_selection) & ~graph.is_error
    first = [*scores.sinks.nodes, *ranked[graph.is_embedding[ranked]][:1]]
    queue = np.array(list(dict.fromkeys([*first, *ranked[important[ranked]]])))
    if size is None:
        kept = queue[: max(scorer.max_nodes, len(first))]
    else:
        reserve = ranked[(graph.is_feature & ~important & (importance > 0))[ranked]]
        queue = np.concatenate([queue, reserve])
        is_feature = graph.is_feature[queue]
        kept = queue[~is_feature | (np.cumsum(is_feature) <= size)]
    return ranked[np.isin(ranked, kept[:MAX_PINS])]


def _with_endpoints(graph: AttributionGraph, features: Mask, scores: Scores) -> Mask:
    """``features``, their main logits and embeddings, and any more that connect the rest."""
    flow = graph.derived(Flow)
    paths, passable = flow.paths, features | ~graph.is_feature
    reached = paths.forward(flow.starts, passable) > NEGLIGIBLE
    kept = features.copy()
    kept[scores.sinks.nodes] = reached[scores.sinks.nodes]
    kept[graph.top_logit] = True
    while (stranded := features & (paths.backward(flow.ends * kept, passable) == 0)).any():
        kept[np.argmax(paths.forward(stranded, passable) * flow.ends)] = True

    started = paths.backward(flow.ends * kept, passable) * graph.is_embedding
    main = np.argsort(-started, kind="stable")[:MAX_EMBEDDINGS]
    share = min(MIN_EMBEDDING_FLOW * started.sum(), started.max())
    kept[main[(started[main] >= share) & (started[main] > 0)]] = True
    while (stranded := kept & reached & (paths.forward(flow.starts & kept, passable) == 0)).any():
        kept[np.argmax(paths.backward(stranded.astype(float), passable) * flow.starts)] = True
    return kept
