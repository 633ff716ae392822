"""Deciding whether a language model's name for a group is better than the offline one."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from graph_skel.graph import AttributionGraph, Indices
from graph_skel.labels.claims import input_claim, output_claim
from graph_skel.labels.meanings import own_name, topic_words
from graph_skel.labels.names import offline_name
from graph_skel.labels.traced_names import neuron_name
from graph_skel.similarity.lexical import content_words, shares_word

# These are true of any group of features.
_EMPTY_WORDS = content_words(
    "feature features neuron neurons node nodes supernode group groups cluster step layer label "
    "labels name token tokens word words text texts phrase phrases language model prompt context "
    "input output pattern patterns concept concepts term terms information data content general "
    "generic common various other misc miscellaneous mixed unknown unclear none no draft related "
    "processing detection detector read carry combine say promote promotes predict prediction"
)
_CLAIM = re.compile(r"(?i)(say|suppress) ")


def vetted_names(
    graph: AttributionGraph, groups: Sequence[Sequence[int]], proposed: Sequence[str | None]
) -> list[str | None]:
    """``proposed``, one for each group, with None wherever the offline name says more."""
    uses = Counter(name.casefold() for name in proposed if name)
    return [
        name if name and _is_better(graph, np.array(group), name, uses[name.casefold()]) else None
        for group, name in zip(groups, proposed, strict=True)
    ]


def _is_better(graph: AttributionGraph, members: Indices, name: str, uses: int) -> bool:
    features = members[graph.is_feature[members]]
    offline = offline_name(graph, members)
    words, offline_words = content_words(name), content_words(offline)
    # A name that several groups were given tells none of them from the others.
    if uses > 1 or own_name([(graph, features)]) or words <= offline_words | _EMPTY_WORDS:
        return False
    if claim := _CLAIM.match(name):
        true_claim = output_claim(graph, features)
        outputs = content_words(" ".join(graph.outputs))
        is_true = true_claim.startswith(claim[1].casefold()) and shares_word(
            true_claim, words & outputs
        )
        if words & outputs and not is_true:
            return False
    # The offline name may tie the group to the prompt or the answer, by its labels or its effect.
    # Names such as read “Dallas” only give a place, and any meaning says more than they do.
    ties = (offline_words - _EMPTY_WORDS) & topic_words(graph)
    if not ties or offline in (input_claim(graph, features), neuron_name(graph, features)):
        return True
    return shares_word(name, ties)
