"""Gold answers and accepted calls: reading them from a cell, and joining them from a table."""

import re
from dataclasses import replace
from typing import Any

from spectral_trust.errors import InputError
from spectral_trust.tables.cells import as_text
from spectral_trust.tables.columns import Columns, by_key
from spectral_trust.tables.records import TableLike, read_records, table_name
from spectral_trust.tables.rows import Row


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


def _id_key(value: Any) -> str:
    """pandas writes whole numbers as ``7.0`` in a column that has a blank."""
    return re.sub(r"^(\d+)\.0$", r"\1", as_text(value).strip())
