"""Carrying a person's supernodes and names over to the graph of another prompt."""

import logging
from dataclasses import replace
from typing import NamedTuple

from graph_skel.assembly import pinned_skeleton
from graph_skel.comparing.matching import nodes_by_key, require_one_model
from graph_skel.converting import SkeletonLike, as_skeleton
from graph_skel.errors import OptionError
from graph_skel.formats.reader import as_graph
from graph_skel.graph import MAX_PINS, AttributionGraph, Supernode
from graph_skel.labels.names import is_made_name
from graph_skel.labels.words import word_name
from graph_skel.scoring.roles import token_name
from graph_skel.skeleton import Skeleton

logger = logging.getLogger(__name__)


class Carried(NamedTuple):
    """A supernode of another prompt, as far as a new graph has it."""

    label: str
    members: tuple[int, ...]
    """Nodes of the new graph."""
    found: int
    wanted: int
    """How many of its features the new graph has, and how many there are."""
    is_stale: bool
    """Whether graph-skel made the label, from tokens that the new graph does not have."""


def carry_over(like: SkeletonLike, onto: SkeletonLike) -> Skeleton:
    """The skeleton ``onto``, with the supernodes and names of ``like`` wherever it has those.

    Args:
        like: A skeleton of another prompt on the same model, usually one that a person edited.
        onto: The new prompt's graph or skeleton. What it pins beyond the carried features stays,
            so that the steps which are new show too.

    Returns:
        The new skeleton. A supernode of which under half was found says so in its name. One that
        graph-skel named after a token which the new prompt lacks, say “Austin”, is named afresh.
    """
    skeleton = as_skeleton(onto)
    graph = skeleton.graph
    carried = [
        Supernode(_carried_name(each), each.members)
        for each in find_supernodes(like, graph)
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
    label, _, found, wanted, is_stale = carried
    if is_stale:
        return ""
    return label if 2 * found >= wanted else f"{label} ({found} of {wanted})"


def report_carried(like: SkeletonLike, graph: AttributionGraph) -> None:
    """Log a warning that names the supernodes of ``like`` which ``graph`` mostly lacks."""
    named = [each for each in find_supernodes(like, graph) if each.label]
    if lacking := [each for each in named if 2 * each.found < each.wanted]:
        listed = ", ".join(f"{each.label} ({each.found} of {each.wanted})" for each in lacking)
        logger.warning("%s: --like found few or none of the features of %s", graph.name, listed)


def find_supernodes(like: SkeletonLike, graph: AttributionGraph) -> list[Carried]:
    """Each supernode of ``like`` that holds features, with their nodes in ``graph``."""
    model = as_graph(like)
    if not model.pins:
        raise OptionError(f"{model.name} pins no nodes, so --like has nothing to carry over")
    require_one_model([model, graph])
    grouped = {node for _, members in model.supernodes for node in members}
    loose = [Supernode("", (node,)) for node in model.pins if node not in grouped]
    free = {key: list(nodes) for key, nodes in graph.derived(nodes_by_key).items()}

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

    found, lacking = [], _token_names(model) - _token_names(graph)
    for label, members in [*model.supernodes, *loose]:
        if wanted := {model.keys[node] for node in members} - {None}:
            nodes = tuple(node for node in map(counterpart, members) if node is not None)
            quotes_others = any(name in label for name in lacking)
            is_stale = quotes_others and is_made_name(model, members, label)
            count = len({graph.keys[node] for node in nodes})
            found.append(Carried(label, nodes, count, len(wanted), is_stale))
    return found


def _token_names(graph: AttributionGraph) -> set[str]:
    """The prompt's words and the outputs, as names quote them."""
    return {
        token_name(graph, node) if graph.is_logit[node] else word_name(graph, node)
        for node in range(len(graph))
    }
