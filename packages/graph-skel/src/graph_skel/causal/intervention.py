"""What to change in a model, in terms of a skeleton's groups, and the same for circuit-tracer."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

from graph_skel.errors import GraphFormatError, OptionError
from graph_skel.formats.numbering import feature_of
from graph_skel.graph import AttributionGraph
from graph_skel.pipelines import SkeletonLike, as_skeleton
from graph_skel.skeleton import Skeleton
from graph_skel.text import aligned, plain_text
from graph_skel.traces import Trace

_Place = tuple[int, int, int]


@dataclass(frozen=True)
class Intervention:
    """Nodes, and the values that they take: ``scale`` times their values on some prompt.

    ``Intervention("say “Paris”", scale=0)`` ablates a group, and
    ``Intervention("say “Paris”", source="The capital of Germany is")`` swaps it.
    """

    group: str | Sequence[int]
    """A group's label, or a part of it that only one label has; a node's id; or nodes."""
    scale: float = 1.0
    source: SkeletonLike | None = None
    """Where the values come from; by default the skeleton's own prompt.

    A string is a prompt. Anything else is another skeleton: its prompt gives the values, and
    ``group`` may be one of its groups too.
    """
    from_baseline: bool = False
    """Take the values from the trace's baseline."""

    def __post_init__(self) -> None:
        if not (isinstance(self.scale, Real) and math.isfinite(self.scale)):
            raise OptionError(f"the scale is {self.scale!r}; expected a finite number")
        if self.from_baseline and self.source is not None:
            raise OptionError("an intervention takes its values from a source or the baseline")

    def other_skeleton(self) -> Skeleton | None:
        """The source, if it is a skeleton."""
        is_skeleton = self.source is not None and not isinstance(self.source, str)
        return as_skeleton(self.source) if is_skeleton else None  # type: ignore[arg-type]

    @property
    def action(self) -> str:
        """What is done to the group, in words.

        >>> Intervention("a", 0).action, Intervention("a", -2, source="Rome is in").action
        ('ablated (set to zero)', 'swapped for its values on “Rome is in”, multiplied by -2')
        """
        if not self.scale:
            return "ablated (set to zero)"
        scaled = f"multiplied by {self.scale:g}"
        if self.source is None and not self.from_baseline:
            return scaled
        other = self.other_skeleton()
        prompt = "".join(other.graph.tokens) if other else self.source
        swapped = "swapped for its values on " + (f"“{prompt!s}”" if prompt else "the baseline")
        return swapped if self.scale == 1 else f"{swapped}, {scaled}"

    def nodes(self, skeleton: Skeleton, other: Skeleton | None) -> tuple[list[int], list[int]]:
        """The group's features in ``skeleton``, and in the `other_skeleton`."""
        if not isinstance(self.group, str):
            return _features(skeleton.graph, self.group), []
        both = [skeleton, *([other] if other else [])]
        labels = _matching_labels(self.group, both)
        if len(labels) != 1 or self.group.strip() in skeleton.graph.ids:
            own, theirs = (
                _named_nodes(each, self.group) if each else [] for each in (skeleton, other)
            )
            if own or theirs:
                return own, [] if own else theirs
        if len(labels) != 1:
            problem = (
                "matches several groups"
                if labels
                else "is no node or group of features; the groups are"
            )
            raise OptionError(f'"{self.group}" {problem}: ' + "; ".join(labels or _labels(both)))
        own, theirs = (
            [n for n in dict(each.groups).get(labels[0], ()) if each.graph.is_feature[n]]
            if each
            else []
            for each in (skeleton, other)
        )
        return own, theirs


def trace_of(graph: AttributionGraph) -> Trace:
    """The graph's trace, or an error if it came from elsewhere and so cannot be run again."""
    if graph.trace is None:
        raise GraphFormatError(
            f"{graph.name} was not made by graph-skel's built-in tracer, so its features "
            "are not neurons that can be ablated"
        )
    return graph.trace


def as_interventions(given: object) -> list[Intervention]:
    """One intervention or several, as a list."""
    listed: list[Any] = list(given) if isinstance(given, list | tuple) else [given]
    if not listed or not all(isinstance(each, Intervention) for each in listed):
        raise OptionError("expected an Intervention, or a list of them")
    return listed


def _features(graph: AttributionGraph, nodes: object) -> list[int]:
    try:
        chosen = [int(node) for node in nodes]  # type: ignore[attr-defined]
    except (TypeError, ValueError):
        raise OptionError(f"expected a group's label or nodes, not {nodes!r}") from None
    if not chosen or not all(0 <= node < len(graph) and graph.is_feature[node] for node in chosen):
        raise OptionError(f"the nodes must be features, heads or neurons of {graph.name}")
    return chosen


def _bare(text: str) -> str:
    """Curly quotation marks are hard to type, so they and case do not count."""
    return plain_text(text).casefold().translate(dict.fromkeys(map(ord, "“”'")))


def _named_nodes(skeleton: Skeleton, wanted: str) -> list[int]:
    """The feature with this id, or else the pinned heads that do this, whatever their groups."""
    graph = skeleton.graph
    both = enumerate(zip(graph.ids, graph.pin_ids, strict=True))
    return [node for node, ids in both if wanted.strip() in ids and graph.is_feature[node]] or [
        node
        for node in skeleton.nodes.tolist()
        if graph.is_head[node] and _bare(graph.labels[node]) == _bare(wanted)
    ]


def _labels(skeletons: list[Skeleton]) -> list[str]:
    groups = ((each.graph, *group) for each in skeletons for group in each.groups)
    found = (label for graph, label, members in groups if graph.is_feature[list(members)].any())
    return list(dict.fromkeys(found))


def _matching_labels(wanted: str, skeletons: list[Skeleton]) -> list[str]:
    labels = _labels(skeletons)
    return (
        [label for label in labels if label == wanted]
        or [label for label in labels if _bare(label) == _bare(wanted)]
        or [label for label in labels if _bare(wanted) and _bare(wanted) in _bare(label)]
    )


def export_interventions(
    skeleton: SkeletonLike, interventions: Intervention | Sequence[Intervention]
) -> list[tuple[int, int, int, float]]:
    """The ``interventions`` argument of circuit-tracer's ``ReplacementModel.feature_intervention``.

    Positions count the graph's start token, so give that method ``model.ensure_tokenized(prompt)``.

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
        raise OptionError("to swap transcoder features, give the other prompt's graph as `source`")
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
