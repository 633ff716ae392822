"""Names for groups of traced neurons, from what the tracer measured of each."""

from collections import Counter

from graph_skel.formats.traced import read_measured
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
    traced = [graph.derived(read_measured)[node] for node in neurons if node in graph.stand_ins]
    majority = len(neurons) // 2 + 1
    if sum(neuron.role == "background" for neuron in traced) >= majority:
        return "background"
    words = Counter(word for neuron in traced for word in neuron.top_words)
    shared = [word for word, count in words.most_common(1) if count >= max(majority, MIN_PROMOTERS)]
    if shared:
        return f"promote {quoted(shared[0])}"
    earlier = neurons[graph.positions[neurons] < graph.positions[graph.top_logit]]
    if len(traced) < majority or len(earlier) < majority:
        return ""
    in_order = sorted(neurons.tolist(), key=lambda node: graph.positions[node])
    tokens = list(dict.fromkeys(token_name(graph, node) for node in in_order))
    return f"on {', '.join(tokens)}" if len(tokens) <= 2 else f"on {tokens[0]} … {tokens[-1]}"
