"""Names from a group's wiring. Each one claims something, and is given only where that holds."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from graph_skel.columns import Floats, Indices, token_text
from graph_skel.graph import AttributionGraph
from graph_skel.names import COMBINED_EDGES, Name
from graph_skel.scoring.roles import (
    answer_effects,
    is_contradicted,
    logit_influence,
    token_name,
    token_origins,
)
from graph_skel.similarity.lexical import is_filler
from graph_skel.text import quoted

# "say X" needs the group's direct links to be this share of X's input, and this share of all the
# influence that leaves the group.
MIN_LOGIT_SHARE, MIN_DIRECTNESS = 0.03, 0.5
# A token stands out if it gets, or gives, this many times as much as the next one.
STANDS_OUT = 1.5
# The tokens in a name must supply this share of the group's excitation.
MIN_ORIGIN_SHARE = 0.5
# The most tokens that a name lists.
MAX_NAMED = 3
#: The verbs of a claim that singles outputs out. Those of any other are "raise" and "lower".
SINGLING_OUT = "say", "suppress"


# In a script without spaces, a longer run of letters is likelier a clause than a word.
MAX_PIECES = 4


def output_claim(graph: AttributionGraph, features: Indices) -> Name | None:
    """What ``features`` do to the logits, or None unless that is clearly their main role."""
    logits, weights, totals = graph.derived(_logit_inputs)
    links = weights[:, features]
    pulls = links.sum(axis=1)
    main = int(np.argmax(abs(pulls) / totals * graph.probabilities[logits]))
    sign = int(np.sign(pulls[main]))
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
    if is_contradicted(graph, features, moved.values() or logits[[0, main]], sign):
        return None
    names = {each: token_name(graph, logit) for each, logit in moved.items()}
    if 0 < len(names) <= MAX_NAMED:
        return Name.listing("say" if sign > 0 else "suppress", list(names.values()), sign)
    verb = "raise" if sign > 0 else "lower"
    if not names:
        return Name(verb, "all outputs", sign=sign)
    first, second = names.pop(word), next(iter(names.values()))
    return Name(verb, f"{{}}, {{}} and {len(names) - 1} more", (first, second), sign)


def directness(graph: AttributionGraph, features: Indices) -> float:
    """The share of the influence leaving ``features`` that goes straight to the logits."""
    influence = graph.derived(logit_influence)[features]
    # What members pass to each other would count twice in their influence.
    outgoing = influence.sum() - (influence @ graph.shares[features])[features].sum()
    direct = graph.derived(_direct_influence)[features].sum()
    return float(direct / outgoing) if outgoing > 0 else 0.0


def input_claim(graph: AttributionGraph, features: Indices) -> Name:
    """Where ``features`` get their input: ``read “Dallas”``, ``carry “Dallas” to “is”``, ..."""
    home = home_word(graph, features)
    sources = main_sources(graph, features)
    if not sources:
        return Name.listing("at", [home])
    if sources == [home]:
        return Name.listing("read", [home])
    if len(sources) == 1:
        return Name("carry", "{} to {}", (sources[0], home))
    # Members that each read the token under them combine nothing.
    if {word_name(graph, node) for node in features}.issuperset(sources):
        return Name.listing("read", sources)
    return Name.listing("combine", sources, between=" + ")


def with_parts_shown(
    graph: AttributionGraph, name: Name, features: Indices, groups: Sequence[Indices]
) -> Name:
    """``name`` if a diagram of ``groups`` has an edge from each part that it says are combined.

    Otherwise a name that claims only the parts with an edge: ``at “is” from “Dallas”``.
    """
    inputs = graph.weights[features].sum(axis=0)
    feeders = [group for group in groups if inputs[group].sum() > 0 and features[0] not in group]
    feeders = sorted(feeders, key=lambda group: -inputs[group].sum())[:COMBINED_EDGES]
    carried = {
        main_word(graph, group) or home_word(graph, group)
        if graph.is_feature[group].any()
        else home_word(graph, group)
        for group in feeders
    }
    if carried.issuperset(name.tokens):
        return name
    home = home_word(graph, features)
    shown = [part for part in name.tokens if part in carried and part != home]
    pattern = "{}" + " from " * bool(shown) + ", ".join(["{}"] * len(shown))
    return Name("at", pattern, (home, *shown))


def main_sources(graph: AttributionGraph, features: Indices) -> list[str]:
    """The fewest words that supply half the excitation of ``features``, in the prompt's order.

    A word that supplies nearly as much as one of those is included. Empty if that takes more
    than `MAX_NAMED`. Function words and punctuation are left out if there is any other word.
    """
    by_word, total = _excitation(graph, features)
    ranked = np.array([*sorted(by_word.values(), reverse=True), 0.0])
    enough = ranked.cumsum()[:-1] >= MIN_ORIGIN_SHARE * total
    counts = 1 + np.flatnonzero((enough & (ranked[:-1] > 0))[:MAX_NAMED])
    if not len(counts):
        return []
    count = counts[0]
    if count == 1 and ranked[0] < STANDS_OUT * ranked[1]:
        count = 2
    words = [word for word, share in by_word.items() if share >= ranked[count - 1]][:count]
    return [word for word in words if _is_content(word)] or words


def main_word(graph: AttributionGraph, features: Indices) -> str | None:
    """The content word that excites ``features`` clearly more than any other does."""
    by_word, _ = _excitation(graph, features)
    ranked = Counter({w: share for w, share in by_word.items() if _is_content(w)}).most_common(2)
    (word, most), (_, second), *_ = [*ranked, (None, 0), (None, 0)]
    return word if most > STANDS_OUT * second else None


def _excitation(graph: AttributionGraph, features: Indices) -> tuple[dict[str, float], float]:
    """What each word supplies, in the prompt's order, and what all tokens do."""
    origins = graph.derived(token_origins)
    shares = origins.shares[features].sum(axis=0)
    by_word: defaultdict[str, float] = defaultdict(float)
    for embedding in sorted(range(len(shares) - 1), key=graph.positions[origins.embeddings].item):
        by_word[word_name(graph, origins.embeddings[embedding])] += shares[embedding]
    return by_word, float(shares.sum())


