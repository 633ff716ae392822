"""Deciding whether a language model's name for a group is better than the offline one."""

import re
from collections.abc import Sequence

import numpy as np

from graph_skel.graph import AttributionGraph, Indices
from graph_skel.labels.claims import output_claim
from graph_skel.labels.meanings import fitting_phrase, own_name, topic_words
from graph_skel.labels.names import offline_name, with_output
from graph_skel.similarity.lexical import VAGUE_WORDS, content_words, shares_word

_CLAIM = re.compile(r"(?i)(say|suppress) ")


def vetted_names(
    graph: AttributionGraph, groups: Sequence[Sequence[int]], proposed: Sequence[str | None]
) -> list[str | None]:
    """For each group its ``proposed`` name, or None if that says less than the offline name."""
    return [
        _vetted(graph, np.array([n for n in group if graph.is_feature[n]]), name) if name else None
        for group, name in zip(groups, proposed, strict=True)
    ]


def _vetted(graph: AttributionGraph, features: Indices, name: str) -> str | None:
    members, words = [(graph, features)], content_words(name)
    adds_nothing = words <= content_words(offline_name(graph, features)) | VAGUE_WORDS
    if adds_nothing or own_name(members) or _claims_falsely(graph, features, name):
        return None
    # The name must keep whatever ties the group to the prompt or the answer. Names such as
    # read “Dallas” only give a place, and any meaning says more than they do.
    phrase, claim = fitting_phrase(members), output_claim(graph, features)
    ties = content_words(phrase or " ".join(claim.tokens if claim else ()))
    ties &= topic_words(graph) if phrase else ties
    return None if ties and not shares_word(name, ties) else with_output(graph, features, name)


def _claims_falsely(graph: AttributionGraph, features: Indices, name: str) -> bool:
    """Whether ``name`` has the group say or suppress an output that its links do not single out."""
    verb = _CLAIM.match(name)
    named = content_words(name) & content_words(" ".join(graph.outputs))
    if not (verb and named):
        return False
    claim = output_claim(graph, features)
    if claim is None or claim.raises != (verb[1].casefold() == "say"):
        return True
    return not named <= content_words(" ".join(claim.tokens))
