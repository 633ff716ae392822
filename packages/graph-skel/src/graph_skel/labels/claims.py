"""Names from a group's wiring. Each one claims something, and is given only where that holds."""

from collections import Counter, defaultdict

import numpy as np

from graph_skel.graph import AttributionGraph, Floats, Indices
from graph_skel.scoring.roles import answer_effects, logit_influence, token_name, token_origins

# "say X" needs the group's direct links to be this share of X's input, and this share of all the
# influence that leaves the group.
MIN_LOGIT_SHARE, MIN_DIRECTNESS = 0.03, 0.5
# A token stands out if it gets, or gives, this many times as much as the next one.
STANDS_OUT = 1.5
# The tokens in a name must supply this share of the group's excitation.
MIN_ORIGIN_SHARE = 0.5
MAX_TOKENS = 3


def output_claim(graph: AttributionGraph, features: Indices) -> str:
    """``say “Austin”`` or ``suppress “Austin”`` if that is what ``features`` do, else ``""``.

    Logits that they move about equally are all named, up to three. If there are more, or if they
    move every logit alike, no token is singled out and there is no claim.
    """
    logits, weights, totals = graph.derived(_logit_inputs)
    links = weights[:, features]
    pulls = links.sum(axis=1)
    main = int(np.argmax(abs(pulls) / totals * graph.probabilities[logits]))
    sign = np.sign(pulls[main])
    # Three quarters of the weight must pull one way.
    is_agreed = abs(pulls[main]) >= abs(links[main]).sum() / 2
    is_strong = abs(pulls[main]) >= MIN_LOGIT_SHARE * totals[main]
    if not (is_agreed and is_strong and directness(graph, features) >= MIN_DIRECTNESS):
        return ""
    if main == 0 and sign * graph.derived(answer_effects).total[features].sum() < 0:
        return ""
    # Pruning leaves an early feature with little but its link to a logit, which is not its role.
    if sign > 0 and graph.layers[features].mean() < graph.layers[graph.is_feature].max() / 2:
        return ""
    moved = _distinct_words(graph, logits[STANDS_OUT * sign * pulls > (sign * pulls).max()])
    if len(moved) > MAX_TOKENS or len(moved) == len(_distinct_words(graph, logits)) > 2:
        return ""
    return f"{'say' if sign > 0 else 'suppress'} {', '.join(token_name(graph, n) for n in moved)}"


def directness(graph: AttributionGraph, features: Indices) -> float:
    """The share of the influence leaving ``features`` that goes straight to the logits."""
    influence = graph.derived(logit_influence)[features]
    # What members pass to each other would count twice in their influence.
    outgoing = influence.sum() - (influence @ graph.shares[features])[features].sum()
    direct = graph.derived(_direct_influence)[features].sum()
    return float(direct / outgoing) if outgoing > 0 else 0.0


def input_claim(graph: AttributionGraph, features: Indices) -> str:
    """Where ``features`` get their input: ``read “Dallas”``, ``carry “Dallas” to “is”``, ..."""
    home = home_token(graph, features)
    sources = main_sources(graph, features)
    if not sources:
        return f"at {home}"
    if sources == [home]:
        return f"read {home}"
    if len(sources) == 1:
        return f"carry {sources[0]} to {home}"
    # Members that each read the token under them combine nothing.
    if {token_name(graph, node) for node in features}.issuperset(sources):
        return f"read {', '.join(sources)}"
    return f"combine {' + '.join(sources)}"


def main_sources(graph: AttributionGraph, features: Indices) -> list[str]:
    """The fewest tokens that supply half the excitation of ``features``, in the prompt's order.

    A token that supplies nearly as much as one of those is included. Empty if that takes more
    than `MAX_TOKENS`.
    """
    origins = graph.derived(token_origins)
    shares = origins.shares[features].sum(axis=0)
    by_token: defaultdict[str, float] = defaultdict(float)
    for embedding in sorted(range(len(shares) - 1), key=graph.positions[origins.embeddings].item):
        by_token[token_name(graph, origins.embeddings[embedding])] += shares[embedding]
    ranked = np.array([*sorted(by_token.values(), reverse=True), 0.0])
    enough = ranked.cumsum()[:-1] >= MIN_ORIGIN_SHARE * shares.sum()
    counts = 1 + np.flatnonzero((enough & (ranked[:-1] > 0))[:MAX_TOKENS])
    if not len(counts):
        return []
    count = counts[0]
    if count == 1 and ranked[0] < STANDS_OUT * ranked[1]:
        count = 2
    return [token for token, share in by_token.items() if share >= ranked[count - 1]][:count]


def home_token(graph: AttributionGraph, nodes: Indices) -> str:
    """The token on which most of ``nodes`` sit, in quotation marks."""
    return Counter(token_name(graph, node) for node in nodes).most_common(1)[0][0]


def _distinct_words(graph: AttributionGraph, logits: Indices) -> list[int]:
    """The first of ``logits`` for each word: " Euro" and "euro" are one."""
    first: dict[str, int] = {}
    for logit in logits.tolist():
        first.setdefault(graph.outputs[logit].strip().casefold() or graph.ids[logit], logit)
    return list(first.values())


def _logit_inputs(graph: AttributionGraph) -> tuple[Indices, Floats, Floats]:
    """The logits, likeliest first; their weights, ``(logits, nodes)``; and each one's total."""
    logits = np.flatnonzero(graph.is_logit)
    logits = logits[np.argsort(-graph.probabilities[logits], kind="stable")]
    weights = graph.weights[logits].toarray()
    totals = abs(weights) @ ~graph.is_error
    return logits, weights, np.where(totals > 0, totals, np.inf)


def _direct_influence(graph: AttributionGraph) -> Floats:
    return np.asarray(graph.probabilities @ graph.shares)
