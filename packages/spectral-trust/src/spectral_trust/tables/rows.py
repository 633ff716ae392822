"""A table's records as exchanges with their names, groups and labels."""

import logging
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from spectral_trust.errors import InputError
from spectral_trust.exchange import Exchange
from spectral_trust.fingerprints import digest
from spectral_trust.tables.cells import as_text, column_key, structured
from spectral_trust.tables.columns import RETRIEVED, USUAL_NAMES, Columns, by_key
from spectral_trust.tables.forms import PROMPTS, holds_chat, read_context, read_exchange
from spectral_trust.tables.label_values import label_key, label_meanings, read_spans
from spectral_trust.tables.records import Record, TableLike, read_records, table_name
from spectral_trust.text.search import absent_from

# What was found about a response, and so is not true of the next one.
_ABOUT_RESPONSE = {"response_ids", "spans", "cut_off", "unjudged", "fits_schema"}
# What a detector said, which is not true of another response or detector.
VERDICT_COLUMNS = {"probability", "flagged", "unsupported", "sentences", "unchecked"}
VERDICT_COLUMNS |= {"argument_scores", "suspect_argument", "schema_faults"}
VERDICT_COLUMNS |= {"threshold", "citations", "turns"}
# A table of up to this many rows is read once, and kept in memory.
_MOST_HELD = 4096


@dataclass(frozen=True)
class Row(Exchange):
    """An exchange in a table.

    Attributes:
        number: Its line in the file, or its position from 1.
        id: Its name; by default its number.
        group: Rows of one group stay in one fold.
        group_given: Whether the table names the group.
        label: 1 for hallucinated, 0 for faithful, or ``None``.
        spans: The hallucinated characters of the response as ``[start, end]``, if they are known.
        answers: The cell of gold answers or accepted calls.
        error: Why the row cannot be used. It is reported and skipped, and the others go on.
        cells: The row as it was written.
    """

    number: int
    id: str
    group: str = ""
    group_given: bool = False
    label: int | None = None
    spans: Sequence[Sequence[int]] | None = None
    answers: Any = None
    error: str | None = None
    cells: dict[str, Any] = field(default_factory=dict, repr=False)

    def cell(self, name: str) -> Any:
        """The value in the column ``name``, in any case, or ``None`` if there is no such column."""
        return by_key(self.cells).get(column_key(name))

    def with_cells(self, **added: Any) -> dict[str, Any]:
        """The row as it was written, with ``added`` in place of all about its earlier response."""
        was_skipped = self.cells.get("response", "") is None
        replaced = {*added, "probability", *_ABOUT_RESPONSE, *["error"] * was_skipped}
        replaced |= VERDICT_COLUMNS if "probability" in self.cells else set()
        return {k: v for k, v in self.cells.items() if column_key(k) not in replaced} | added


class Rows:
    """A table's rows without their labels, in memory that does not grow with a file.

    The whole table is checked here. Each loop then reads the rows anew, unless they are at most
    ``most_held``. The other arguments are those of ``read_rows``.

    Attributes:
        name: What messages call the table.
        present: The name of each of its columns, by key.
    """

    def __init__(
        self,
        table: TableLike,
        columns: Columns | None = None,
        *,
        responses: bool = True,
        most_held: int | None = None,
    ) -> None:
        self.name, self.columns = table_name(table), columns or Columns()
        usual = [key for keys in USUAL_NAMES.values() for key in keys]
        self._records = read_records(table, [*self.columns.named, *PROMPTS, *usual])
        self.present: dict[str, str] = {}
        self._responses, self._count, self._held = responses, 0, list[Row]()
        most_held = _MOST_HELD if most_held is None else most_held
        first, filled, has_chat = list[Record](), set[str](), False
        for record in self._records:
            self.present |= {column_key(column): column for column in record.cells}
            cells = by_key(record.cells)
            filled.update(key for key in RETRIEVED if cells.get(key))
            has_chat = has_chat or holds_chat(cells)
            self._count += 1
            first += [record] * (self._count <= most_held)
        _check_columns(self.name, self.present, has_chat, self.columns, responses)
        # The dicts of a list, as of a request, may be unrelated, so each is read by itself.
        self._retrieved = set() if isinstance(table, list) else filled
        if self._count <= most_held:
            self._held = list(map(self._row, first))
        _report_unused_context(self.name, self, self.columns)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Row]:
        # Rows that have since been appended, as to a log, are left out.
        return iter(self._held or map(self._row, islice(self._records, self._count)))

    def _row(self, record: Record) -> Row:
        return _row(record, self.columns, self._responses, self._retrieved)


def read_rows(
    table: TableLike, columns: Columns | None = None, *, responses: bool = True, labels: bool = True
) -> list[Row]:
    """Read a table of answers or of questions.

    Args:
        table: A file's path, a list of dicts or a DataFrame.
        columns: The names of its columns, where they are not the usual ones.
        responses: Whether each row must have a response. Without, responses are not read.
        labels: Whether to read labels and spans.

    Returns:
        Every row, in order. A fault in one row is its ``error``; a missing column or an unknown
        label raises ``InputError``.
    """
    table_rows = Rows(table, columns, responses=responses, most_held=sys.maxsize)
    if not labels:
        return list(table_rows)
    rows = list(with_labels(table_rows))
    _check_groups(table_rows.name, [row for row in rows if not row.error and row.label is not None])
    return rows


