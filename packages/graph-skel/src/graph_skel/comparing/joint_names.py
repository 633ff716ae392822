"""One name for each joint group, which holds in all its graphs and which no other group has."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from graph_skel.comparing.joint_groups import JointGroup, graph_letter
from graph_skel.graph import AttributionGraph, Supernode
from graph_skel.labels.names import bare_name, is_made_name, joint_name, offline_name
from graph_skel.text import plain_text, quoted

# A name lists at most this many graphs, or their tokens.
MAX_LISTED = 3
# Two authors' names for one step are both given if they fit a card.
MAX_JOINED_LENGTH = 60

_QUOTATION = re.compile("“([^”]+)”")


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
        if not is_made_name(graph, members, name)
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
                votes[_for_all(name, [graphs[n] for n in group.graphs])] += 1
                # One author's word is enough, unless it is "say Austin" and Oakland has the step.
                is_general = own_words.isdisjoint(_QUOTATION.sub("", name).casefold().split())
                suffices = is_general and 2 * common >= len(members)
    best = [name for name, _ in votes.most_common(2)]
    if best and (2 * votes[best[0]] > len(group.graphs) or (votes.total() == 1 and suffices)):
        return best[0]
    if votes.total() < 2:
        return None
    return both if len(both := " / ".join(best)) <= MAX_JOINED_LENGTH else best[0]


def _made_name(group: JointGroup, graphs: Sequence[AttributionGraph]) -> str:
    # Extras help to name a small core, but a few should not lend their name to a large one.
    named = group if len(group.extras) > len(group.features) else replace(group, extras={})
    holders = [graphs[number] for number in group.graphs]
    members = [(graphs[number], named.members(number)) for number in group.graphs]
    labels = [
        graph.labels[node] for graph, nodes in members for node in nodes if graph.is_head[node]
    ]
    if any(labels):  # a head's label says what it does
        return Counter(_for_all(plain_text(x), holders) for x in labels if x).most_common(1)[0][0]
    name = joint_name(members)
    if name.startswith("at "):  # no more than a place, since the graphs' own names disagree
        names = [offline_name(graph, np.array(nodes, np.intp)) for graph, nodes in members]
        [(verb, count)] = Counter(each.split()[0] for each in names).most_common(1)
        if 2 * count > len(names):
            agreeing = (each for each in names if each.split()[0] == verb)
            name = min(agreeing, key=lambda each: len(_QUOTATION.findall(each)))
    return name if " / " in name else _for_all(name, holders)


def _for_all(name: str, graphs: Sequence[AttributionGraph]) -> str:
    """``name``, with each token that it quotes joined by what the other prompts have there.

    So ``moves “Anna” to the end`` becomes ``moves “Anna” / “Kate” to the end``.
    """
    # The output comes first, at the same place for prompts of any length.
    rows = [[t.strip() for t in (g.outputs[g.top_logit], *reversed(g.tokens))] for g in graphs]

    def alternatives(quotation: re.Match[str]) -> str:
        places = [row.index(quotation[1]) for row in rows if quotation[1] in row]
        if len(places) in (0, len(rows)):
            return quotation[0]
        if places[0] and len(set(map(len, rows))) > 1:
            return f"{quotation[0]} / …"
        tokens = list(dict.fromkeys(quoted(row[places[0]]) for row in rows))
        return " / ".join(tokens if len(tokens) <= MAX_LISTED else [tokens[0], "…"])

    return _QUOTATION.sub(alternatives, name)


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
