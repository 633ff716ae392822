"""A text's sentences, words, accents and code, as ranges of its characters."""

import re
import unicodedata
from bisect import bisect_right
from itertools import pairwise

import regex

Range = tuple[int, int]

# Chinese and Japanese put no spaces between words, so each character counts as one.
_UNSPACED = r"[\p{Han}\u2e80-\u9fff]"
_FIRST = rf"[[\p{{L}}\p{{N}}_]--{_UNSPACED}]"
# Within a word there are also accents and vowel signs, invisible joiners and the soft hyphen.
_RUN = rf"{_FIRST}[{_FIRST}\p{{M}}\p{{Join_Control}}\xad]*"
_WORD = regex.compile(
    rf"{_RUN}(?:(?:['\u2019-]|(?<=\d)[.,:](?=\d)){_RUN})*|(?=[\p{{L}}\p{{N}}]){_UNSPACED}\p{{M}}*",
    regex.VERSION1,
)
# A character with its marks, or a Hangul syllable. Unicode's stream-safe text has up to 30 marks.
_CLUSTER = regex.compile(r"(?s).[\p{M}\u1160-\u11ff]{1,30}|[^\0-\x7f]")
_CODE = re.compile(r"(?s)```.*?```|`[^`\n]+`")
_END = re.compile(
    r"""[.!?]["'\u201d\u2019)\]]*[ \t]+(?=[^\sa-z]|[a-z][\u0300-\u036f])"""
    r"|[\u3002\uff01\uff1f]+|\n+"
)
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


def compositions(text: str) -> list[tuple[int, int, str]]:
    """The start and end of each character that Unicode's NFC writes in another way, and that way.

    >>> compositions("cafe\\u0301")
    [(3, 5, 'é')]
    """
    if unicodedata.is_normalized("NFC", text):
        return []
    clusters = (
        (match, unicodedata.normalize("NFC", match[0])) for match in _CLUSTER.finditer(text)
    )
    return [(match.start(), match.end(), nfc) for match, nfc in clusters if nfc != match[0]]


def composed(text: str) -> str:
    """``text`` with each letter and its accents as one character, as keyboards write it."""
    if unicodedata.is_normalized("NFC", text):
        return text
    return str(_CLUSTER.sub(lambda match: unicodedata.normalize("NFC", match[0]), text))


class CodeSpans:
    """Markdown's code spans and fenced blocks in a text. ``in`` asks about an offset."""

    def __init__(self, text: str) -> None:
        self._edges = [edge for match in _CODE.finditer(text) for edge in match.span()]

    def __contains__(self, offset: int) -> bool:
        return bisect_right(self._edges, offset) % 2 == 1
