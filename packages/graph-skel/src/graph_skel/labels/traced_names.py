"""Names for groups of traced neurons, from what the tracer measured of each."""

from collections import Counter

from graph_skel.formats.stand_ins import read_stand_in
from graph_skel.graph import AttributionGraph, Indices
from graph_skel.scoring.roles import token_name
from graph_skel.text import quoted

# A word that fewer neurons promote is often noise, and says nothing of their group.
MIN_PROMOTERS = 3


def neuron_name(graph: AttributionGraph, neurons: Indices) -> str:
    """What holds for most of these neurons: ``background``, ``promote “them”`` or ``on “Paris”``.

    Empty if they are not the tracer's, or if they sit on the last token: nearly all neurons sit
    there, so their wiring says more.
    """
    traced = [graph.labels[node] for node in neurons if node in graph.stand_ins]
    labels = list(filter(None, map(read_stand_in, traced)))
    majority = len(neurons) // 2 + 1
    if sum(label.role == "background" for label in labels) >= majority:
        return "background"
    words = Counter(word for label in labels for word in label.promotes)
    shared = [word for word, count in words.most_common(1) if count >= max(majority, MIN_PROMOTERS)]
    if shared:
        return f"promote {quoted(shared[0])}"
    earlier = neurons[graph.positions[neurons] < graph.positions[graph.top_logit]]
    if len(labels) < majority or len(earlier) < majority:
        return ""
    in_order = sorted(neurons.tolist(), key=lambda node: graph.positions[node])
    tokens = list(dict.fromkeys(token_name(graph, node) for node in in_order))
    return f"on {', '.join(tokens)}" if len(tokens) <= 2 else f"on {tokens[0]} … {tokens[-1]}"