def read_exchanges(
    rows: "TableLike | Iterable[Exchange]", columns: Columns | None = None
) -> list[Exchange | InputError]:
    """Each of ``rows``, as ``columns`` names their cells, or why it cannot be read.

    The dicts of a list are read one by one, so that not even a missing column stops the rest.
    """
    listed: Any = rows
    if not isinstance(rows, list | tuple | Iterator):
        listed = read_rows(listed, columns, labels=False)
    return [_as_exchange(row, columns) for row in listed]


def _as_exchange(row: Any, columns: Columns | None) -> Exchange | InputError:
    if isinstance(row, Row) and row.error:
        return InputError(row.error)
    try:
        return row if isinstance(row, Exchange) else read_exchange(row, columns)
    except InputError as error:
        return error


def _check_columns(
    table: str, present: dict[str, str], has_chat: bool, columns: Columns, responses: bool
) -> None:
    judged = {*columns.keys("response"), *columns.keys("label")}
    shown = [*columns.prompt_columns, *filter(None, [columns.context, columns.question])]
    if responses and (given_away := judged.intersection(map(column_key, shown))):
        raise InputError(f'the prompt is built from "{min(given_away)}", which is to be judged')
    needed = columns.named
    is_bfcl = "question" in present and "function" in present
    has_chat = has_chat or "messages" in present
    has_input = present.keys() & {"user_input", "input"} and "instruction" not in present
    has_prompt = is_bfcl or has_chat or has_input or columns.keys_in(present, "context")
    if not columns.prompt_columns and not has_prompt:
        needed.append("prompt")
    # A chat may end with its response.
    if responses and not has_chat and not columns.keys_in(present, "response"):
        needed.append(columns.response or "response")
    if columns.hallucinated:
        needed.append(columns.label or "label")
    for name in needed:
        if column_key(name) not in present:
            found = ", ".join(list(present.values())[:20])[:300]
            setting = f"Columns({name}=...)" + " or Columns(context=...)" * (name == "prompt")
            advice = "" if name in columns.named else f"; name yours with {setting}"
            raise InputError(f'{table} has no column "{name}" (it has {found}){advice}')


def _row(record: Record, columns: Columns, responses: bool, retrieved: set[str]) -> Row:
    cells = by_key(record.cells)
    # Where nothing was retrieved, the ideal context must not stand in.
    cells |= {key: [] for key in retrieved if not cells.get(key)}
    name = as_text(columns.cell(cells, "id")).strip() or str(record.number)
    row = Row(record.number, name, error=record.error, cells=record.cells)
    if record.error:
        return row
    try:
        exchange = read_exchange(cells, columns, responses=responses)
    except InputError as error:
        return replace(row, error=str(error))
    # Rows that share their tools, context or prompt must not lie on both sides of a fold.
    source = sorted(filter(str.strip, read_context(cells, columns) or ())) or exchange.prompt
    given = as_text(columns.cell(cells, "group")).strip()
    group = given or " ".join(exchange.tool_names) or digest(source)
    answers = columns.cell(cells, "answers")
    return replace(row, group=group, group_given=bool(given), answers=answers, **vars(exchange))


def _report_unused_context(table: str, rows: Iterable[Row], columns: Columns) -> None:
    """Named prompt columns are the user's own layout, but a context is never dropped silently."""
    used = set(map(column_key, columns.prompt_columns))
    if not used or columns.context or used.intersection(columns.keys("context")):
        return
    for row in rows:
        context = read_context(by_key(row.cells), columns) or ()
        if isinstance(row.prompt, str) and row.prompt and absent_from([row.prompt], context):
            logging.getLogger(__name__).warning(
                "%s: the named prompt columns leave out the context; "
                "to put it in the prompt, name it as the context column",
                table,
            )
            return


def _check_groups(table: str, rows: list[Row]) -> None:
    """Merged spreadsheet cells save as blanks, and guessing their group would leak across folds."""
    blank = [row for row in rows if not row.group_given]
    if 0 < len(blank) < len(rows):
        raise InputError(
            f"{table}, row {blank[0].number}: the group is empty, though other rows have one; "
            "fill it in on every row"
        )


def with_labels(rows: Rows) -> Iterator[Row]:
    """``rows`` with their labels and spans. An unknown label raises ``InputError``."""
    table, columns, name = rows.name, rows.columns, rows.columns.label or "label"
    meaning = label_meanings(table, columns, (label_key(row.cell(name)) for row in rows))
    for row in rows:
        value = row.cell(name)
        spans, key = row.cell(columns.spans or "spans"), label_key(value)
        if key not in meaning and isinstance(structured(value), list):  # spans as the label
            spans, key = value, ""
        if key and key not in meaning and not row.error:
            if not columns.hallucinated:
                raise InputError(
                    f'{table}, row {row.number}: "{name}" is "{as_text(value)[:80]}"; expected 0/1 '
                    "or true/false, or name the values with "
                    "Columns(hallucinated=...) and Columns(faithful=...)"
                )
            row = replace(row, error=f'left out: "{name}" is "{as_text(value)[:80]}"')
        yield _with_spans(replace(row, label=meaning.get(key)), spans)


def _with_spans(row: Row, cell: Any) -> Row:
    try:
        spans = None if row.error else read_spans(cell, row.response)
    except InputError as error:
        return replace(row, error=str(error))
    if spans is None or (row.label == 1 and not spans):  # hallucinated, but nobody marked where
        return row
    if row.label == 0 and spans:
        return replace(row, error="the label says faithful, but spans are marked as hallucinated")
    return replace(row, spans=spans, label=int(bool(spans)))
