"""Selections that follow an order which is given: by score, by the tracer or by a person."""

from collections.abc import Iterable, Iterator

import numpy as np

from graph_skel.columns import MAX_PINS, Indices
from graph_skel.errors import OptionError
from graph_skel.graph import AttributionGraph
from graph_skel.scoring.impact import Scores
from graph_skel.selection.flow import READABLE_SIZES, balanced_flow
from graph_skel.selection.focus import Focus, with_endpoints
from graph_skel.selection.method import Choice


def top_impact(focus: Focus, scores: Scores, sizes: Iterable[int | None]) -> Iterator[Choice]:
    """The sinks, the best embedding, then by score the nodes that are important enough."""
    graph, scorer, ranked = focus.graph, scores.scorer, scores.ranking
    eligible = ~focus.excluded & ((focus.node_flows > 0) | (not focus.tokens.any()))
    candidates, importance = ranked[eligible[ranked]], scores.parts["importance"]
    important = (importance >= scorer.min_importance_for_selection) & ~graph.is_error
    first = [
        *scores.sinks.nodes[~focus.excluded[scores.sinks.nodes]],
        *candidates[graph.is_embedding[candidates]][:1],
        *np.flatnonzero(focus.included),
    ]
    queue = [*first, *candidates[important[candidates]]]
    others = candidates[(graph.is_feature & (importance > 0))[candidates]]
    for size in sizes:
        if size is None:
            kept = np.array(list(dict.fromkeys(queue)))[: max(scorer.max_nodes, len(first))]
        else:
            kept = _within(graph, np.array(list(dict.fromkeys([*queue, *others]))), size)
        yield Choice(ranked[np.isin(ranked, kept[:MAX_PINS])])


def tracers_choice(focus: Focus, scores: Scores, sizes: Iterable[int | None]) -> Iterator[Choice]:
    """For a trace with a baseline: its best-ranked nodes, the tokens that differ, and the logit.

    By default, and at the size that was traced, these are the nodes that the tracer chose and
    tested together. Any other size adds its runners-up, or leaves out the last of its choice.
    """
    graph = focus.graph
    if not ((trace := graph.trace) and trace.baseline):
        raise OptionError(f"{graph.name} was not traced with a baseline")
    ends = np.flatnonzero(
        graph.is_logit | (graph.is_embedding & (graph.magnitudes.sum(axis=0) > 0))
    )
    ranked = sorted(np.flatnonzero(graph.is_feature), key=lambda node: trace.nodes[node].rank or 0)
    for size in sizes:
        kept = ranked[: trace.baseline.size if size is None else size][: MAX_PINS - 1]
        # The logit is the last of the ends, and a long prompt may have more of them than fit.
        yield _adjusted(focus, np.array([*kept, *ends[len(kept) - MAX_PINS :]], np.intp), size)


def needed_neurons(focus: Focus, scores: Scores, sizes: Iterable[int | None]) -> Iterator[Choice]:
    """For a trace without a baseline: the neurons that the tracer found the real model to need.

    Past those, it adds the others by their effect. An earlier trace has no such ranks, and they
    say nothing of the routes from one token; then this is `balanced_flow`.
    """
    graph = focus.graph
    measured = graph.trace.nodes if graph.trace else ()
    ranks = {node: each.rank for node, each in enumerate(measured) if each.rank is not None}
    if not ranks or focus.tokens.any():
        yield from balanced_flow(focus, scores, sizes)
        return
    features = np.flatnonzero(graph.is_feature & ~focus.excluded).tolist()
    features.sort(
        key=lambda n: (~focus.included[n], ranks.get(n, len(graph)), -abs(graph.effects[n]))
    )
    for size in sizes:
        count = max(READABLE_SIZES[-1], focus.included.sum()) if size is None else size
        count = min(count, MAX_PINS)
        while (
            kept := with_endpoints(focus, np.array(features[:count], np.intp), scores)
        ).sum() > MAX_PINS:
            count -= 1
        yield Choice(scores.ranking[kept[scores.ranking]])


def pinned_nodes(focus: Focus, scores: Scores, sizes: Iterable[int | None]) -> Iterator[Choice]:
    """What the graph's file pins."""
    pins = focus.graph.required_pins(MAX_PINS)
    return (_adjusted(focus, pins, size) for size in sizes)


def _adjusted(focus: Focus, given: Indices, size: int | None) -> Choice:
    """``given``, with the changes that the user asks for."""
    nodes = np.r_[np.flatnonzero(focus.included), given[~(focus.unwanted | focus.included)[given]]]
    return Choice(nodes if size is None else _within(focus.graph, nodes, size))


def _within(graph: AttributionGraph, nodes: Indices, size: int) -> Indices:
    """``nodes`` without the features past the first ``size``."""
    is_feature = graph.is_feature[nodes]
    return nodes[~is_feature | (is_feature.cumsum() <= size)]
