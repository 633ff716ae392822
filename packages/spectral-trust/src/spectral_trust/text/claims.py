"""The part of a response that claims something: not its reasoning, citations or emphasis."""

import re
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from spectral_trust.errors import NothingToCheckError
from spectral_trust.text.citations import find_citations
from spectral_trust.text.reasoning import blanked, reasoning_ranges
from spectral_trust.text.sentences import Range, compositions

_EMPHASIS = re.compile(r"(?<![\w*])\*\*(?=[^\s*])|(?<=[^\s*])\*\*(?![\w*])")


@dataclass(frozen=True)
class Unchecked:
    """A part of a response that was not checked, ``response[start:end]``, and ``why``."""

    start: int
    end: int
    text: str
    why: Literal["reasoning", "citation", "tool call"]


class Claims:
    """What is checked of ``response``. ``passages`` help to tell citations from values.

    Attributes:
        response: The text as it was given.
        text: What the reader is shown of it, with its accents composed.
        citations: Its citation markers.
        unchecked: All that ``text`` leaves out, but for emphasis and spaces.

    >>> Claims("<think>Hm.</think> It opened in **1932** [2].").text
    'It opened in 1932.'
    """

    def __init__(self, response: str, passages: Sequence[str] = ()) -> None:
        self.response = response
        reasoning = reasoning_ranges(response, cautious=True)
        said = blanked(response, reasoning)
        if not said.strip():
            but = ", but for its reasoning" * bool(reasoning)
            raise NothingToCheckError(f"the response is empty{but}")
        self.citations = find_citations(said, passages)
        unchecked = [Unchecked(a, b, response[a:b], "reasoning") for a, b in reasoning]
        unchecked += [Unchecked(c.start, c.end, c.text, "citation") for c in self.citations]
        self.unchecked = sorted(unchecked, key=lambda part: part.start)

        # What is shown for each character, and where the characters that it stands for end.
        shown, ends = list(said), list(range(1, len(said) + 1))
        for start, end, composed in compositions(said):
            shown[start:end], ends[start] = [composed, *[""] * (end - start - 1)], end
        for start, end in self._left_out(said, reasoning):
            shown[start:end] = [""] * (end - start)
        self._places = [(at, ends[at]) for at, piece in enumerate(shown) for _ in piece]
        self.text = "".join(shown)
        if not self.text.strip():
            raise NothingToCheckError("the response is empty, but for its citations")

    def in_response(self, start: int, end: int) -> Range:
        """Where the characters ``start`` to ``end`` of ``text`` lie in the whole response."""
        first = self._places[start][0] if start < len(self._places) else len(self.response)
        return first, self._places[end - 1][1] if end > start else first

    def in_text(self, offset: int) -> int:
        """Where in ``text`` the first character stands that is at or after ``offset``."""
        return bisect_left(self._places, (offset, 0))

    def _left_out(self, said: str, reasoning: Sequence[Range]) -> list[Range]:
        ranges = [match.span() for match in _EMPHASIS.finditer(said)]
        if reasoning:  # the space around it goes with it, but one is left between two words
            ranges += [(0, len(said) - len(said.lstrip())), (len(said.rstrip()), len(said))]
        for start, end in reasoning:
            neighbours = said[start - 1 : start] + said[end : end + 1]
            ranges.append((start + (len(neighbours.strip()) == 2), end))
        for citation in self.citations:
            has_link = said.startswith("(", citation.end)  # which is checked, as a word of its own
            has_space = said[citation.start - 1 : citation.start] == " " and not has_link
            ranges.append((citation.start - has_space, citation.end))
        # A list such as "Sources: [1], [2]" leaves no commas behind.
        between = ((one.end, other.start) for one, other in pairwise(self.citations))
        return ranges + [(start, end) for start, end in between if said[start:end] in (",", ", ")]
