"""Names from the members' labels, taken only where they fit the group."""

import functools
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np

from graph_skel.columns import Indices
from graph_skel.graph import AttributionGraph
from graph_skel.scoring.roles import fires_anywhere, logit_influence, on_start_token
from graph_skel.similarity.lexical import (
    FUNCTION_WORDS,
    VAGUE_WORDS,
    content_words,
    likeness,
    shares_word,
)
from graph_skel.text import plain_text, quoted, shorten

Members: TypeAlias = tuple[AttributionGraph, Indices]

# People label a few features. Where more than this share has a label, a program wrote them.
AUTOMATIC = 0.8
# The likeliest logits count as the answer.
ANSWERS = 3
MAX_OWN_LENGTH = 60

# What automatic labellers write when they see no pattern.
_NO_PATTERN = re.compile(
    r"(?i)\b(?:cod(?:e|ing)|snippets?|programming|licens\w+|technical|miscellaneous|various|random"
    r"|mix(?:ture)? of|formatting|foreign words|non-english|unclear)\b"
)


MAX_LENGTH = 36
# Past this many characters, a phrase must fit its labels better to be chosen over a shorter one.
_COMFORTABLE_LENGTH = 20
# The trigram cosine from which two labels visibly have a word in common.
_RELATED = 0.3
# A phrase must fit at least this share of all members, labelled or not.
_MIN_SUPPORT = 0.2
# A label may be a paragraph, and its runs of words grow as the square of its length.
_MAX_WORDS = 12
# What each further word adds to a shared phrase: "say 8" in four labels beats "8" in five.
_WORD_BONUS = 0.4

_FILLER = "a|about|after|an|and|as|at|before|by|for|from|in|is|of|on|or|related|the|to|with"
_LINKING = "but|especially|if|mostly|often|usually|when|where|which"
_VERB = "add|say|predicts?|promotes?|suppress(?:es)?"
_NEGATION = re.compile(r"\b(?:no|not|non|never|without|suppress\w*|inhibit\w*)\b|n't", re.I)


def own_name(groups: Sequence[Members]) -> str:
    """What the labels that a person typed have in common, else the strongest member's."""
    labels = [g.labels[n] for g, nodes in groups for n in _ranked(g, nodes) if n in g.own_labels]
    if len(set(labels)) > 1 and (phrase := common_phrase(labels)):
        return phrase
    return shorten(plain_text(labels[0]), MAX_OWN_LENGTH) if labels else ""


def fitting_phrase(groups: Sequence[Members]) -> str:
    """The phrase that the members' labels share, or ``""`` if none speaks for the group.

    People's labels need only be alike. Of automatic labels only shared words count: those of a
    quarter of the members if they relate to the prompt or the answer, and else of half.
    """
    # A graph in which the step has no label has no say, or the others' would pass for people's.
    groups = [(graph, nodes) for graph, nodes in groups if not all(map(graph.lacks_label, nodes))]
    nodes = [(graph, node) for graph, members in groups for node in _ranked(graph, members)]
    labels = ["" if graph.lacks_label(node) else graph.labels[node] for graph, node in nodes]
    if not any(labels):
        return ""
    topic = frozenset().union(*(topic_words(graph) for graph, _ in groups))
    count = len(labels)
    # In any graph, since labels that were fetched for a few features are automatic too.
    labels = [
        "" if says_nothing(*node) and not shares_word(label, topic) else label
        for node, label in zip(nodes, labels, strict=True)
    ]
    if not all(_is_automatic(graph) for graph, _ in groups):
        related = [label if shares_word(label, topic) else "" for label in labels]
        return common_phrase(labels) or common_phrase(related, count / 4) or ""
    phrases = shared_phrases(tuple(labels))
    for phrase, support in phrases:
        if shares_word(phrase, topic) and support >= max(count / 4, min(count / 2, 2)):
            return phrase
    return next((p for p, support in phrases if support >= max(count / 2, min(count, 2))), "")


