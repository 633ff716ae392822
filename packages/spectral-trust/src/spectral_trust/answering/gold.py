"""Gold answers and accepted calls: reading them from a cell, and joining them from a table."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from spectral_trust.errors import InputError
from spectral_trust.exchange import function_of, name_and_arguments
from spectral_trust.tables.cells import as_text, is_list_of, structured
from spectral_trust.tables.columns import Columns, by_key
from spectral_trust.tables.records import TableLike, read_records, table_name
from spectral_trust.tables.rows import Row

_MOST_PARALLEL_CALLS = 8
# What people put between alternatives. A comma is too often part of one: "Paris, France".
_SEPARATOR = re.compile(r"(?<!&amp)(?<!&quot);|[|\n\uff1b]|(?<!\d) / |<OR>")
# Quoted texts as Python prints a tuple or a set, or with no brackets at all.
_QUOTED_LIST = re.compile(r"""[({]?(["'].*["'],?)[)}]?""")
# Where SQuAD and TriviaQA keep the texts in their objects.
_TEXT_KEYS = ("text", "value", "aliases")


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
            "or name yours with --id-column"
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
