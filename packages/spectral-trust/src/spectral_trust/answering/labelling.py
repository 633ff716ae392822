"""Gold answers and accepted calls: reading them, and whether a response agrees with them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from typing import Any

from spectral_trust.answering.mentions import Mention, find_mention
from spectral_trust.calls.recognition import Call, find_calls
from spectral_trust.errors import InputError
from spectral_trust.exchange import Exchange, function_of, message_text, name_and_arguments
from spectral_trust.tables.cells import as_text, is_list_of, structured
from spectral_trust.tables.columns import Columns, by_key
from spectral_trust.tables.records import TableLike, read_records, table_name
from spectral_trust.tables.rows import Row
from spectral_trust.text.reasoning import without_reasoning

# BFCL's accepted values count on its checker ignoring these characters. It would also take 1.5 for
# 15, so here a number keeps its sign, its decimal point and its distance from the next number.
_SEPARATORS = re.compile(r"(?P<number>(?:(?<!\w)-)?\d+(?:\.\d+)*)|[\s,./_*^-]")


_MOST_PARALLEL_CALLS = 8
# What people put between alternatives. A comma is too often part of one: "Paris, France".
_SEPARATOR = re.compile(r"(?<!&amp)(?<!&quot);|[|\n\uff1b]|(?<!\d) / |<OR>")
# Quoted texts as Python prints a tuple or a set, or with no brackets at all.
_QUOTED_LIST = re.compile(r"""[({]?(["'].*["'],?)[)}]?""")
# Where SQuAD and TriviaQA keep the texts in their objects.
_TEXT_KEYS = ("text", "value", "aliases")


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


def gold_answers(cell: Any) -> list[Any]:
    """A cell of gold answers as a list of texts, or of ``{name: {argument: [accepted]}}``.

    >>> gold_answers("White; It is white"), gold_answers(["a; b"]), gold_answers({"text": []})
    (['White', 'It is white'], ['a; b'], [])
    """
    answers = structured(cell)
    if isinstance(answers, str) and (quoted := _QUOTED_LIST.fullmatch(answers.strip())):
        items = structured(f"[{quoted[1]}]")
        answers = items if isinstance(items, list) else answers
    if isinstance(answers, str):
        if answers.lstrip().startswith(("[", "{")):
            raise InputError("the gold answers look like a list, but are not valid JSON")
        return _texts(_SEPARATOR.split(answers)) or _texts(answers)
    listed = answers if isinstance(answers, list) else [answers]
    if not is_list_of(listed, dict) or all(map(_holds_texts, listed)):
        return _texts(listed)
    if len(listed) > _MOST_PARALLEL_CALLS:
        raise InputError(f"there are {len(listed)} accepted calls, past {_MOST_PARALLEL_CALLS}")
    return list(map(_accepted_call, listed))


def join_gold(rows: list[Row], gold: TableLike, columns: Columns) -> list[Row]:
    """``rows`` with the answers that the table ``gold`` gives for their ids.

    Only ids that the user wrote count. A row's line number says nothing about another file.
    """
    known = read_gold(gold, columns)
    keys = [_id_key(columns.cell(by_key(row.cells), "id")) for row in rows]
    if not any(keys):
        raise InputError(
            f'the questions have no "id" to join {table_name(gold)} on; add one, '
            "or name yours with Columns(id=...)"
        )
    if known.keys().isdisjoint(keys):
        raise InputError(f'no "id" of the questions is in {table_name(gold)}')
    return [
        replace(row, answers=known.get(key, row.answers))
        for row, key in zip(rows, keys, strict=True)
    ]


def read_gold(table: TableLike, columns: Columns | None = None) -> dict[str, Any]:
    """Each ``id``'s cell of gold answers or accepted calls, from a table of their own."""
    columns = columns or Columns()
    gold = {}
    for record in read_records(table, [*columns.keys("id"), *columns.keys("answers")]):
        cells = by_key(record.cells)
        key = _id_key(columns.cell(cells, "id"))
        has_column = not cells.keys().isdisjoint(columns.keys("answers"))
        if record.error or not key or not has_column or key in gold:
            cause = record.error or 'expected an "id" of its own, and "answers" or "ground_truth"'
            raise InputError(f"{table_name(table)}, row {record.number}: {cause}")
        gold[key] = columns.cell(cells, "answers")
    return gold


def _holds_texts(item: Mapping[str, Any]) -> bool:
    return any(not isinstance(item.get(key, {}), Mapping) for key in _TEXT_KEYS)


def _texts(value: Any) -> list[str]:
    if isinstance(value, dict):
        if not _holds_texts(value):
            raise InputError("the gold answers mix texts with calls or other objects")
        value = [value.get(key) for key in _TEXT_KEYS]
    if isinstance(value, list):
        return [text for item in value for text in _texts(item)]
    if isinstance(value, bool):  # as in BoolQ, whose questions a model answers with yes or no
        return ["true", "yes"] if value else ["false", "no"]
    return [text] if (text := as_text(value).strip()) else []


def _accepted_call(call: Mapping[str, Any]) -> Mapping[str, Any]:
    literal = name_and_arguments(call) if isinstance(function_of(call), Mapping) else {}
    if isinstance(literal.get("name"), str) and isinstance(literal["arguments"], Mapping):
        return {literal["name"]: _only(literal["arguments"])}
    if len(call) != 1 or not isinstance(next(iter(call.values())), Mapping):
        raise InputError('an accepted call must be {"name": {"argument": [accepted values]}}')
    return call


def _only(value: Any) -> Any:
    """A literal value in the form that lists what each key accepts."""
    if isinstance(value, Mapping):
        return {key: [_only(item)] for key, item in value.items()}
    return list(map(_only, value)) if isinstance(value, list) else value


def _id_key(value: Any) -> str:
    """pandas writes whole numbers as ``7.0`` in a column that has a blank."""
    return re.sub(r"^(\d+)\.0$", r"\1", as_text(value).strip())
