"""How much each feature has to do with this prompt and this answer, as opposed to any text."""

import numpy as np

from graph_skel.graph import AttributionGraph, Floats, Indices, Mask
from graph_skel.labels.meanings import is_automatic, topic_words
from graph_skel.scoring.roles import answer_effects, fires_anywhere, on_start_token
from graph_skel.selection.focus import Focus
from graph_skel.similarity.lexical import is_filler, shares_word

# A feature whose paths all raise the top logit weighs (1 + NEUTRAL) / NEUTRAL times as much as one
# with the same flow that lowers it. Both constants were chosen on the reference graphs.
NEUTRAL = 0.5
# Features on the first token are strong in every prompt, since attention rests there.
FIRST_TOKEN_DISCOUNT = 0.1


def feature_weights(graph: AttributionGraph, focus: Focus, *, keep_all: bool = False) -> Floats:
    """The flow through each feature, weighted by its support for the answer, ``(nodes,)``.

    Unless ``keep_all`` is set or nothing else has flow, it is 0 for a feature that fires anywhere,
    or that sits on a function word or a punctuation mark before the last token.
    """
    _, total, influence = graph.derived(answer_effects)
    support = np.divide(total, influence, out=np.zeros(len(graph)), where=influence > 0)
    weights: Floats = focus.node_flows * graph.is_feature * (NEUTRAL + support.clip(min=0))

    answer = graph.outputs[graph.top_logit].strip()
    fillers = [p for p, t in enumerate(graph.tokens) if is_filler(t) and t.strip() != answer]
    is_exempt = (graph.positions == graph.positions[graph.top_logit]) | focus.tokens
    is_first = graph.positions <= on_start_token(graph).any()
    factors = np.select(
        [graph.derived(fires_anywhere), is_exempt, np.isin(graph.positions, fillers), is_first],
        [0, 1, 0, FIRST_TOKEN_DISCOUNT],
        default=1,
    )
    return weights if keep_all or not weights @ factors else weights * factors


def has_telling_label(graph: AttributionGraph, features: Indices) -> Mask:
    """Which of ``features`` a person has labelled, or a program with a word of the topic."""
    trusted, topic = not is_automatic(graph), topic_words(graph)
    return np.array(
        [
            not graph.lacks_label(node)
            and (trusted or node in graph.own_labels or shares_word(graph.labels[node], topic))
            for node in features.tolist()
        ]
    )
