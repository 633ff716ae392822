"""Which features work for the answer and which against it. The two never share a group."""

import numpy as np

from graph_skel.graph import AttributionGraph, Floats, Indices, Mask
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
    pairs = (
        _raising_with_lowering(direct[features], min_effect)
        | _raising_with_lowering(total[features], np.where(is_traced, 0, min_effect))
        | _raising_with_lowering(links, MIN_LINK)
    )
    return pairs | pairs.T


def _raising_with_lowering(effects: Floats, least: Floats | float) -> Mask:
    return np.outer(effects > least, effects < -least)
