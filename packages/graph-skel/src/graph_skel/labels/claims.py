"""Names from a group's wiring. Each one claims something, and is given only where that holds."""

from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from graph_skel.graph import AttributionGraph, Floats, Indices
from graph_skel.labels.words import word_name
from graph_skel.scoring.roles import answer_effects, logit_influence, token_name, token_origins

# "say X" needs the group's direct links to be this share of X's input, and this share of all the
# influence that leaves the group.
MIN_LOGIT_SHARE, MIN_DIRECTNESS = 0.03, 0.5
# A token stands out if it gets, or gives, this many times as much as the next one.
STANDS_OUT = 1.5
# The tokens in a name must supply this share of the group's excitation.
MIN_ORIGIN_SHARE = 0.5
# The most tokens that a name lists.
MAX_NAMED = 3


class OutputClaim(NamedTuple):
    """What a group does to the logits by its own links."""

    raises: bool
    tokens: tuple[str, ...]
    """The logits that it singles out, strongest first. Empty if it moves more alike."""
    among: tuple[str, ...] = ()
    """Then, the logits that it moves more than the rest. Empty if it moves them all."""

    def __str__(self) -> str:
        if self.tokens:
            return f"{'say' if self.raises else 'suppress'} {', '.join(self.tokens)}"
        some = f"{', '.join(self.among[:2])} and {len(self.among) - 2} more"
        return f"{'raise' if self.raises else 'lower'} {some if self.among else 'all outputs'}"


def output_claim(graph: AttributionGraph, features: Indices) -> OutputClaim | None:
    """What ``features`` do to the logits, or None unless that is clearly their main role."""
    logits, weights, totals = graph.derived(_logit_inputs)
    links = weights[:, features]
    pulls = links.sum(axis=1)
    main = int(np.argmax(abs(pulls) / totals * graph.probabilities[logits]))
    sign = np.sign(pulls[main])
    # Three quarters of the weight must pull one way.
    is_agreed = abs(pulls[main]) >= abs(links[main]).sum() / 2
    is_strong = abs(pulls[main]) >= MIN_LOGIT_SHARE * totals[main]
    if not (is_agreed and is_strong and directness(graph, features) >= MIN_DIRECTNESS):
        return None
    if main == 0 and sign * graph.derived(answer_effects).total[features].sum() < 0:
        return None
    # Pruning leaves an early transcoder feature with little but its link to a logit.
    is_early = graph.layers[features].mean() < graph.layers[graph.is_feature].max() / 2
    if is_early and np.isnan(graph.effects[features]).all():
        return None
    word = _word(graph, logits[main])
    moved = _standing_out(graph, logits, sign * pulls, word)
    names = {each: token_name(graph, logit) for each, logit in moved.items()}
    if len(names) <= MAX_NAMED:
        return OutputClaim(sign > 0, tuple(names.values()))
    return OutputClaim(sign > 0, (), (names.pop(word), *names.values()))


def directness(graph: AttributionGraph, features: Indices) -> float:
    """The share of the influence leaving ``features`` that goes straight to the logits."""
    influence = graph.derived(logit_influence)[features]
    # What members pass to each other would count twice in their influence.
    outgoing = influence.sum() - (influence @ graph.shares[features])[features].sum()
    direct = graph.derived(_direct_influence)[features].sum()
    return float(direct / outgoing) if outgoing > 0 else 0.0


def input_claim(graph: AttributionGraph, features: Indices) -> str:
    """Where ``features`` get their input: ``read “Dallas”``, ``carry “Dallas” to “is”``, ..."""
    home = home_word(graph, features)
    sources = main_sources(graph, features)
    if not sources:
        return f"at {home}"
    if sources == [home]:
        return f"read {home}"
    if len(sources) == 1:
        return f"carry {sources[0]} to {home}"
    # Members that each read the token under them combine nothing.
    if {word_name(graph, node) for node in features}.issuperset(sources):
        return f"read {', '.join(sources)}"
    return f"combine {' + '.join(sources)}"


def main_sources(graph: AttributionGraph, features: Indices) -> list[str]:
    """The fewest words that supply half the excitation of ``features``, in the prompt's order.

    A word that supplies nearly as much as one of those is included. Empty if that takes more
    than `MAX_NAMED`.
    """
    origins = graph.derived(token_origins)
    shares = origins.shares[features].sum(axis=0)
    by_token: defaultdict[str, float] = defaultdict(float)
    for embedding in sorted(range(len(shares) - 1), key=graph.positions[origins.embeddings].item):
        by_token[word_name(graph, origins.embeddings[embedding])] += shares[embedding]
    ranked = np.array([*sorted(by_token.values(), reverse=True), 0.0])
    enough = ranked.cumsum()[:-1] >= MIN_ORIGIN_SHARE * shares.sum()
    counts = 1 + np.flatnonzero((enough & (ranked[:-1] > 0))[:MAX_NAMED])
    if not len(counts):
        return []
    count = counts[0]
    if count == 1 and ranked[0] < STANDS_OUT * ranked[1]:
        count = 2
    return [token for token, share in by_token.items() if share >= ranked[count - 1]][:count]


def home_word(graph: AttributionGraph, nodes: Indices) -> str:
    """The word on which most of ``nodes`` sit, in quotation marks."""
    return Counter(word_name(graph, node) for node in nodes).most_common(1)[0][0]


def _standing_out(
    graph: AttributionGraph, logits: Indices, pulls: Floats, main: str
) -> dict[str, int]:
    """The fewest words, ``main`` among them, whose pull stands out, each with its logit."""
    strongest: dict[str, int] = {}
    for place in np.argsort(-pulls, kind="stable").tolist():
        strongest.setdefault(_word(graph, logits[place]), place)
    ranked = np.r_[pulls[list(strongest.values())], 0].clip(min=0)
    # To move all of three or more outputs alike is to single none out.
    ends = range(list(strongest).index(main), len(strongest) - (len(strongest) > 2))
    count = next((k + 1 for k in ends if ranked[k] >= STANDS_OUT * ranked[k + 1]), 0)
    return {word: int(logits[place]) for word, place in list(strongest.items())[:count]}


def _word(graph: AttributionGraph, logit: int) -> str:
    """The same for " Euro" and "euro"."""
    return graph.outputs[logit].strip().casefold() or graph.ids[logit]


def _logit_inputs(graph: AttributionGraph) -> tuple[Indices, Floats, Floats]:
    """The logits, likeliest first; their weights, ``(logits, nodes)``; and each one's total."""
    logits = np.flatnonzero(graph.is_logit)
    logits = logits[np.argsort(-graph.probabilities[logits], kind="stable")]
    weights = graph.weights[logits].toarray()
    totals = abs(weights) @ ~graph.is_error
    return logits, weights, np.where(totals > 0, totals, np.inf)


def _direct_influence(graph: AttributionGraph) -> Floats:
    return np.asarray(graph.probabilities @ graph.shares)
