"""Whether a response agrees with gold answers or accepted tool calls."""

import json
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import Any

from spectral_trust.errors import InputError
from spectral_trust.tables.cells import structured

_ARTICLES = {"a", "an", "the"}
# In Chinese and Japanese, which have no spaces, each character is a word.
_UNSPACED = re.compile("([\u2e80-\u9fff\uf900-\ufaff])")
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}\b)")
# A number with a fraction, or with a minus sign that is no hyphen and no dash of a range.
_NUMBER = re.compile(r"((?<![\w-])(?<!\d )-\d+(?:\.\d+)*|(?<!\d)\d+(?:\.\d+)+)")
_MOST_PARALLEL_CALLS = 8


@dataclass(frozen=True)
class Call:
    """A tool call, and where its JSON lies in the response."""

    name: str
    arguments: Any
    start: int
    stop: int


def find_calls(response: str) -> list[Call]:
    """The JSON tool calls in a response, whatever tags, fences or prose surround them.

    >>> find_calls('<tool_call>{"name": "f", "arguments": {"x": 1}}</tool_call>')
    [Call(name='f', arguments={'x': 1}, start=11, stop=47)]
    """
    calls: list[Call] = []
    for brace in re.finditer(r'\{\s*"', response):
        if calls and brace.start() < calls[-1].stop:
            continue
        try:
            value, stop = json.JSONDecoder().raw_decode(response, brace.start())
        except (ValueError, RecursionError):
            continue
        key = next((key for key in ("arguments", "parameters") if key in value), None)
        if isinstance(value.get("name"), str) and (key or len(value) == 1):
            calls.append(Call(value["name"], structured(value.get(key, {})), brace.start(), stop))
    return calls


def label_response(response: str, answers: Any) -> int:
    """1 if the response is wrong: it holds no gold answer, or does not make the accepted calls.

    >>> label_response("It was the Eiffel Tower.", ["Eiffel tower"])
    0
    >>> label_response('{"name": "f", "arguments": {"x": 3}}', [{"f": {"x": [1, 2]}}])
    1
    """
    gold = gold_answers(answers)
    if isinstance(gold[0], Mapping):
        return int(not _calls_accepted(find_calls(response), gold))
    return int(not any(_contains(response, answer) for answer in gold))


def gold_answers(answers: Any) -> list[Any]:
    """A cell of gold answers as a list of texts, or of ``{name: {argument: [accepted]}}``."""
    if isinstance(answers, str) and answers.lstrip().startswith(("[", "{")):
        answers = structured(answers)
        if isinstance(answers, str):
            raise InputError("the gold answers look like a list, but are not valid JSON")
    if isinstance(answers, Mapping) and isinstance(answers.get("text"), list):  # SQuAD
        answers = answers["text"]
    gold = answers if isinstance(answers, list) else [answers]
    if gold and all(isinstance(item, Mapping) for item in gold):
        if len(gold) > _MOST_PARALLEL_CALLS:
            raise InputError(f"there are {len(gold)} accepted calls, past {_MOST_PARALLEL_CALLS}")
        return [_accepted_call(item) for item in gold]
    texts = [
        str(item) for item in gold if isinstance(item, str | int | float) and str(item).strip()
    ]
    if not texts:
        raise InputError("the gold answers hold neither text nor calls")
    return texts


def _accepted_call(call: Mapping[str, Any]) -> Mapping[str, Any]:
    if isinstance(call.get("name"), str) and isinstance(call.get("arguments"), Mapping):
        return {call["name"]: _only(call["arguments"])}
    if len(call) != 1 or not isinstance(next(iter(call.values())), Mapping):
        raise InputError('an accepted call must be {"name": {"argument": [accepted values]}}')
    return call


def _only(value: Any) -> Any:
    """A literal value in the form that lists what each key accepts."""
    if isinstance(value, Mapping):
        return {key: [_only(item)] for key, item in value.items()}
    return list(map(_only, value)) if isinstance(value, list) else value


def _words(text: str) -> list[str]:
    text = _UNSPACED.sub(r" \1 ", _THOUSANDS.sub("", unicodedata.normalize("NFKC", text)))
    words: list[str] = []
    for position, piece in enumerate(_NUMBER.split(text.casefold().replace("\u2212", "-"))):
        spaced = "".join(c if unicodedata.category(c)[0] in "LMN" else " " for c in piece)
        number = piece.rstrip("0").removesuffix(".") if piece.count(".") == 1 else piece
        words += [number] if position % 2 else spaced.split()
    return words


def _contains(response: str, answer: str) -> bool:
    """Whole words only, so that "18" is not found in "1870"."""
    said, wanted = _words(response), _words(answer)
    if not wanted:
        return answer.strip() in response
    if set(wanted) - _ARTICLES:
        said, wanted = ([w for w in words if w not in _ARTICLES] for words in (said, wanted))
    return f" {' '.join(wanted)} " in f" {' '.join(said)} "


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
        return value.casefold().split() == expected.casefold().split()
    return bool(value == expected) and isinstance(value, bool) == isinstance(expected, bool)