def narrower_phrase(graph: AttributionGraph, nodes: Indices, phrase: str) -> str:
    """What two labels, and a quarter of them, say beyond ``phrase``; ``""`` if nothing.

    It must extend ``phrase``, as "ordinal numbers" does "numbers", or be on the prompt's topic.
    """
    labels = [
        graph.labels[node]
        for node in _ranked(graph, nodes)
        if not (graph.lacks_label(node) or says_nothing(graph, node))
    ]
    known = content_words(phrase)
    for other, support in shared_phrases(tuple(labels)):
        news = [word for word in content_words(other) - VAGUE_WORDS if not shares_word(word, known)]
        is_telling = news and not any(re.fullmatch(f"{_FILLER}|{_LINKING}", w) for w in news)
        is_related = shares_word(other, known | topic_words(graph))
        if is_telling and is_related and support >= max(2, len(labels) / 4):
            return other
    return ""


def topic_words(graph: AttributionGraph) -> frozenset[str]:
    """The content words of the prompt and of the likeliest answers, in lower case."""
    return graph.derived(_topic_words)


def _topic_words(graph: AttributionGraph) -> frozenset[str]:
    prompt = "".join(graph.tokens[1:] if on_start_token(graph).any() else graph.tokens)
    answers = [graph.outputs[n] for n in np.argsort(-graph.probabilities, kind="stable")[:ANSWERS]]
    return content_words(" ".join([prompt, *answers]))


def _ranked(graph: AttributionGraph, nodes: Indices) -> list[int]:
    """By influence, since of labels that fit equally well the first wins."""
    order = np.argsort(-graph.derived(logit_influence)[nodes], kind="stable")
    return list(nodes[order].tolist())


def _is_automatic(graph: AttributionGraph) -> bool:
    """Whether so many features have a label that a program must have written them."""
    labelled = np.fromiter(map(bool, graph.labels), bool)
    return bool(labelled[graph.is_feature].mean() > AUTOMATIC)


def says_nothing(graph: AttributionGraph, node: int) -> bool:
    """Whether ``node`` fires on any token, or has the label of a feature without a pattern."""
    return bool(graph.derived(fires_anywhere)[node] or _NO_PATTERN.search(graph.labels[node]))


def common_phrase(labels: Sequence[str], needed: float | None = None) -> str | None:
    """The label, or part of one, that fits most of ``labels``. The first wins a tie.

    Args:
        labels: One for each member of a group; empty for a member that has none.
        needed: How many labels the phrase must fit. By default half of those that are filled
            in, and a fifth of all.

    Returns:
        The phrase; two, if one leaves too many labels out; or None if that is not enough.

    >>> common_phrase(["Texas cities", "", "Texas-related", "places in Texas"])
    'Texas'
    """
    texts = [text for label in labels if (text := plain_text(label))]
    if not texts:
        return None
    needed = needed or max(len(texts) / 2, len(labels) * _MIN_SUPPORT)
    first, rest = _best_phrase(texts)
    support = len(texts) - len(rest)
    if rest and support < max(needed, 2):
        second, unfitted = _best_phrase(rest)
        if len(both := f"{first}; {second}") <= MAX_LENGTH and len(texts) - len(unfitted) >= needed:
            return both
    return first if support >= needed else None


@functools.lru_cache(maxsize=256)  # the sizes of a slider have most groups in common
def shared_phrases(labels: tuple[str, ...]) -> tuple[tuple[str, int], ...]:
    """Parts of ``labels``, best first, each with the number of labels that hold all its words.

    >>> shared_phrases(("Numbers and dates", "ordinal numbers", "a number", "code"))[0]
    ('Numbers', 3)
    """
    texts = [text for label in labels if (text := plain_text(label))]
    parts = [part for text in dict.fromkeys(texts) for part in _clauses(text)]
    parts += _shared_runs(texts) + re.findall(r"\w+", " ".join(texts))
    found = []
    for part in dict.fromkeys(parts):
        words = content_words(part) - VAGUE_WORDS
        if words and len(part) <= MAX_LENGTH and part.split()[-1].casefold() not in VAGUE_WORDS:
            negated = bool(_NEGATION.search(part))
            alike = [text for text in texts if bool(_NEGATION.search(text)) == negated]
            support = sum(all(shares_word(text, [word]) for word in words) for text in alike)
            found.append((support * (1 + _WORD_BONUS * min(len(words), 3)), part, support))
    # Of two that fit alike, "numbers" beats "a number".
    found.sort(key=lambda entry: (-entry[0], entry[1].split()[0].casefold() in FUNCTION_WORDS))
    return tuple((part, support) for _, part, support in found)


