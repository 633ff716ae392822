"""A detector's verdict on one response, and on each argument of its tool calls."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from spectral_trust.calls.recognition import Call
from spectral_trust.calls.schemas import CallFault
from spectral_trust.models.encoding import overlapping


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
    """The probability that a response is hallucinated, and where it comes from.

    Attributes:
        probability: Its log-odds are ``prior + whole_answer + sum(token_scores)``.
        tokens: The response's tokens, as text.
        token_scores: Each token's part of the log-odds.
        whole_answer: The part from features that belong to no one token.
        prior: The log-odds of an average answer.
        flagged: Whether the probability reaches the detector's threshold.
        arguments: A score for each argument of each tool call, if the prompt offered tools.
        schema_faults: What is certainly wrong with those calls. These are facts: they play no
            part in ``probability`` or ``flagged``.
    """

    probability: float
    tokens: list[str]
    token_scores: list[float]
    whole_answer: float
    prior: float
    flagged: bool = False
    arguments: list[ArgumentScore] = field(default_factory=list)
    schema_faults: list[CallFault] = field(default_factory=list)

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

    def call_columns(self) -> dict[str, Any]:
        """What the verdict says of tool calls, as the JSON values that ``score`` writes."""
        return {
            "argument_scores": list(map(asdict, self.arguments)),
            "suspect_argument": self.suspect_argument,
            "schema_faults": list(map(asdict, self.schema_faults)),
        }


def argument_scores(
    calls: Sequence[Call], offsets: Sequence[tuple[int, int]], token_scores: Sequence[float]
) -> list[ArgumentScore]:
    """Give each argument the mean score of its value's tokens, which ``offsets`` places."""
    scores = []
    for call in calls:
        for name, (start, end) in call.argument_spans.items():
            own = np.asarray(token_scores)[overlapping(offsets, start, end)]
            scores.append(
                ArgumentScore(call.name, name, start, end, float(own.sum() / max(len(own), 1)))
            )
    return scores
