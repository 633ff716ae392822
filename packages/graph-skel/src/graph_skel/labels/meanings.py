"""Names from the members' labels, taken only where they fit the group."""

import re
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from graph_skel.graph import AttributionGraph, Indices
from graph_skel.labels.phrases import common_phrase, shared_phrases
from graph_skel.scoring.roles import fires_anywhere, logit_influence, on_start_token
from graph_skel.similarity.lexical import content_words, shares_word
from graph_skel.text import plain_text, shorten

Members: TypeAlias = tuple[AttributionGraph, Indices]

# People label a few features. Where more than this share has a label, a program wrote them.
AUTOMATIC = 0.8
# The likeliest logits count as the answer.
ANSWERS = 3
MAX_OWN_LENGTH = 60

# What automatic labellers write when they see no pattern.
_NO_PATTERN = re.compile(
    r"(?i)\b(?:cod(?:e|ing)|snippets?|programming|licens\w+|technical|miscellaneous|various|random"
    r"|mix(?:ture)? of|formatting|foreign words|non-english|unclear)\b"
)


def own_name(groups: Sequence[Members]) -> str:
    """What the labels that a person typed have in common, else the strongest member's."""
    labels = [g.labels[n] for g, nodes in groups for n in _ranked(g, nodes) if n in g.own_labels]
    if len(set(labels)) > 1 and (phrase := common_phrase(labels)):
        return phrase
    return shorten(plain_text(labels[0]), MAX_OWN_LENGTH) if labels else ""


def fitting_phrase(groups: Sequence[Members]) -> str:
    """The phrase that the members' labels share, or ``""`` if none speaks for the group.

    People's labels need only be alike. Of automatic labels only shared words count: those of a
    quarter of the members if they relate to the prompt or the answer, and else of half.
    """
    # A graph in which the step has no label has no say, or the others' would pass for people's.
    groups = [(graph, nodes) for graph, nodes in groups if not all(map(graph.lacks_label, nodes))]
    nodes = [(graph, node) for graph, members in groups for node in _ranked(graph, members)]
    labels = ["" if graph.lacks_label(node) else graph.labels[node] for graph, node in nodes]
    if not any(labels):
        return ""
    topic = frozenset().union(*(topic_words(graph) for graph, _ in groups))
    count = len(labels)
    # In any graph, since labels that were fetched for a few features are automatic too.
    labels = [
        "" if _is_noise(*node) and not shares_word(label, topic) else label
        for node, label in zip(nodes, labels, strict=True)
    ]
    if not all(_is_automatic(graph) for graph, _ in groups):
        related = [label if shares_word(label, topic) else "" for label in labels]
        return common_phrase(labels) or common_phrase(related, count / 4) or ""
    phrases = shared_phrases(labels)
    for phrase, support in phrases:
        if shares_word(phrase, topic) and support >= max(count / 4, min(count / 2, 2)):
            return phrase
    return next((p for p, support in phrases if support >= max(count / 2, min(count, 2))), "")


def topic_words(graph: AttributionGraph) -> frozenset[str]:
    """The content words of the prompt and of the likeliest answers, in lower case."""
    return graph.derived(_topic_words)


def _topic_words(graph: AttributionGraph) -> frozenset[str]:
    prompt = "".join(graph.tokens[1:] if on_start_token(graph).any() else graph.tokens)
    answers = [graph.outputs[n] for n in np.argsort(-graph.probabilities, kind="stable")[:ANSWERS]]
    return content_words(" ".join([prompt, *answers]))


def _ranked(graph: AttributionGraph, nodes: Indices) -> list[int]:
    """By influence, since of labels that fit equally well the first wins."""
    order = np.argsort(-graph.derived(logit_influence)[nodes], kind="stable")
    return list(nodes[order].tolist())


def _is_automatic(graph: AttributionGraph) -> bool:
    """Whether so many features have a label that a program must have written them."""
    labelled = np.fromiter(map(bool, graph.labels), bool)
    return bool(labelled[graph.is_feature].mean() > AUTOMATIC)


def _is_noise(graph: AttributionGraph, node: int) -> bool:
    return bool(graph.derived(fires_anywhere)[node] or _NO_PATTERN.search(graph.labels[node]))
