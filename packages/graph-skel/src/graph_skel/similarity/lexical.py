"""How alike labels are, from their spelling alone. No model is loaded."""

import functools
import math
import re
from collections.abc import Collection, Sequence

import numpy as np
from scipy.sparse import csr_array

from graph_skel.columns import Floats

# Articles, prepositions and auxiliaries: English, and the commonest of a few other languages.
FUNCTION_WORDS = frozenset(
    re.findall(
        r"\w+",
        "a an the of in on at to by for from with as and or is are was were be been it its this "
        "that le la les de du des el los las un une una der die das est es ist 的 是",
    )
)
# Words that are true of any feature, and so say nothing of one.
VAGUE_WORDS = frozenset(
    re.findall(
        r"\w+",
        "feature features neuron neurons node nodes supernode group groups cluster step layer label"
        " labels token tokens word words text texts phrase phrases term terms model prompt context "
        "document documents documentation "
        "contexts input output outputs pattern patterns concept concepts information data content "
        "general generic common various other misc mixed none no draft related references mentions "
        "processing detection detector read carry combine say promote promotes predict prediction",
    )
)
# The trigram cosine from which two words are taken for forms of one, as "bee" and "bees" are.
SAME_WORD = 0.55


def label_similarity(labels: Sequence[str]) -> Floats:
    """Cosines between the labels' sets of letter trigrams, ``(n, n)``.

    Case and word order are ignored. An empty label is like nothing, itself included.

    >>> label_similarity(["currency", "Currencies", "Texas", ""])[0].round(2)
    array([1.  , 0.67, 0.  , 0.  ])
    """
    vocabulary: dict[str, int] = {}
    rows = [[vocabulary.setdefault(t, len(vocabulary)) for t in _trigrams(s)] for s in labels]
    sizes = np.array([len(row) for row in rows], dtype=np.intp)
    columns = np.array([column for row in rows for column in row], dtype=np.intp)
    counts = csr_array(
        (np.ones(len(columns)), columns, np.r_[0, sizes.cumsum()]),
        shape=(len(labels), len(vocabulary)),
    )
    cosines: Floats = (counts @ counts.T).toarray()
    cosines /= np.sqrt(np.outer(sizes, sizes).clip(min=1))
    return cosines


def likeness(first: str, second: str) -> float:
    """One entry of `label_similarity`, without the cost of a matrix."""
    a, b = _trigrams(first), _trigrams(second)
    return len(a & b) / math.sqrt(len(a) * len(b) or 1)


@functools.lru_cache(maxsize=4096)
def content_words(text: str) -> frozenset[str]:
    """The words and numbers of ``text``, in lower case, without `FUNCTION_WORDS`.

    >>> sorted(content_words("The sum of 36+59 is _95"))
    ['36', '59', '95', 'sum']
    """
    return frozenset(re.findall(r"\d+|[^\W\d_]+", text.casefold())) - FUNCTION_WORDS


def shares_word(text: str, words: Collection[str]) -> bool:
    """Whether ``text`` holds one of the lower-case ``words``, or another form of it.

    >>> shares_word("European politics", {"europe"}), shares_word("say 150", {"15"})
    (True, False)
    """
    return any(is_same_word(own, word) for own in content_words(text) for word in words)


@functools.lru_cache(maxsize=4096)
def is_same_word(one: str, other: str) -> bool:
    """Whether these are forms of one lower-case word, as "currency" and "currencies" are."""
    is_word = one.isalpha() and " " not in other
    return one == other or (is_word and one[:3] == other[:3] and likeness(one, other) >= SAME_WORD)


def is_filler(token: str) -> bool:
    """Whether ``token`` is a function word, white space or punctuation other than an operator."""
    return not content_words(token) and not re.search(r"[-+*/=<>^%$]", token)


@functools.lru_cache(maxsize=4096)
def _trigrams(label: str) -> frozenset[str]:
    # Punctuation counts only in a label that has nothing else, such as "$".
    words = re.findall(r"\w+", label.casefold()) or label.split()
    return frozenset(f" {word} "[k : k + 3] for word in words for k in range(len(word)))
