"""Names for groups of traced neurons, from what the tracer measured of each."""

from collections import Counter

import numpy as np

from graph_skel.formats.stand_ins import read_stand_in
from graph_skel.formats.traced import read_measured
from graph_skel.graph import AttributionGraph, Indices, Mask
from graph_skel.scoring.roles import token_name
from graph_skel.text import quoted

# A word that fewer neurons promote is often noise, and says nothing of their group.
MIN_PROMOTERS = 3


def neuron_name(graph: AttributionGraph, neurons: Indices) -> str | None:
    """What most of these neurons do to the output, or else the tokens that they fire on.

    None if their labels are not the tracer's, or if they help indirectly from the last token:
    nearly all neurons sit there, so their wiring says more.
    """
    traced = [graph.labels[node] for node in neurons if node in graph.stand_ins]
    labels = list(filter(None, map(read_stand_in, traced)))
    majority = len(neurons) // 2 + 1
    roles = Counter(label.role for label in labels)
    opposing = labels and opposes_answer(graph, neurons).all()
    if opposing or roles["say"] + roles["suppress"] >= majority:
        # A few strong members can outweigh many weak ones of the other sign.
        effect = sum(graph.derived(read_measured)[node].effect for node in neurons)
        return f"{'suppress' if effect < 0 else 'say'} {token_name(graph, graph.top_logit)}"
    if roles["background"] >= majority:
        return "background"
    words = Counter(word for label in labels for word in label.promotes)
    shared = [word for word, count in words.most_common(1) if count >= max(majority, MIN_PROMOTERS)]
    if shared:
        return f"promote {quoted(shared[0])}"
    earlier = neurons[graph.positions[neurons] < graph.positions[graph.top_logit]]
    if len(labels) < majority or len(earlier) < majority:
        return None
    in_order = sorted(neurons.tolist(), key=lambda node: graph.positions[node])
    tokens = list(dict.fromkeys(token_name(graph, node) for node in in_order))
    return f"on {', '.join(tokens)}" if len(tokens) <= 2 else f"on {tokens[0]} … {tokens[-1]}"


def opposes_answer(graph: AttributionGraph, nodes: Indices) -> Mask:
    """Which of ``nodes`` the tracer found to lower the top logit. None, in other graphs."""
    measured = graph.derived(read_measured)
    return np.array([bool(measured) and measured[node].effect < 0 for node in nodes])