def _is_content(word: str) -> bool:
    return word != quoted('"') and not is_filler(word)


def home_word(graph: AttributionGraph, nodes: Indices) -> str:
    """The word on which most of ``nodes`` sit, in quotation marks. The latest wins a tie."""
    latest_first = sorted(nodes.tolist(), key=graph.positions.item, reverse=True)
    return Counter(word_name(graph, node) for node in latest_first).most_common(1)[0][0]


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


def word_name(graph: AttributionGraph, node: int) -> str:
    """The word that ``node`` sits on, in quotation marks: “contraire” for either of its tokens."""
    word = graph.derived(_split_words).get(int(graph.positions[node]))
    return quoted(word) if word else token_name(graph, node)


def _split_words(graph: AttributionGraph) -> dict[int, str]:
    """By position, the whole word for each token that is only a piece of one."""
    pieces = [token_text(token) for token in graph.tokens]
    # Some files strip their tokens, and then nothing shows where an English word ends.
    has_spaces = any(piece.startswith(" ") for piece in pieces)

    def continues(before: str, piece: str) -> bool:
        if not (before[-1:].isalpha() and piece[:1].isalpha()):
            return False
        if piece[0].lower() != piece[0].upper():
            return has_spaces
        # Scripts without case mostly lack spaces too, so there a function word ends a word.
        return not (is_filler(before) or is_filler(piece))

    starts = [at for at in range(1, len(pieces)) if not continues(pieces[at - 1], pieces[at])]
    return {
        position: "".join(pieces[run[0] : run[-1] + 1])
        for run in np.split(np.arange(len(pieces)), starts)
        if 1 < len(run) <= MAX_PIECES
        for position in run.tolist()
    }
