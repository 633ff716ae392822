"""Carrying a person's supernodes and names over to the graph of another prompt."""

import logging
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from graph_skel.columns import MAX_PINS, Supernode
from graph_skel.comparing.matching import nodes_by_key, require_one_model
from graph_skel.errors import OptionError
from graph_skel.graph import AttributionGraph, as_graph
from graph_skel.labels.claims import word_name
from graph_skel.labels.names import made_name
from graph_skel.names import quoted_tokens
from graph_skel.pipelines import SkeletonLike, as_skeleton
from graph_skel.scoring.roles import token_name
from graph_skel.skeleton import Skeleton, pinned_skeleton
from graph_skel.text import plain_text

logger = logging.getLogger(__name__)


class Carried(NamedTuple):
    """A supernode of another prompt, as far as a new graph has it."""

    label: str
    members: tuple[int, ...]
    """Nodes of the new graph."""
    found: int
    wanted: int
    """How many of its features the new graph has, and how many there are."""
    is_claim: bool
    """Whether the label is a claim that graph-skel made of the other prompt."""


def carry_over(
    like: SkeletonLike, onto: SkeletonLike, *, without: Collection[int] = ()
) -> Skeleton:
    """The skeleton ``onto``, with the supernodes and names of ``like`` wherever it has those.

    Args:
        like: A skeleton of another prompt on the same model, usually one that a person edited.
        onto: The new prompt's graph or skeleton. What it pins beyond the carried features stays,
            so that the steps which are new show too.
        without: Nodes of the new graph that are not to be carried over.

    Returns:
        The new skeleton. A supernode of which under half was found says so in its name. What
        graph-skel claimed of the other prompt, such as say “Austin”, is worked out afresh.
    """
    skeleton = as_skeleton(onto)
    graph = skeleton.graph
    carried = [
        Supernode(_carried_name(each), each.members)
        for each in find_supernodes(like, graph, without)
        if each.found
    ]
    taken = {node for _, members in carried for node in members}
    names, rest = {label.casefold() for label, _ in carried}, []
    for label, members in skeleton.groups:
        left = tuple(node for node in members if node not in taken)
        # One feature left of a step that was carried over would only repeat that step.
        if left == members or len(left) > 1:
            keeps_name = left == members and label.casefold() not in names
            rest.append(Supernode(label if keeps_name else "", left))
    rest.sort(key=lambda group: (graph.is_feature[group.members[0]], -len(group.members)))
    while rest and sum(len(members) for _, members in carried + rest) > MAX_PINS:
        rest.pop()
    groups = carried + rest
    pins = [node for _, members in groups for node in members]
    return replace(pinned_skeleton(graph.with_pins(pins, groups)), scores=skeleton.scores)


def _carried_name(carried: Carried) -> str:
    """Empty for a group that must be named afresh."""
    label, _, found, wanted, is_claim = carried
    if is_claim:
        return ""
    return label if 2 * found >= wanted else f"{label} ({found} of {wanted})"


def report_carried(
    like: SkeletonLike, graph: AttributionGraph, without: Collection[int] = ()
) -> None:
    """Warn of supernodes that ``graph`` mostly lacks, and of names whose tokens it lacks."""
    named = [each for each in find_supernodes(like, graph, without) if each.label]
    if lacking := [each for each in named if 2 * each.found < each.wanted]:
        listed = ", ".join(f"{each.label} ({each.found} of {each.wanted})" for each in lacking)
        logger.warning(
            "%s: few or none of the features were carried over for %s", graph.name, listed
        )
    present = {name(graph, node) for name in (token_name, word_name) for node in range(len(graph))}
    for each in (each for each in named if each.found and not each.is_claim):
        if absent := [
            token for token in quoted_tokens(plain_text(each.label)) if token not in present
        ]:
            logger.warning("%s has no %s; check your name %s", graph.name, absent[0], each.label)


def find_supernodes(
    like: SkeletonLike, graph: AttributionGraph, without: Collection[int] = ()
) -> list[Carried]:
    """Each supernode of ``like`` that holds features, with their nodes in ``graph``."""
    model = as_graph(like)
    if not model.pins:
        raise OptionError(f"{model.name} pins no nodes, so there is nothing to carry over")
    require_one_model([model, graph])
    grouped = {node for _, members in model.supernodes for node in members}
    loose = [Supernode("", (node,)) for node in model.pins if node not in grouped]
    free = {
        key: [node for node in nodes if node not in without]
        for key, nodes in graph.derived(nodes_by_key).items()
    }

    def counterpart(node: int) -> int | None:
        """The same feature: on the same token, else as far from the end, else its strongest."""
        key, to_end = model.keys[node], len(model.tokens) - model.positions[node]
        if not (key and (nodes := free.get(key))):
            return None
        nodes.sort(
            key=lambda other: (
                graph.token(other) != model.token(node),
                len(graph.tokens) - graph.positions[other] != to_end,
            )
        )
        return nodes.pop(0)

    found = []
    for label, members in [*model.supernodes, *loose]:
        if wanted := {model.keys[node] for node in members} - {None}:
            nodes = tuple(node for node in map(counterpart, members) if node is not None)
            name = made_name(model, members, label) if label else None
            is_claim = name is not None and label != name.meaning
            count = len({graph.keys[node] for node in nodes})
            found.append(Carried(label, nodes, count, len(wanted), is_claim))
    return found
