"""Which features work for the answer and which against it. The two never share a group."""

import numpy as np

from graph_skel.graph import AttributionGraph, Indices, Mask
from graph_skel.scoring.roles import answer_effects

# A feature whose effect is a smaller share of the top logit's input takes no side. Researchers
# freely group such features with either kind.
MIN_EFFECT = 0.01


def opposed(graph: AttributionGraph, features: Indices, min_effect: float = MIN_EFFECT) -> Mask:
    """The pairs of ``features`` of which one raises the top logit and the other lowers it.

    Args:
        graph: The whole graph.
        features: Node indices, ``(n,)``.
        min_effect: The share of the logit's input up to which an effect counts as none. It is 0
            for nodes whose effect a tracer has measured.

    Returns:
        A symmetric ``(n, n)`` mask. Direct links and total effects are compared separately.
    """
    direct, total, _ = graph.derived(answer_effects)
    floor = np.where(np.isnan(graph.effects[features]), min_effect, 0)
    pairs = np.zeros((len(features),) * 2, bool)
    for effect, least in (direct[features], min_effect), (total[features], floor):
        pairs |= np.outer(effect > least, effect < -least)
    return pairs | pairs.T
