"""Interventions on a transcoder graph, as the list that circuit-tracer runs."""

import math
from collections.abc import Sequence

from graph_skel.causal.intervention import Intervention, aligned, as_interventions
from graph_skel.converting import SkeletonLike, as_skeleton
from graph_skel.errors import OptionError
from graph_skel.formats.numbering import feature_of
from graph_skel.graph import AttributionGraph
from graph_skel.skeleton import Skeleton

_Place = tuple[int, int, int]


def export_interventions(
    skeleton: SkeletonLike, interventions: Intervention | Sequence[Intervention]
) -> list[tuple[int, int, int, float]]:
    """The ``interventions`` argument of circuit-tracer's ``ReplacementModel.feature_intervention``.

    Args:
        skeleton: A skeleton of a transcoder graph, in any form that `as_skeleton` takes.
        interventions: A ``source`` must be another skeleton. The group's features then take their
            activations in that graph, or 0 if it lacks them, and its group of that name joins in.

    Returns:
        For each feature its layer, position, index in the layer and new activation.
    """
    chosen, values = as_skeleton(skeleton), dict[_Place, float]()
    for intervention in as_interventions(interventions):
        values |= _values(chosen, intervention)
    if any(map(math.isnan, values.values())):
        raise OptionError("the graph has no activations to scale, so it can only be ablated")
    return [(*place, value) for place, value in values.items()]


def _values(skeleton: Skeleton, intervention: Intervention) -> dict[_Place, float]:
    graph, other, scale = skeleton.graph, intervention.other_skeleton(), intervention.scale
    if other is None and (intervention.source is not None or intervention.from_baseline):
        raise OptionError("to swap transcoder features, give the other prompt's graph as --from")
    own, theirs = intervention.nodes(skeleton, other)
    source = graph if other is None else other.graph
    if source.metadata.get("scan") != graph.metadata.get("scan"):
        raise OptionError(f"{graph.name} and {source.name} are of different models or transcoders")
    there = {
        _place(source, node, graph): float(source.activations[node])
        for node in range(len(source))
        if feature_of(source, node)
    }
    places = [_place(graph, node, graph) for node in own]
    places += [_place(source, node, graph) for node in theirs]
    return {place: scale and scale * there.get(place, 0.0) for place in places}


def _place(graph: AttributionGraph, node: int, onto: AttributionGraph) -> _Place:
    """A feature's layer, its position in the prompt of ``onto``, and its index."""
    if (feature := feature_of(graph, node)) is None:
        raise OptionError(
            f"{graph.name}: {graph.ids[node]} is not a transcoder feature with a known index, so "
            "circuit-tracer cannot set it"
        )
    position = int(graph.positions[node])
    if graph.tokens != onto.tokens:
        position = aligned(position, graph.tokens, onto.tokens)
    return feature.layer, position, feature.number
