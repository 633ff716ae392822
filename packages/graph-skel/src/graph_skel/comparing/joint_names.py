"""One name for each joint group, which holds in all its graphs and which no other group has."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from graph_skel.comparing.joint_groups import JointGroup, graph_letter
from graph_skel.graph import AttributionGraph, Supernode
from graph_skel.labels.names import bare_name, joint_name, offline_name
from graph_skel.text import plain_text

MAX_LETTERS = 3


def name_jointly(
    graphs: Sequence[AttributionGraph], groups: Sequence[JointGroup]
) -> list[JointGroup]:
    """``groups`` with their labels. Of two namesakes, the later one says what sets it apart."""
    authored = [_authored(graph) for graph in graphs]
    holders: dict[str, JointGroup] = {}
    for group in groups:
        # Extras help to name a small core, but a few should not lend their name to a large one.
        named = group if len(group.extras) > len(group.features) else replace(group, extras={})
        name = _authors_name(group, graphs, authored) or joint_name(
            [(graphs[number], named.members(number)) for number in group.graphs]
        )
        variants = _variants(name, group, holders.get(bare_name(name), group), graphs)
        label = next(variant for variant in variants if bare_name(variant) not in holders)
        holders[bare_name(label)] = replace(group, label=label)
    return list(holders.values())


def _authored(graph: AttributionGraph) -> list[Supernode]:
    """The file's supernodes, but for those that bear the name that we would have given them."""
    return [
        Supernode(name, members)
        for label, members in graph.supernodes
        if (name := plain_text(label)) and graph.is_feature[list(members)].any()
        if not f"{name} ".startswith(f"{offline_name(graph, np.array(members, np.intp))} ")
    ]


def _authors_name(
    group: JointGroup, graphs: Sequence[AttributionGraph], authored: Sequence[list[Supernode]]
) -> str | None:
    """What the graphs' authors call most of the group, if that can be taken to hold for all."""
    votes, suffices = Counter[str](), False
    for number in group.graphs:
        nodes = set(group.members(number))
        own_words = _words(graphs[number]).difference(
            set.intersection(*(_words(graphs[other]) for other in group.graphs))
        )
        for name, members in authored[number]:
            common = len(nodes.intersection(members))
            if 2 * common >= len(nodes):
                votes[name] += 1
                # One author's word is enough, unless it is "say Austin" and Oakland has the step.
                is_general = own_words.isdisjoint(bare_name(name).split())
                suffices = is_general and 2 * common >= len(members)
    best = [name for name, _ in votes.most_common(2)]
    if best and (2 * votes[best[0]] > len(group.graphs) or (votes.total() == 1 and suffices)):
        return best[0]
    return " / ".join(best) if votes.total() > 1 else None


def _words(graph: AttributionGraph) -> set[str]:
    return {token.strip().casefold() for token in [*graph.tokens, graph.outputs[graph.top_logit]]}


def _variants(
    name: str, group: JointGroup, namesake: JointGroup, graphs: Sequence[AttributionGraph]
) -> Iterator[str]:
    yield name
    if group.graphs != namesake.graphs and len(group.graphs) <= MAX_LETTERS:
        yield f"{name} (in {', '.join(map(graph_letter, group.graphs))})"
    low, high = min(layers := group.layers(graphs)), max(layers)
    yield f"{name} (layer {low})" if low == high else f"{name} (layers {low}-{high})"
    yield from (f"{name} #{number}" for number in itertools.count(2))
