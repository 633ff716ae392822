"""A table's records as prompts, responses, labels and groups."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from spectral_trust.errors import InputError
from spectral_trust.fingerprints import digest
from spectral_trust.tables.cells import as_text
from spectral_trust.tables.columns import Columns
from spectral_trust.tables.exchanges import read_exchange, read_tools
from spectral_trust.tables.label_values import label_key, label_meanings
from spectral_trust.tables.records import Record, column_key, read_records

# What each column is called when the user does not say; later names are those of BFCL.
_USUAL_NAMES = {
    "response": ("response",),
    "label": ("label",),
    "group": ("group",),
    "id": ("id",),
    "tools": ("tools", "function"),
    "answers": ("answers", "accepted_calls", "calls", "ground_truth"),
}


@dataclass(frozen=True)
class Row:
    """One exchange. A row with an ``error`` is reported and skipped; the others go on."""

    number: int
    id: str
    group: str = ""
    prompt: Any = ""  # text, or a list of chat messages
    response: str = ""
    response_ids: list[int] | None = None
    tools: Sequence[Mapping[str, Any]] | None = None
    label: int | None = None
    answers: Any = None
    error: str | None = None
    cells: dict[str, Any] = field(default_factory=dict, repr=False)

    @property
    def tool_names(self) -> list[str]:
        """The names of the row's tools, sorted."""
        return sorted(as_text(tool.get("function", tool).get("name")) for tool in self.tools or ())

    def with_cells(self, **added: Any) -> dict[str, Any]:
        """The row as it was written, with ``added`` in place of columns of those names."""
        results = added.keys() & {"response", "probability"}
        was_skipped = any(self.cells.get(name, "") is None for name in results)
        # An earlier run's probability was about its own response, and so was its error.
        replaced = {*added, "probability", *["error"] * was_skipped}
        return {k: v for k, v in self.cells.items() if column_key(k) not in replaced} | added


def read_rows(
    path: str | Path, columns: Columns | None = None, *, responses: bool = True, labels: bool = True
) -> list[Row]:
    """Read a table of answers or, without ``responses``, of questions.

    A missing column or an unknown label is an error. What is wrong with one row is its ``error``.
    """
    path, columns = Path(path), columns or Columns()
    named = [*columns.prompt_columns, *filter(None, (getattr(columns, r) for r in _USUAL_NAMES))]
    records = read_records(path, [*named, "prompt", "messages", *_USUAL_NAMES])
    present = {column_key(name): name for record in records for name in record.cells}
    _check_columns(path, present, named, columns, responses)
    rows = [_row(record, columns, responses) for record in records]
    if not labels:
        return rows
    rows = _labelled(path, rows, columns)
    _check_groups(path, [row for row in rows if not row.error and row.label is not None], columns)
    return rows


def read_gold(path: str | Path, columns: Columns | None = None) -> dict[str, Any]:
    """Gold answers or accepted calls by ``id``, from a table of their own."""
    path, columns = Path(path), columns or Columns()
    gold = {}
    for record in read_records(path, [columns.id or "id", columns.answers or "answers"]):
        cells = _by_key(record.cells)
        key, answers = (
            as_text(_cell(cells, columns, "id")).strip(),
            _cell(cells, columns, "answers"),
        )
        if record.error or not key or answers is None or key in gold:
            cause = record.error or 'expected an "id" of its own, and "answers" or "ground_truth"'
            raise InputError(f"{path}, row {record.number}: {cause}")
        gold[key] = answers
    return gold


def _check_columns(
    path: Path, present: Mapping[str, str], named: list[str], columns: Columns, responses: bool
) -> None:
    judged = {column_key(columns.response or "response"), column_key(columns.label or "label")}
    if responses and (given_away := judged.intersection(map(column_key, columns.prompt_columns))):
        raise InputError(f'the prompt is built from "{min(given_away)}", which is to be judged')
    needed = list(named)
    if not columns.prompt_columns and "messages" not in present:
        is_bfcl = "question" in present and "function" in present
        needed += [] if is_bfcl else ["prompt"]
    if responses and "messages" not in present:
        needed.append(columns.response or "response")
    if columns.hallucinated:
        needed.append(columns.label or "label")
    for name in needed:
        if column_key(name) not in present:
            found = ", ".join(list(present.values())[:20])[:300]
            advice = "" if name in named else f"; name yours with --{name}-column"
            raise InputError(f'{path} has no column "{name}" (it has {found}){advice}')


def _by_key(cells: Mapping[str, Any]) -> dict[str, Any]:
    return {column_key(name): value for name, value in cells.items()}


def _cell(cells: Mapping[str, Any], columns: Columns, role: str) -> Any:
    """The cell that plays ``role``, or ``None`` if it is absent or empty."""
    names = [getattr(columns, role)] if getattr(columns, role) else _USUAL_NAMES[role]
    values = (cells.get(column_key(name)) for name in names)
    return next((value for value in values if value not in (None, "", [])), None)


def _row(record: Record, columns: Columns, responses: bool) -> Row:
    cells = _by_key(record.cells)
    name = as_text(_cell(cells, columns, "id")).strip() or str(record.number)
    row = Row(record.number, name, error=record.error, cells=record.cells)
    if record.error:
        return row
    try:
        # An earlier response does not count where the row is to be answered anew.
        given = _cell(cells, columns, "response") if responses else None
        prompt, response = read_exchange(cells, columns, given)
        tools = read_tools(_cell(cells, columns, "tools"))
        if responses and not response.strip():
            raise InputError("the response is empty")
    except InputError as error:
        return replace(row, error=str(error))
    ids = cells.get("response_ids")
    # Rows that share a tool, or else a prompt, must not lie on both sides of a fold.
    row = replace(row, tools=tools)
    fallback = " ".join(row.tool_names) or digest(prompt)
    return replace(
        row,
        group=as_text(_cell(cells, columns, "group")).strip() or fallback,
        prompt=prompt,
        response=response,
        response_ids=ids if isinstance(ids, list) and all(type(i) is int for i in ids) else None,
        answers=_cell(cells, columns, "answers"),
    )


def _check_groups(path: Path, rows: list[Row], columns: Columns) -> None:
    """Merged spreadsheet cells save as blanks, and guessing their group would leak across folds."""
    blank = [r for r in rows if not as_text(_cell(_by_key(r.cells), columns, "group")).strip()]
    if 0 < len(blank) < len(rows):
        raise InputError(
            f"{path}, row {blank[0].number}: the group is empty, though other rows have one; "
            "fill it in on every row"
        )


def _labelled(path: Path, rows: list[Row], columns: Columns) -> list[Row]:
    name = columns.label or "label"
    written = [_cell(_by_key(row.cells), columns, "label") for row in rows]
    meaning = label_meanings(path, columns, set(map(label_key, written)))
    labelled = []
    for row, value in zip(rows, written, strict=True):
        key = label_key(value)
        if key and key not in meaning and not row.error:
            if not columns.hallucinated:
                raise InputError(
                    f'{path}, row {row.number}: "{name}" is "{as_text(value)[:80]}"; expected 0/1 '
                    "or true/false, or name the values with --hallucinated and --faithful"
                )
            row = replace(row, error=f'left out: "{name}" is "{as_text(value)[:80]}"')
        labelled.append(replace(row, label=meaning.get(key)))
    return labelled