def _best_phrase(texts: list[str]) -> tuple[str, list[str]]:
    """The phrase, and the texts that it does not fit."""

    def merit(phrase: str) -> float:
        excess = max(len(phrase) / _COMFORTABLE_LENGTH, 1)
        return math.fsum(likeness(phrase, text) for text in texts) / math.sqrt(excess)

    clauses = [clause for text in dict.fromkeys(texts) for clause in _clauses(text)]
    best = max(clauses + (_shared_runs(texts) if len(texts) > 1 else []), key=merit)
    name = re.sub(rf"(?i)(?: (?:{_FILLER}))+…$", "…", shorten(best, MAX_LENGTH))
    rest = [text for text in texts if not _fits(best, text)]
    return name if re.search(r"\w|“", name) else quoted(name), rest


def _fits(phrase: str, text: str) -> bool:
    if phrase in _clauses(text):
        return True
    if bool(_NEGATION.search(phrase)) != bool(_NEGATION.search(text)):
        return False
    # "say A" has a word in common with "say B", but not the one that matters.
    subjects = (re.sub(rf"(?i)^(?:{_VERB}|on) ", "", words) for words in (phrase, text))
    return likeness(*subjects) >= _RELATED or f" {phrase.casefold()} " in f" {text.casefold()} "


def _clauses(text: str) -> Iterator[str]:
    """The text, the same without a closing aside, and each of its alternatives."""
    yield text
    yield (text := re.sub(r"(?<=[\w”]) \([^()]*\)?$", "", text))
    if not _NEGATION.search(text) and "(" not in text:
        # Between letters only: "4 / 5" is no list.
        yield from re.split(r"(?<=[^\W\d_]{2})(?: ?/ ?|[;,] (?:and |or )?)(?=[^\W\d_]{2})", text)


def _shared_runs(texts: list[str]) -> list[str]:
    """Runs of words that several texts share, each as long as those texts allow."""
    counts: Counter[str] = Counter()
    spelling: dict[str, str] = {}
    for text in texts:
        # "big, not small" must not count towards "small".
        affirmed = _NEGATION.split(re.sub(r" \([^()]*\)?", "", text))[0]
        words = re.findall(r"[^\s,;/()]+", affirmed.replace("-related", ""))[:_MAX_WORDS]
        runs = [run for run in _runs(words) if run in text]
        counts.update({run.casefold() for run in runs})
        for run in runs:
            spelling.setdefault(run.casefold(), run)
    shared = [key for key in spelling if counts[key] > 1]
    # Where a run only ever occurs within a longer one, it is a fragment.
    fragments = {
        (part, counts[key]) for key in shared for part in _runs(key.split()) if part != key
    }
    return [spelling[key] for key in shared if (key, counts[key]) not in fragments]


def _runs(words: list[str]) -> list[str]:
    return [
        " ".join(words[start:stop])
        for start in range(len(words))
        for stop in range(start + 1, len(words) + 1)
        if _stands_alone(words[start:stop])
    ]


def _stands_alone(words: list[str]) -> bool:
    text = "".join(words)
    return not (
        re.fullmatch(rf"(?i){_FILLER}|\W+", words[0])
        or re.fullmatch(rf"(?i){_FILLER}|{_VERB}|\W+", words[-1])
        or text.count("“") != text.count("”")
    )
