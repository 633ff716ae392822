"""How alike labels are, from their spelling alone. No model is loaded."""

import functools
import math
import re
from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from graph_skel.graph import Floats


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
def _trigrams(label: str) -> frozenset[str]:
    # Punctuation counts only in a label that has nothing else, such as "$".
    words = re.findall(r"\w+", label.casefold()) or label.split()
    return frozenset(f" {word} "[k : k + 3] for word in words for k in range(len(word)))
