"""The short phrase that best stands for a set of labels, in the labels' own words."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from graph_skel.labels.lexical import label_similarity
from graph_skel.labels.text import plain_text, shorten

MAX_LENGTH = 36
# Past this many characters, a phrase must fit its labels better to be chosen over a shorter one.
_COMFORTABLE_LENGTH = 20
# The trigram cosine from which two labels visibly have a word in common.
_RELATED = 0.3
_FILLER = re.compile(
    r"a|about|after|an|and|as|at|before|by|for|from|in|is|of|on|or|related|the|to|with|\W+"
)
_VERB = re.compile(r"say|predict|promotes?|suppress(es)?|add")
_NEGATION = re.compile(r"\b(no|not|non|never|without|suppress\w*|inhibit\w*)\b|n't", re.IGNORECASE)


def common_phrase(labels: Sequence[str]) -> str | None:
    """A label, or a part of one, that fits ``labels`` best; two, if that takes two.

    None if nothing fits half of them. Empty labels have no say.

    >>> common_phrase(["Texas cities", "", "Texas law", "places in Texas"])
    'Texas'
    """
    texts = [text for label in labels if (text := plain_text(label))]
    if not texts:
        return None
    first, fits = _best_phrase(texts)
    rest = [text for text, fit in zip(texts, fits, strict=True) if not fit]
    if len(rest) < len(texts) / 2:
        return first
    second, also_fits = _best_phrase(rest)
    both = f"{first} / {second}"
    if len(both) <= MAX_LENGTH and sum(fits) + sum(also_fits) >= len(texts) / 2:
        return both
    return first if sum(fits) >= len(texts) / 2 else None


def _best_phrase(texts: list[str]) -> tuple[str, list[bool]]:
    """The phrase, and whether it fits each text."""
    phrases = list(dict.fromkeys([*(p for t in texts for p in _clauses(t)), *_shared_runs(texts)]))
    similarity = label_similarity(phrases + texts)[: len(phrases), len(phrases) :]
    excess = np.array([len(phrase) / _COMFORTABLE_LENGTH for phrase in phrases]).clip(min=1)
    best = int(np.argmax(similarity.mean(axis=1) / np.sqrt(excess)))
    fits = [
        bool(cosine >= _RELATED) or phrases[best].casefold() in text.casefold()
        for text, cosine in zip(texts, similarity[best], strict=True)
    ]
    return shorten(phrases[best], MAX_LENGTH), fits


def _clauses(text: str) -> Iterator[str]:
    """The text, the same without a closing aside, and each of its alternatives."""
    yield text
    yield (text := re.sub(r"(?<=\S) \([^()]*\)?$", "", text))
    if not _NEGATION.search(text) and "(" not in text:
        # Between letters only: "4 / 5" is no list.
        yield from re.split(r"(?<=[^\W\d_]{2})(?: ?/ ?|[;,] )(?=[^\W\d_]{2})", text)


def _shared_runs(texts: list[str]) -> list[str]:
    """Runs of words that occur in several texts and can stand alone."""
    counts: Counter[str] = Counter()
    spelling: dict[str, str] = {}
    for text in texts:
        # "big, not small" must not count towards "small".
        words = re.findall(r"[^\s,;/()]+", _NEGATION.split(text)[0])
        runs = {
            " ".join(words[start:stop])
            for start in range(len(words))
            for stop in range(start + 1, min(start + 4, len(words)) + 1)
            if _stands_alone(words[start:stop])
        }
        counts.update({run.casefold() for run in runs if run in text})
        for run in sorted(runs):
            spelling.setdefault(run.casefold(), run)
    return [run for key, run in spelling.items() if counts[key] > 1]


def _stands_alone(words: list[str]) -> bool:
    first, last = words[0].casefold(), words[-1].casefold()
    if _FILLER.fullmatch(first) or _FILLER.fullmatch(last) or _VERB.fullmatch(last):
        return False
    text = "".join(words)
    return text.count("“") == text.count("”")
