"""A context as the reader sees it: statements, each tied to the characters that it came from."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from spectral_trust.text.sentences import Range, composed, sentence_ranges

_STRING = r'"(?:[^"\\]|\\.)*"'
_FIELD = re.compile(rf"(?:({_STRING})\s*:\s*)?({_STRING}|[\[{{]|[^\s,\]}}]+)|([\]}}])")
# A text without sentence ends is cut at a space, or failing that anywhere outside a JSON escape.
_ESCAPE = r"(?i:\\ud[89ab]\w\w)?\\u\w{4}|\\\S"
_SHORT_RUN = re.compile(rf"(?s)\S.{{0,599}}(?:(?=\s)|\Z)|(?:{_ESCAPE}|\S){{1,600}}")
_KEY_BREAK = re.compile(r"(?<=[a-z]{2})(?=[A-Z][a-z]{2})|_")


@dataclass(frozen=True)
class Statement:
    """A sentence of a passage, or a field of a passage that is JSON.

    ``shown`` is what the reader gets, with its accents composed and the space after it.
    ``literal`` is "true", "false" or "null" for a field with that value, and empty otherwise.
    """

    passage: int
    start: int
    end: int
    shown: str
    literal: str = ""

    @property
    def is_quotable(self) -> bool:
        """Whether it is the user's text, and not a heading that we added or a field left out."""
        return bool(self.shown) and self.end > self.start

    @property
    def asks(self) -> bool:
        """Whether it is a question and nothing else."""
        return self.shown.rstrip().endswith(("?", "\uff1f")) and ". " not in self.shown


def read_statements(passages: Sequence[str]) -> list[Statement]:
    """The statements of all passages. The passages are sorted, so their order changes nothing."""
    numbered = reversed(list(enumerate(passages)))
    first = {composed(text): index for index, text in numbered if text.strip()}
    statements = []
    for place, (_, index) in enumerate(sorted(first.items()), 1):
        text = passages[index]
        if len(first) > 1:
            gap = "\n\n" if place > 1 else ""
            statements.append(Statement(index, 0, 0, f"{gap}passage {place}:"))
        statements += _fields(index, text) if _is_json(text) else _sentences(index, text)
    return [s if s.shown.isascii() else replace(s, shown=composed(s.shown)) for s in statements]


def _is_json(text: str) -> bool:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return False
    return isinstance(value, dict | list) and bool(value)


def _short_sentences(text: str) -> list[Range]:
    sentences = sentence_ranges(text)
    return [run.span() for sentence in sentences for run in _SHORT_RUN.finditer(text, *sentence)]


def _sentences(index: int, text: str) -> Iterator[Statement]:
    ranges = _short_sentences(text)
    for (start, end), (following, _) in pairwise([*ranges, (ranges[-1][1], 0)]):
        yield Statement(index, start, end, text[start:following])


def _fields(index: int, text: str) -> Iterator[Statement]:
    """JSON in plain words, one field a line, since a small reader matches words and not keys."""
    for field in _FIELD.finditer(text):
        key, value = _plain_key(field[1]), field[2]
        label = f"{key}: " if key else ""
        if value is None:
            yield Statement(index, 0, 0, "\n")
        elif value in ("[", "{"):
            yield Statement(index, 0, 0, f"{key}:\n" if key else "")
        elif value in ("true", "false", "null") and key:
            # The reader goes left to right, so a denial must come before what it denies.
            shown = {"true": f"has {key}\n", "false": f"no {key}\n", "null": ""}[value]
            yield Statement(index, *field.span(), shown, value)
        elif value[0] != '"' or not (ranges := _short_sentences(value[1:-1])):
            yield Statement(index, *field.span(), f"{label}{value}\n")
        else:
            offset, last = field.start(2) + 1, len(ranges) - 1
            for place, (start, end) in enumerate(ranges):
                said = (
                    json.loads(f'"{value[1 + start : 1 + end]}"').encode(errors="replace").decode()
                )
                yield Statement(
                    index,
                    offset + start if place else field.start(),
                    field.end() if place == last else offset + end,
                    ("" if place else label) + said + ("\n" if place == last else " "),
                )


def _plain_key(quoted: str | None) -> str:
    key = json.loads(quoted).encode(errors="replace").decode() if quoted else ""
    words = _KEY_BREAK.split(key)
    return " ".join(words).lower() if len(words) > 1 else str(key)
