"""What a detector says of one response."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np

from spectral_trust.calls.schemas import CallFault
from spectral_trust.exchange import Exchange, Source, ToolCall
from spectral_trust.text.claims import Unchecked

Status = Literal["supported", "contradicted", "unsupported", "no_claim"]


@dataclass(frozen=True)
class Unsupported:
    """Whole words that the context does not support: ``response[start:end]``.

    ``probability`` is that of the least supported of them.
    """

    start: int
    end: int
    text: str
    probability: float


Pieces: TypeAlias = list[tuple[str, Unsupported | None]]


def cut_at_marks(text: str, start: int, marks: Sequence[Unsupported]) -> Pieces:
    """``text``, which stands at ``start`` in a response, cut at those of its ``marks`` in it."""
    pieces: Pieces = []
    done = 0
    for mark in marks:
        if done <= mark.start - start < len(text):
            pieces += [(text[done : mark.start - start], None), (mark.text, mark)]
            done = mark.end - start
    return [piece for piece in [*pieces, (text[done:], None)] if piece[0]]


@dataclass(frozen=True)
class Evidence:
    """The sentence or JSON field that the reader relied on: ``context[passage][start:end]``.

    For a chat, ``passage`` is the message's position. It shows where the reader looked, also
    when what stands there does not support the sentence. ``source`` says whose text it is, and
    ``call`` which call a tool's result answers.
    """

    passage: int
    start: int
    end: int
    text: str
    source: Literal["context", "system", "user", "tool"] = "context"
    call: ToolCall | None = None

    @classmethod
    def quoting(
        cls, exchange: Exchange, sources: Sequence[Source], passage: int, start: int, end: int
    ) -> "Evidence":
        """``exchange.passages[passage][start:end]``. ``sources`` are the exchange's."""
        text, source = exchange.passages[passage][start:end], sources[passage]
        return cls(exchange.passage_indices[passage], start, end, text, source.kind, source.call)


@dataclass(frozen=True)
class Sentence:
    """``response[start:end]``, and the probability that it holds unsupported words.

    ``evidence`` is ``None`` if nothing in the context bears on it, and ``status`` if the detector
    does not tell a contradiction from a lack of support.
    """

    start: int
    end: int
    probability: float
    evidence: Evidence | None
    status: Status | None = None

    def to_dict(self) -> dict[str, Any]:
        """The same as JSON values."""
        return {name: value for name, value in asdict(self).items() if name != "status" or value}


@dataclass(frozen=True)
class CheckedCitation:
    """One source that the marker ``response[start:end]`` names. ``[1, 3]`` gives two of these.

    Attributes:
        passage: Its position in the context, from 0; ``None`` if the context has no such passage.
        supports: Whether that passage supports the sentence, or its share of a sentence with
            several sources. ``None`` if the passage could not be read.
    """

    start: int
    end: int
    text: str
    passage: int | None
    supports: bool | None


@dataclass(frozen=True)
class CheckedTurn:
    """The assistant's turn at ``position`` in the messages: its ``verdict`` or an ``error``."""

    position: int
    verdict: "Verdict | None"
    error: str | None = None

    def to_dict(self) -> dict[str, Any]:
        """The position and the turn's text, with the values that a row gains."""
        if self.verdict is None:
            return {"position": self.position, **unscored_cells(str(self.error))}
        response = self.verdict.response
        return {"position": self.position, "response": response, **self.verdict.to_dict()}


def unscored_cells(cause: str) -> dict[str, Any]:
    """What a row gains in place of a verdict."""
    return {"probability": None, "flagged": None, "error": cause}


@dataclass(frozen=True)
class ArgumentScore:
    """One argument of a call, whose value is at ``response[start:end]``.

    ``score`` is greater for a value that is likelier to be wrong; 0 is an average token's.
    """

    tool: str
    name: str
    start: int
    end: int
    score: float


