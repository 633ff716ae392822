"""Where a reasoning model's thinking ends and its answer begins."""

import re
from collections.abc import Sequence

from spectral_trust.text.sentences import CodeSpans, Range

_CLOSING_TAGS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "<reasoning>": "</reasoning>",
    "<seed:think>": "</seed:think>",
    "\u25c1think\u25b7": "\u25c1/think\u25b7",
    "[THINK]": "[/THINK]",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|channel>thought": "<channel|>",
    # gpt-oss writes each channel as a message of its own.
    "<|channel|>analysis<|message|>": "<|end|>",
}
_ANY_CASE = re.IGNORECASE | re.ASCII
_CLOSERS = {
    tag.lower(): re.compile(re.escape(end), _ANY_CASE) for tag, end in _CLOSING_TAGS.items()
}
_OPENING = re.compile("|".join(map(re.escape, _CLOSING_TAGS)), _ANY_CASE)
_CLOSING = re.compile(
    "|".join(re.escape(tag) for tag in _CLOSING_TAGS.values() if tag != "<|end|>"), _ANY_CASE
)
_OPEN_AT_END = re.compile(rf"({_OPENING.pattern})\s*\Z", _ANY_CASE)
_FINAL_CHANNEL = re.compile(r"(<\|start\|>assistant)?<\|channel\|>final<\|message\|>")
REASONING_TAG = re.compile(
    f"{_FINAL_CHANNEL.pattern}|{_OPENING.pattern}|{_CLOSING.pattern}", _ANY_CASE
)
# What `ollama run` prints. If it is cut off, only the line break tells it from an answer.
_OLLAMA = re.compile(r"(?s)\s*(Thinking\.\.\.(?:.*?\.\.\.done thinking\.|(?P<cut>\r?\n.*)))")
_QUOTES = ("``", '""', "''", "\u201c\u201d", "\u2018\u2019")


def open_tag(prompt: str) -> str:
    """The reasoning tag that a rendered prompt ends with, and the space after it; or ``""``.

    >>> open_tag("Assistant: <think>\\n"), open_tag("Assistant: <think></think>")
    ('<think>\\n', '')
    """
    found = _OPEN_AT_END.search(prompt)
    return found[0] if found else ""


def closing_tag(opening: str) -> str:
    """The tag that ends the reasoning which ``opening`` begins."""
    tag = opening.strip()
    usual = next(end for start, end in _CLOSING_TAGS.items() if start.lower() == tag.lower())
    return usual.upper() if tag.isupper() else usual


def begins_reasoning(response: str) -> bool:
    """Whether ``response`` opens with a reasoning tag of its own."""
    return bool(_OPENING.match(response.lstrip()))


def without_reasoning(response: str, *, opened: bool = False) -> str:
    """``response`` with its reasoning turned to spaces, so that the rest keeps its offsets.

    >>> without_reasoning("<think>Rome?</think>Paris").lstrip()
    'Paris'
    >>> without_reasoning("Rome? Or", opened=True).strip()
    ''
    """
    return blanked(response, reasoning_ranges(response, opened=opened))


def blanked(text: str, ranges: Sequence[Range]) -> str:
    """``text`` with spaces in ``ranges``, which are in order and do not overlap."""
    pieces, position = [], 0
    for start, end in ranges:
        pieces += [text[position:start], " " * (end - start)]
        position = end
    return "".join([*pieces, text[position:]])


def reasoning_ranges(response: str, *, opened: bool = False, cautious: bool = False) -> list[Range]:
    """Where ``response`` reasons, tags included. A tag in code or in quotes is only mentioned.

    Args:
        response: What the model wrote.
        opened: Whether the prompt ended inside reasoning. A closing tag that comes before any
            opening one shows the same.
        cautious: Whether to leave in the answer what may belong to it: a tag in the middle of a
            sentence, and reasoning that is never closed, unless a tag opens the response with it.
    """
    code = CodeSpans(response)

    def find(pattern: re.Pattern[str], start: int, *, inside: bool = False) -> re.Match[str] | None:
        for tag in pattern.finditer(response, start):
            before = response[max(tag.start() - 2, 0) : tag.start()]
            after = response[tag.end() : tag.end() + 1]
            is_quoted = before[-1:] + after in _QUOTES
            in_prose = cautious and _is_in_sentence(before, after, pattern is _CLOSING)
            # Reasoning may leave a fence open, so within it only quotes count.
            if not is_quoted and (inside or not (in_prose or tag.start() in code)):
                return tag
        return None

    ranges: list[Range] = []
    opening, closing = find(_OPENING, 0), find(_CLOSING, 0, inside=opened)
    if (ollama := _OLLAMA.match(response)) and not (cautious and ollama["cut"]):
        ranges.append(ollama.span(1))
    elif closing and (opened or not opening or closing.start() < opening.start()):
        ranges.append((0, closing.end()))
    elif opened:
        return [(0, len(response))]
    while opening := find(_OPENING, ranges[-1][1] if ranges else 0):
        closing = find(_CLOSERS[opening[0].lower()], opening.end(), inside=True)
        if cautious and not closing and response[: opening.start()].strip():
            break
        ranges.append((opening.start(), closing.end() if closing else len(response)))
    headers = _FINAL_CHANNEL.finditer(blanked(response, ranges))
    return sorted([*ranges, *(header.span() for header in headers)])


def _is_in_sentence(before: str, after: str, closes: bool) -> bool:
    """Models put a tag on a line of its own or right against their text, and not between words."""
    if before[-1:] != " " or not before.strip():
        return False
    return after not in ("", "\n", "\r") if closes else before[0].isalnum()
