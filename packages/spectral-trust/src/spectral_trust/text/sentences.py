"""A text's sentences and words, as ranges of its characters."""

import re
from itertools import pairwise

Range = tuple[int, int]

# Chinese and Japanese put no spaces between words, so each character counts as one.
_UNSPACED = "\u2e80-\u9fff\uf900-\ufaff"
# What \w leaves out of words: accents, the vowel signs of Hebrew, Arabic, the Indic scripts and
# Thai, the soft hyphen, and the invisible joiners of Persian.
_MARKS = (
    "\u0300-\u036f\u0591-\u05bd\u05bf\u05c1\u05c2\u05c7\u064b-\u065f\u0670"
    "\u0900-\u0963\u0966-\u0eff\xad\u200c"
)
_LETTER = rf"(?:[^\W{_UNSPACED}]|[{_MARKS}])"
_WORD = re.compile(
    rf"{_LETTER}+(?:(?:['\u2019-]|(?<=\d)[.,:](?=\d)){_LETTER}+)*|(?=\w)[{_UNSPACED}]"
)
_END = re.compile(r"""[.!?]["'\u201d\u2019)\]]*[ \t]+(?=[^\sa-z])|[\u3002\uff01\uff1f]+|\n+""")
# A full stop after an initial, a title or the number of a list item ends no sentence.
_NO_END = re.compile(
    r"(?:\b(?:[A-Z]|Mrs?|Ms|Dr|St|Mt|No|Jr|Sr|Gen|Gov|Sen|Rep|Rev|Prof|vs|e\.g|i\.e|ca?|approx"
    r"|Jan|Feb|Aug|Sept?|Oct|Nov|Dec)|(?:^|\n)[ \t]*\d{1,2})\Z"
)


def word_ranges(text: str) -> list[Range]:
    """Where each word starts and ends. "3,500", "don't" and "well-known" are one word each."""
    return [match.span() for match in _WORD.finditer(text)]


def sentence_ranges(text: str) -> list[Range]:
    """Where each sentence or line starts and ends, without the space around it.

    >>> sentence_ranges("Dr. Lee left. She is 40.")
    [(0, 13), (14, 24)]
    """
    cuts = [
        match.end()
        for match in _END.finditer(text)
        if match[0][0] != "." or not _NO_END.search(text, max(match.start() - 8, 0), match.start())
    ]
    pieces = ((start, text[start:end]) for start, end in pairwise([0, *cuts, len(text)]))
    return [
        (start + len(piece) - len(piece.lstrip()), start + len(piece.rstrip()))
        for start, piece in pieces
        if piece.strip()
    ]