@dataclass(frozen=True)
class Verdict:
    """The verdict on one response. What its kind of detector cannot say is left empty.

    ``str()`` of it is the response with its marks in brackets.

    Attributes:
        response: The text that was judged.
        probability: That some of it is wrong or unsupported.
        flagged: Whether ``probability`` reaches ``threshold``.
        unsupported: The marked words. Only a flagged response has any.
        sentences: Every sentence in order, from a detector that marks words.
        unchecked: What such a detector left out of the response, and why.
        tokens: The response's tokens as text, from a detector of whole answers.
        token_scores: Each token's part of the log-odds, which are
            ``prior + whole_answer + sum(token_scores)``.
        whole_answer: The part from features that belong to no one token.
        prior: The log-odds of an average answer.
        has_tools: Whether the prompt offered tools, and the calls were examined.
        arguments: A score for each argument of each tool call.
        schema_faults: What is certainly wrong with those calls. These are facts: they play no
            part in ``probability`` or ``flagged``.
        threshold: The detector's, or the one that was asked for.
        citations: What each marker names, if the context is a list of passages. They play no part
            in ``probability`` or ``flagged`` either.
        turns: Each assistant turn, if every turn was checked. ``probability`` and ``flagged`` are
            then the worst turn's, and all else is about the last turn that has a verdict.
    """

    response: str
    probability: float
    flagged: bool
    unsupported: Sequence[Unsupported] = field(default_factory=list)
    sentences: Sequence[Sentence] = field(default_factory=list)
    unchecked: Sequence[Unchecked] = field(default_factory=list)
    tokens: Sequence[str] = field(default_factory=list)
    token_scores: Sequence[float] = field(default_factory=list)
    whole_answer: float = 0.0
    prior: float = 0.0
    has_tools: bool = False
    arguments: Sequence[ArgumentScore] = field(default_factory=list)
    schema_faults: Sequence[CallFault] = field(default_factory=list)
    threshold: float | None = None
    citations: Sequence[CheckedCitation] | None = None
    turns: Sequence[CheckedTurn] = field(default_factory=list)

    @property
    def suspect_argument(self) -> str | None:
        """The argument to look at first: one that breaks its schema, or else the highest scoring.

        It is named whether or not the response is flagged. It is ``None`` if there are no
        arguments, or if none of the detector's families scores single tokens.
        """
        if faulty := [fault.argument for fault in self.schema_faults if fault.argument]:
            return faulty[0]
        scored = [argument for argument in self.arguments if argument.score]
        return max(scored, key=lambda argument: argument.score).name if scored else None

    def raised_by(self, count: int = 5) -> list[tuple[str, float]]:
        """The tokens that raised the score most, with what each added to the log-odds."""
        # A character of several byte tokens is spelled by the last, and has the score of all.
        ends = [position for position, token in enumerate(self.tokens) if token]
        sums = np.diff(np.cumsum(self.token_scores)[ends], prepend=0).tolist()
        ranked = sorted(zip(filter(None, self.tokens), sums, strict=True), key=lambda x: -x[1])
        return [(token, added) for token, added in ranked[:count] if added > 0]

    def to_dict(self) -> dict[str, Any]:
        """The JSON values that ``gsp-cli score`` adds to a row."""
        added: dict[str, Any] = {"probability": self.probability, "flagged": self.flagged}
        if self.threshold is not None:
            added["threshold"] = self.threshold
        if self.sentences:
            added["unsupported"] = list(map(asdict, self.unsupported))
            added["sentences"] = [sentence.to_dict() for sentence in self.sentences]
            added["unchecked"] = list(map(asdict, self.unchecked))
        if self.citations is not None:
            added["citations"] = list(map(asdict, self.citations))
        if self.turns:
            added["turns"] = [turn.to_dict() for turn in self.turns]
        if self.has_tools:
            added["argument_scores"] = list(map(asdict, self.arguments))
            added["suspect_argument"] = self.suspect_argument
            added["schema_faults"] = list(map(asdict, self.schema_faults))
        return added

    def pieces(self, start: int = 0, end: int | None = None) -> Pieces:
        """``response[start:end]`` cut at its marks: each piece's text, and its mark if any."""
        return cut_at_marks(self.response[start:end], start, self.unsupported)

    def __str__(self) -> str:
        return "".join(f"[[{text}]]" if mark else text for text, mark in self.pieces())


Checked = Verdict
