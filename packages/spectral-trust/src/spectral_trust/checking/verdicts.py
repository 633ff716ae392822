"""What is said of a checked response."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any


@dataclass(frozen=True)
class Unsupported:
    """Whole words that the context does not support: ``response[start:end]``.

    ``probability`` is that of the least supported of them.
    """

    start: int
    end: int
    text: str
    probability: float


@dataclass(frozen=True)
class Evidence:
    """The sentence or JSON field that the reader relied on: ``context[passage][start:end]``.

    For a chat, ``passage`` is the message's position. It shows where the reader looked, also
    when what stands there does not support the sentence.
    """

    passage: int
    start: int
    end: int
    text: str


@dataclass(frozen=True)
class Sentence:
    """``response[start:end]``, the probability that it holds unsupported words, and its source."""

    start: int
    end: int
    probability: float
    evidence: Evidence


@dataclass(frozen=True)
class Checked:
    """The verdict on one response. ``str()`` of it is the response with its marks in brackets.

    Attributes:
        response: The text that was checked.
        probability: That some of it is unsupported.
        flagged: Whether ``probability`` reaches the detector's threshold.
        unsupported: The marked words. There are some exactly when the response is flagged.
        sentences: Every sentence, in order.
    """

    response: str
    probability: float
    flagged: bool
    unsupported: Sequence[Unsupported]
    sentences: Sequence[Sentence]

    def to_dict(self) -> dict[str, Any]:
        """The JSON values that ``gsp-cli score`` adds to a row."""
        return {name: value for name, value in asdict(self).items() if name != "response"}

    @classmethod
    def from_dict(cls, response: str, added: Mapping[str, Any]) -> "Checked":
        """The verdict on ``response`` that ``to_dict`` described."""
        marks = [Unsupported(**mark) for mark in added["unsupported"]]
        sentences = [
            Sentence(**one | {"evidence": Evidence(**one["evidence"])})
            for one in added["sentences"]
        ]
        return cls(response, added["probability"], added["flagged"], marks, sentences)

    def pieces(
        self, start: int = 0, end: int | None = None
    ) -> list[tuple[str, Unsupported | None]]:
        """``response[start:end]`` cut at its marks: each piece's text, and its mark if any."""
        end = len(self.response) if end is None else end
        pieces: list[tuple[str, Unsupported | None]] = []
        for mark in self.unsupported:
            if start <= mark.start < end:
                pieces += [(self.response[start : mark.start], None), (mark.text, mark)]
                start = mark.end
        return [piece for piece in [*pieces, (self.response[start:end], None)] if piece[0]]

    def __str__(self) -> str:
        return "".join(f"[[{text}]]" if mark else text for text, mark in self.pieces())
