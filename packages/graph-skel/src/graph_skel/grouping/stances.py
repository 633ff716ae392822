"""Which features work for the answer and which against it. The two never share a group."""

import numpy as np

from graph_skel.graph import AttributionGraph, Indices, Mask
from graph_skel.scoring.roles import answer_effects, top_logit_links

# A feature whose effect is a smaller share of the top logit's input takes no side. Researchers
# freely group such features with either kind.
MIN_EFFECT = 0.01
# A traced neuron also takes a side by a link to the top logit of this weight.
MIN_LINK = 0.05


def opposed(graph: AttributionGraph, features: Indices, min_effect: float = MIN_EFFECT) -> Mask:
    """The pairs of ``features`` of which one raises the top logit and the other lowers it.

    Args:
        graph: The whole graph.
        features: Node indices, ``(n,)``.
        min_effect: The share of the logit's input up to which an effect counts as none. It is 0
            for a total effect that a tracer has measured.

    Returns:
        A symmetric ``(n, n)`` mask. Direct links and total effects are compared separately.
    """
    direct, total, _ = graph.derived(answer_effects)
    is_traced = ~np.isnan(graph.effects[features])
    links = graph.derived(top_logit_links)[features] * is_traced
    pairs = np.zeros((len(features),) * 2, bool)
    for effect, least in [
        (direct[features], min_effect),
        (total[features], min_effect * ~is_traced),
        (links, MIN_LINK),
    ]:
        pairs |= np.outer(effect > least, effect < -least)
    return pairs | pairs.T
