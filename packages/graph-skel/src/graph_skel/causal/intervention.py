"""What to change in a model, in terms of a skeleton's groups."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

from graph_skel.converting import SkeletonLike, as_skeleton
from graph_skel.errors import OptionError
from graph_skel.graph import AttributionGraph
from graph_skel.skeleton import Skeleton
from graph_skel.text import plain_text


@dataclass(frozen=True)
class Intervention:
    """Nodes, and the values that they take: ``scale`` times their values on some prompt.

    ``Intervention("say “Paris”", scale=0)`` ablates a group, and
    ``Intervention("say “Paris”", source="The capital of Germany is")`` swaps it.
    """

    group: str | Sequence[int]
    """A group's label, or a part of it that only one label has; or nodes of the graph."""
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
        ('ablated: set to zero', 'swapped for its values on “Rome is in”, multiplied by -2')
        """
        if not self.scale:
            return "ablated: set to zero"
        scaled = f"multiplied by {self.scale:g}"
        if self.source is None and not self.from_baseline:
            return scaled
        other = self.other_skeleton()
        prompt = "".join(other.graph.tokens) if other else self.source
        swapped = "swapped for its values on " + (f"“{prompt}”" if prompt else "the baseline")
        return swapped if self.scale == 1 else f"{swapped}, {scaled}"

    def nodes(self, skeleton: Skeleton, other: Skeleton | None) -> tuple[list[int], list[int]]:
        """The group's features in ``skeleton``, and in the `other_skeleton`."""
        if not isinstance(self.group, str):
            return _features(skeleton.graph, self.group), []
        both = [skeleton, *([other] if other else [])]
        label = _matching_label(self.group, both)
        own, theirs = (
            [n for n in dict(each.groups).get(label, ()) if each.graph.is_feature[n]]
            if each
            else []
            for each in (skeleton, other)
        )
        return own, theirs


def as_interventions(given: object) -> list[Intervention]:
    """One intervention or several, as a list."""
    listed: list[Any] = list(given) if isinstance(given, list | tuple) else [given]
    if not listed or not all(isinstance(each, Intervention) for each in listed):
        raise OptionError("expected an Intervention, or a list of them")
    return listed


def aligned(position: int, tokens: Sequence[object], other: Sequence[object]) -> int:
    """The position in ``other`` that corresponds to one in ``tokens``.

    A common beginning lines up as it is, and all else from the end.

    >>> [aligned(at, "abXcd", "abYZcd") for at in range(5)]
    [0, 1, 3, 4, 5]
    """
    shared = next(
        (at for at, (a, b) in enumerate(zip(tokens, other, strict=False)) if a != b), None
    )
    shared = min(len(tokens), len(other)) - 1 if shared is None else shared
    return position if position < shared else max(shared, position + len(other) - len(tokens))


def _features(graph: AttributionGraph, nodes: object) -> list[int]:
    try:
        chosen = [int(node) for node in nodes]  # type: ignore[attr-defined]
    except (TypeError, ValueError):
        raise OptionError(f"expected a group's label or nodes, not {nodes!r}") from None
    if not chosen or not all(0 <= node < len(graph) and graph.is_feature[node] for node in chosen):
        raise OptionError(f"the nodes must be features, heads or neurons of {graph.name}")
    return chosen


def _matching_label(wanted: str, skeletons: list[Skeleton]) -> str:
    def bare(text: str) -> str:
        """Curly quotation marks are hard to type, so they and case do not count."""
        return plain_text(text).casefold().translate(dict.fromkeys(map(ord, "“”'")))

    labels = dict.fromkeys(
        label
        for skeleton in skeletons
        for label, members in skeleton.groups
        if skeleton.graph.is_feature[list(members)].any()
    )
    found = (
        [label for label in labels if label == wanted]
        or [label for label in labels if bare(label) == bare(wanted)]
        or [label for label in labels if bare(wanted) and bare(wanted) in bare(label)]
    )
    if len(found) != 1:
        problem = "matches several groups" if found else "is no group of features; the groups are"
        raise OptionError(f'"{wanted}" {problem}: ' + "; ".join(found or labels))
    return found[0]
