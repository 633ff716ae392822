"""One name for each joint group, which holds in all its graphs and which no other group has."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from graph_skel.columns import Supernode
from graph_skel.comparing.joint_groups import JointGroup, graph_letter
from graph_skel.graph import AttributionGraph
from graph_skel.labels.claims import SINGLING_OUT, home_word
from graph_skel.labels.meanings import fitting_phrase, own_name
from graph_skel.labels.names import bare_name, made_name, offline_name
from graph_skel.names import Name, alternatives
from graph_skel.text import plain_text

# A name lists at most this many graphs, or their tokens.
MAX_LISTED = 3
# Two authors' names for one step are both given if they fit a card.
MAX_JOINED_LENGTH = 60


def name_jointly(
    graphs: Sequence[AttributionGraph], groups: Sequence[JointGroup]
) -> list[JointGroup]:
    """``groups`` with their labels. Of two namesakes, the later one says what sets it apart."""
    authored = [_authored(graph) for graph in graphs]
    holders: dict[str, JointGroup] = {}
    for group in groups:
        name = _authors_name(group, graphs, authored) or _made_name(group, graphs)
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
        if made_name(graph, members, label) is None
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
                is_general = own_words.isdisjoint(re.split(r"[\s“”]+", name.casefold()))
                suffices = is_general and 2 * common >= len(members)
    best = [name for name, _ in votes.most_common(2)]
    if best and (2 * votes[best[0]] > len(group.graphs) or (votes.total() == 1 and suffices)):
        return best[0]
    if votes.total() < 2:
        return None
    return both if len(both := " / ".join(best)) <= MAX_JOINED_LENGTH else best[0]


def joint_name(groups: Sequence[tuple[AttributionGraph, Sequence[int]]]) -> str:
    """One name for a step that several graphs share, given each graph and its members there.

    The step is named in each graph by itself, so every token in the result is true of one of them.
    """
    members = [(graph, np.asarray(nodes, np.intp)) for graph, nodes in groups if len(nodes)]
    each = [offline_name(graph, nodes) for graph, nodes in members]
    if len(names := list(dict.fromkeys(each))) == 1:
        return str(names[0])
    # A head's label says what it does on one prompt, so a phrase of it may be untrue of the others.
    has_heads = any(graph.baseline or graph.is_head[nodes].any() for graph, nodes in members)
    if phrase := own_name(members) or (not has_heads and fitting_phrase(members)):
        return phrase
    if has_heads:
        names = [Name.read(name.meaning) if name.meaning else name for name in names]
    verbs = {name.verb for name in names}
    if len(names) > MAX_LISTED and len(verbs) == 1 and verbs <= set(SINGLING_OUT):
        return f"{verbs.pop()} each prompt's output"
    [(verb, count)] = Counter(name.verb for name in each).most_common(1)
    if len(verbs) > 1 and not (verb and 2 * count > len(each)) and not has_heads:
        # No more than a place, since the graphs' own names disagree.
        places = (home_word(graph, nodes) for graph, nodes in members)
        names = [Name.listing("at", [place]) for place in dict.fromkeys(places)]
    listed = names[:MAX_LISTED]
    if joined := alternatives(listed):
        return str(joined) + " / …" * (len(names) > MAX_LISTED)
    texts = list(dict.fromkeys(str(replace(name, remark="")) for name in names))
    count = MAX_LISTED if len(" / ".join(texts[:MAX_LISTED])) <= MAX_JOINED_LENGTH else 2
    return " / ".join(texts[:count]) + " / …" * (len(texts) > count)


def _made_name(group: JointGroup, graphs: Sequence[AttributionGraph]) -> str:
    # Extras help to name a small core, but a few should not lend their name to a large one.
    named = group if len(group.extras) > len(group.features) else replace(group, extras={})
    return joint_name([(graphs[number], named.members(number)) for number in group.graphs])


def _words(graph: AttributionGraph) -> set[str]:
    return {token.strip().casefold() for token in [*graph.tokens, graph.outputs[graph.top_logit]]}


def _variants(
    name: str, group: JointGroup, namesake: JointGroup, graphs: Sequence[AttributionGraph]
) -> Iterator[str]:
    yield name
    if group.graphs != namesake.graphs and len(group.graphs) <= MAX_LISTED:
        yield f"{name} (in {', '.join(map(graph_letter, group.graphs))})"
    low, high = min(layers := group.layers(graphs)), max(layers)
    yield f"{name} (layer {low})" if low == high else f"{name} (layers {low}-{high})"
    yield from (f"{name} #{number}" for number in itertools.count(2))
