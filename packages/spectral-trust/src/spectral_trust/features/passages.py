"""Which rows ask about the same passage, in a table that has no column of groups.

Prompts are not stored, so each row keeps a code for each of its sentences.
"""

import hashlib
import re
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import DisjointSet
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

Codes = NDArray[np.int64]

_SENTENCE_END = re.compile("[.!?:;\n\u3002\uff01\uff1f\uff1a]")
# A code's low bits are the sentence's length in bytes, and the others a hash of it.
_LONGEST = 0xFFFF
# Shared text is a passage if it has this many bytes, or is this share of its rows' own text.
_PASSAGE_BYTES, _PASSAGE_SHARE = 200, 1 / 3
# Chains of shared passages stop at this share of the rows, which is one fold.
_LARGEST_CHAIN = 1 / 5


def sentence_codes(passages: Sequence[str]) -> list[int]:
    """A number for each distinct sentence of a row's passages."""
    text = "\n".join(passages)
    sentences = {" ".join(piece.split()) for piece in _SENTENCE_END.split(text.casefold())} - {""}
    return sorted(_code(sentence.encode(errors="backslashreplace")) for sentence in sentences)


def _code(sentence: bytes) -> int:
    hashed = int.from_bytes(hashlib.sha256(sentence).digest()[:8], signed=True)
    return hashed & ~_LONGEST | min(len(sentence), _LONGEST)


def joined_by_passage(groups: NDArray[np.str_], sentences: Sequence[Codes]) -> NDArray[np.str_]:
    """Join the groups of rows that share a passage, the longest passages first.

    Args:
        groups: Each row's group, ``(rows,)``.
        sentences: Each row's ``sentence_codes``; empty for a row whose group is to stay as it is.

    Returns:
        The new groups. Where rows quote several passages each, joining them all would leave no
        folds, so some passages are then left in more than one group.
    """
    # A set's size is its number of rows, so the rows of each given group are joined first.
    _, first_rows, own = np.unique(groups, return_index=True, return_inverse=True)
    joined = DisjointSet(range(len(groups)))
    for row, first in enumerate(first_rows[own].tolist()):
        joined.merge(first, row)
    for rows in shared_passages(sentences):
        size = sum(joined.subset_size(root) for root in {joined[row] for row in rows})
        if size <= max(len(rows), _LARGEST_CHAIN * len(groups)):
            for row in rows:
                joined.merge(rows[0], row)
    return groups[[joined[row] for row in range(len(groups))]]


def shared_passages(sentences: Sequence[Codes]) -> Iterator[list[int]]:
    """The rows of each passage that several rows hold, from the longest passage to the shortest.

    A passage is the sentences that occur in exactly the same rows. A standing instruction is
    none: that is text which most rows have, or which many have as the lesser part of a prompt.
    """
    codes = np.concatenate(list(sentences))
    owners = np.repeat(np.arange(len(sentences)), list(map(len, sentences)))
    order = np.argsort(codes, kind="stable")
    distinct, starts, counts = np.unique(codes[order], return_index=True, return_counts=True)
    lengths: dict[tuple[int, ...], int] = {}
    for index in np.flatnonzero(counts > 1):
        holders = tuple(owners[order[starts[index] : starts[index] + counts[index]]].tolist())
        lengths[holders] = lengths.get(holders, 0) + int(distinct[index] & _LONGEST)

    own_text = np.bincount(owners, codes & _LONGEST, len(sentences))
    total, passages = np.count_nonzero(own_text), []
    for holders in sorted(lengths, key=len, reverse=True):
        rows, length = list(holders), lengths[holders]
        share = length / own_text[rows].mean()
        if 2 * len(rows) > total or (len(rows) > _LARGEST_CHAIN * total and share < 1 / 2):
            own_text[rows] -= length
        elif length >= _PASSAGE_BYTES or share >= _PASSAGE_SHARE:
            passages.append((length, rows))
    return (rows for _, rows in sorted(passages, reverse=True))


def joined_by_prompt(groups: NDArray[np.str_], prompts: NDArray[np.str_]) -> NDArray[np.str_]:
    """Groups that share a prompt become one, or a fold could learn another's labels by heart.

    Where that would join most rows, as a standing instruction does, prompts are not what sets
    the rows apart, and the groups stay as given.
    """
    names, own = np.unique(groups, return_inverse=True)
    _, first_rows, asked = np.unique(prompts, return_index=True, return_inverse=True)
    links = coo_array((np.ones(len(own)), (own, own[first_rows[asked]])), shape=(len(names),) * 2)
    _, pieces = connected_components(links, directed=False)
    grown = np.bincount(pieces) > 1
    if (2 * np.bincount(pieces[own])[grown] > len(groups)).any():
        return groups
    joined: NDArray[np.str_] = names[np.unique(pieces, return_index=True)[1]][pieces[own]]
    return joined
