"""Whether a response agrees with gold answers or accepted tool calls."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import Any

from spectral_trust.answering.gold import gold_answers
from spectral_trust.answering.mentions import Mention, find_mention
from spectral_trust.calls.recognition import Call, find_calls
from spectral_trust.exchange import Exchange, message_text
from spectral_trust.text.reasoning import without_reasoning

# BFCL's accepted values count on its checker ignoring these characters. It would also take 1.5 for
# 15, so here a number keeps its sign, its decimal point and its distance from the next number.
_SEPARATORS = re.compile(r"(?P<number>(?:(?<!\w)-)?\d+(?:\.\d+)*)|[\s,./_*^-]")


@dataclass(frozen=True)
class Judgement:
    """A ``label``, 1 for wrong and 0 for right; or none, and the ``cause``."""

    label: int | None
    cause: str | None = None


def judge_response(exchange: Exchange, answers: Any, *, opened: bool = False) -> Judgement:
    """Compare a response, without its reasoning, with a cell of gold answers or accepted calls.

    It is right if it states a gold answer, or makes the accepted calls. ``opened`` says that the
    prompt ended inside the model's reasoning.

    >>> judge_response(Exchange(response="It was the Eiffel Tower."), ["Eiffel tower"]).label
    0
    >>> judge_response(Exchange(response="<think>Paris, or"), "Paris").cause
    'the response never leaves its reasoning'
    """
    gold, said = gold_answers(answers), without_reasoning(exchange.response, opened=opened)
    if not gold:
        return Judgement(None, "the gold answers are blank")
    if not exchange.response.strip():
        return Judgement(None, "the response is empty")
    if not said.strip():
        return Judgement(None, "the response never leaves its reasoning")
    if isinstance(gold[0], Mapping):
        return Judgement(int(not _calls_accepted(find_calls(said, exchange.tools), gold)))
    mentions = {find_mention(said, answer, _question(exchange)) for answer in gold}
    if Mention.STATED not in mentions and Mention.UNCLEAR in mentions:
        return Judgement(None, "the response neither clearly states nor denies a gold answer")
    return Judgement(int(Mention.STATED not in mentions))


def _question(exchange: Exchange) -> str:
    """The question if it is known, and otherwise the prompt's last line."""
    prompt = exchange.prompt
    text = prompt if isinstance(prompt, str) else message_text(prompt[-1])
    return exchange.question or text.strip().rpartition("\n")[2]


def _calls_accepted(calls: Sequence[Call], accepted: Sequence[Mapping[str, Any]]) -> bool:
    """Each expected call is made once, in any order."""
    return len(calls) == len(accepted) and any(
        all(
            call.name in expected and _matches(call.arguments, expected[call.name])
            for call, expected in zip(calls, order, strict=True)
        )
        for order in permutations(accepted)
    )


def _matches(value: Any, expected: Any) -> bool:
    if isinstance(expected, Mapping):  # each key lists its accepted values; "" lets it be absent
        options = {key: v if isinstance(v, list) else [v] for key, v in expected.items()}
        return (
            isinstance(value, Mapping)
            and all(key in value or "" in accepted for key, accepted in options.items())
            and all(any(_matches(v, one) for one in options.get(k, ())) for k, v in value.items())
        )
    if isinstance(expected, list):
        same_length = isinstance(value, list) and len(value) == len(expected)
        return same_length and all(map(_matches, value, expected))
    if isinstance(expected, str) and isinstance(value, str):
        return _plain(value) == _plain(expected)
    return bool(value == expected) and isinstance(value, bool) == isinstance(expected, bool)


def _plain(text: str) -> str:
    """``text`` without case, separators or the difference between kinds of quote."""
    bare = _SEPARATORS.sub(lambda found: f"<{found[0]}>" if found["number"] else "", text)
    return bare.casefold().replace("'", '"') or text.strip()  # "*" alone is no separator
