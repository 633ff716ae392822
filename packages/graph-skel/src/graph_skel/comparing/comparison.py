"""`compare`, and its result."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from graph_skel.columns import Floats
from graph_skel.comparing.joint_groups import JointGroup, graph_letter, group_jointly, jaccard
from graph_skel.comparing.joint_names import name_jointly
from graph_skel.comparing.matching import Matches, match_features, require_one_model
from graph_skel.errors import OptionError, check_type
from graph_skel.files import write_output
from graph_skel.graph import as_graph
from graph_skel.grouping.method import Group
from graph_skel.pipelines import Pipeline, SkeletonLike, as_skeleton
from graph_skel.skeleton import Skeleton, build_skeleton

FORMAT_VERSION = 1
# Every pair of features is weighed, so time and memory grow with the square of their number.
MAX_FEATURES = 5000


@dataclass(frozen=True, eq=False)
class Comparison:
    """What graphs share, and what belongs to each. A graph goes by its place in `names`."""

    names: tuple[str, ...]
    skeletons: tuple[Skeleton, ...]
    """Each graph's skeleton, regrouped so that its supernodes are the joint `groups`."""
    groups: tuple[JointGroup, ...]
    """The most widely shared first."""

    def __repr__(self) -> str:
        counts = f"{len(self.groups)} groups, {len(self.shared)} in all"
        return f"<Comparison of {len(self.names)} graphs: {counts}>"

    @property
    def shared(self) -> tuple[JointGroup, ...]:
        """The groups of features that every graph has."""
        return tuple(group for group in self.groups if self.scope(group) == "all")

    def only(self, graph: int) -> tuple[JointGroup, ...]:
        """The groups of features that no other graph has than the one with this number."""
        return tuple(group for group in self.groups if group.graphs == (graph,))

    def scope(self, group: JointGroup) -> str:
        """Whether the features of ``group`` are in ``"all"`` graphs, ``"some"`` or ``"one"``."""
        return {len(self.names): "all", 1: "one"}.get(group.reach, "some")

    @cached_property
    def overlap(self) -> Floats:
        """For each pair of graphs, the features in both over those in either, ``(n, n)``."""
        features = [places for g in self.groups for places in (g.features | g.extras).values()]
        return jaccard(np.array([[n in each for each in features] for n in range(len(self.names))]))

    def to_dict(self) -> dict[str, Any]:
        """What `save` writes."""
        return {
            "format_version": FORMAT_VERSION,
            "graphs": [self._graph_record(number) for number in range(len(self.names))],
            "groups": [self._group_record(group) for group in self.groups],
            "overlap": self.overlap.tolist(),
        }

    def save(self, path: str | Path) -> Path:
        """Write `to_dict` as JSON to ``path``, and return that."""
        return write_output(path, msgspec.json.format(msgspec.json.encode(self.to_dict())))

    def _graph_record(self, number: int) -> dict[str, Any]:
        skeleton = self.skeletons[number]
        graph, labels = skeleton.graph, [label for label, _ in skeleton.groups]
        return {
            "name": self.names[number],
            "letter": graph_letter(number),
            "prompt": "".join(graph.tokens),
            "output": graph.outputs[graph.top_logit],
            "supernodes": [
                {"label": label, "nodes": [graph.ids[node] for node in members]}
                for label, members in skeleton.groups
            ],
            "edges": [
                edge._asdict() | {"source": labels[edge.source], "target": labels[edge.target]}
                for edge in skeleton.edges
            ],
        }

    def _group_record(self, group: JointGroup) -> dict[str, Any]:
        def ids(places: Mapping[int, Sequence[int]]) -> dict[str, list[str]]:
            return {
                self.names[number]: [self.skeletons[number].graph.ids[node] for node in nodes]
                for number, nodes in places.items()
            }

        def records(matches: Matches) -> list[dict[str, Any]]:
            return [key._asdict() | {"nodes": ids(places)} for key, places in matches.items()]

        return {
            "label": group.label,
            "scope": self.scope(group),
            "graphs": [self.names[number] for number in group.graphs],
            "features": records(group.features),
            "extras": records(group.extras),
        }


def compare(
    *graphs: SkeletonLike | Iterable[SkeletonLike], pipeline: Pipeline | None = None
) -> Comparison:
    """Match the features of graphs of one model on different prompts, and group them jointly.

    Args:
        graphs: Two or more graphs or skeletons, one by one or in a list, in any form that
            `as_skeleton` takes. Each brings the features that it pins, or its default skeleton's.
        pipeline: Chooses each graph's features afresh, whatever it pins.

    Returns:
        The joint groups, and each graph's skeleton in terms of them.
    """
    sources = _listed(graphs)
    if len(sources) < 2:
        raise OptionError("a comparison takes two or more graphs")
    check_type("pipeline", pipeline, Pipeline | None, "a Pipeline")
    read = [as_graph(source) for source in sources]
    require_one_model(read)
    skeletons = [
        pipeline.skeletonize(graph.with_pins(())) if pipeline else as_skeleton(graph)
        for graph in read
    ]
    matches = match_features(skeletons)
    if len(matches) > MAX_FEATURES:
        raise OptionError(
            f"the skeletons pin {len(matches):,} features, and the limit is {MAX_FEATURES:,}; "
            "compare fewer, or choose them with a lower `size`"
        )
    groups = name_jointly(list(map(as_graph, skeletons)), group_jointly(skeletons, matches))
    regrouped = [_regrouped(skeletons, number, groups) for number in range(len(skeletons))]
    return Comparison(_names(skeletons), tuple(regrouped), tuple(groups))


def _listed(graphs: tuple[Any, ...]) -> list[SkeletonLike]:
    is_one_graph = len(graphs) != 1 or isinstance(graphs[0], str | bytes | Mapping)
    return list(graphs[0] if not is_one_graph and isinstance(graphs[0], Iterable) else graphs)


def _names(skeletons: Sequence[Skeleton]) -> tuple[str, ...]:
    names = [skeleton.graph.name.removesuffix("_skeleton") for skeleton in skeletons]
    counts = Counter(names)
    return tuple(
        f"{name} ({graph_letter(number)})" if counts[name] > 1 else name
        for number, name in enumerate(names)
    )


def _regrouped(
    skeletons: Sequence[Skeleton], number: int, groups: Sequence[JointGroup]
) -> Skeleton:
    """One of ``skeletons``, with every joint group that its graph has any feature of."""
    skeleton = skeletons[number]
    pinned = set(skeleton.nodes.tolist())
    joint = [Group(group.members(number), group.label) for group in groups if group.members(number)]
    rest = [Group((node,)) for node in pinned if not skeleton.graph.keys[node]]
    return build_skeleton(skeleton.graph, joint + rest, skeleton.scores)
