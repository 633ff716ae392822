"""How much each feature has to do with this prompt and this answer, as opposed to any text.

The constants were chosen on the reference graphs.
"""

import numpy as np

from graph_skel.graph import AttributionGraph, Floats, Mask
from graph_skel.scoring.roles import answer_effects, fires_anywhere, on_start_token, token_origins
from graph_skel.selection.focus import Focus
from graph_skel.similarity.lexical import is_filler

# A feature weighs this times its flow, and up to 1 + this if all its paths raise the top logit.
NEUTRAL = 0.5
# Features on the first token are strong in every prompt, since attention rests there.
FIRST_TOKEN_DISCOUNT = 0.1
# The route from the first token, or from a filler, counts this much beside a content word's.
FILLER_ROUTE = 0.2
# Added to each token's share of the flow, so that a token with next to none is not blown up.
MIN_TOKEN_FLOW = 0.02
# A feature is on the route from a token that supplies this share of its excitation.
MIN_FED = 0.15


def feature_weights(graph: AttributionGraph, focus: Focus, *, keep_all: bool = False) -> Floats:
    """The flow through each feature, weighted by its support for the answer, ``(nodes,)``.

    Unless ``keep_all`` is set or nothing else has flow, it is 0 for a feature that fires anywhere,
    or that sits on a filler (a function word or a punctuation mark) before the last token.
    """
    _, total, influence = graph.derived(answer_effects)
    support = np.divide(total, influence, out=np.zeros(len(graph)), where=influence > 0)
    weights: Floats = focus.node_flows * graph.is_feature * (NEUTRAL + support.clip(min=0))
    is_exempt = (graph.positions == graph.positions[graph.top_logit]) | focus.tokens
    factors = np.select(
        [graph.derived(fires_anywhere), is_exempt, _on_filler(graph), _on_first_token(graph)],
        [0, 1, 0, FIRST_TOKEN_DISCOUNT],
        default=1,
    )
    return weights if keep_all or not weights @ factors else weights * factors


def route_factors(graph: AttributionGraph, focus: Focus) -> Floats:
    """What to multiply each weight by so that every content word's route counts alike.

    In "the opposite of small is", "small" starts 71% of the flow and "opposite" 4%, yet both are
    needed. So a feature counts for more if its input comes from a token that starts little flow.
    If the user named tokens, only the features that those excite count.
    """
    embeddings, shares = graph.derived(token_origins)
    if focus.tokens.any():
        fed: Floats = shares[:, :-1] @ focus.tokens[embeddings] * graph.is_feature
        return fed * (fed >= MIN_FED) if fed.max() >= MIN_FED else np.ones(len(graph))
    is_minor = (_on_filler(graph) | _on_first_token(graph))[embeddings]
    worth = np.where(is_minor, FILLER_ROUTE, 1) / (focus.node_flows[embeddings] + MIN_TOKEN_FLOW)
    worth /= worth[~is_minor].mean() if not is_minor.all() else 1
    # The last term keeps a feature that no token excites from vanishing.
    factors: Floats = shares @ np.r_[worth, 1] + 1e-3
    return factors


def _on_filler(graph: AttributionGraph) -> Mask:
    answer = graph.outputs[graph.top_logit].strip()
    fillers = [p for p, t in enumerate(graph.tokens) if is_filler(t) and t.strip() != answer]
    return np.isin(graph.positions, fillers)


def _on_first_token(graph: AttributionGraph) -> Mask:
    """The start-of-text token, if there is one, and the first token of the text."""
    return graph.positions <= int(on_start_token(graph).any())
