"""A table's records as prompts, responses, labels and groups."""

import hashlib
import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from spectral_trust.answers.columns import PLACEHOLDER, Columns
from spectral_trust.answers.tables import Record, column_key, read_records
from spectral_trust.errors import InputError

# What each column is called when the user does not say; later names are those of BFCL.
_USUAL_NAMES = {
    "response": ("response",),
    "label": ("label",),
    "group": ("group",),
    "id": ("id",),
    "tools": ("tools", "function"),
    "answers": ("answers", "accepted_calls", "calls", "ground_truth"),
}
_LABELS = {"0": 0, "false": 0, "no": 0, "1": 1, "true": 1, "yes": 1}
_WHOLE_NUMBER = re.compile(r"(\d+)(?:[.,]0+)?(?:e\+?0+)?")


@dataclass(frozen=True)
class Row:
    """One exchange. A row with an ``error`` is reported and skipped; the others go on."""

    number: int
    id: str
    group: str = ""
    prompt: Any = ""  # text, or a list of chat messages
    response: str = ""
    response_ids: list[int] | None = None
    tools: list[dict[str, Any]] | None = None
    label: int | None = None
    answers: Any = None
    error: str | None = None
    cells: dict[str, Any] = field(default_factory=dict, repr=False)

    @property
    def tool_names(self) -> list[str]:
        """The names of the row's tools, sorted."""
        return sorted(_text(tool.get("function", tool).get("name")) for tool in self.tools or ())

    def with_cells(self, **added: Any) -> dict[str, Any]:
        """The row as it was written, with ``added`` in place of columns of those names."""
        return {k: v for k, v in self.cells.items() if column_key(k) not in added} | added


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
    return _labelled(path, rows, columns) if labels else rows


def read_gold(path: str | Path, columns: Columns | None = None) -> dict[str, Any]:
    """Gold answers or accepted calls by ``id``, from a table of their own."""
    path, columns = Path(path), columns or Columns()
    gold = {}
    for record in read_records(path, [columns.id or "id", columns.answers or "answers"]):
        cells = _by_key(record.cells)
        key, answers = _text(_cell(cells, columns, "id")), _cell(cells, columns, "answers")
        if record.error or not key or answers is None or key in gold:
            cause = record.error or 'expected an "id" of its own, and "answers" or "ground_truth"'
            raise InputError(f"{path}, row {record.number}: {cause}")
        gold[key.strip()] = answers
    return gold


def digest(value: Any) -> str:
    """A short fingerprint of JSON-like data."""
    return hashlib.sha256(json.dumps(value, default=str).encode()).hexdigest()[:16]


def _check_columns(
    path: Path, present: Mapping[str, str], named: list[str], columns: Columns, responses: bool
) -> None:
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


def _text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else str(value)


def _parsed(value: Any, name: str) -> Any:
    """A list or object, which in CSV is JSON text."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError) as error:
        raise InputError(f'"{name}" is not valid JSON') from error


def _row(record: Record, columns: Columns, responses: bool) -> Row:
    cells = _by_key(record.cells)
    name = _text(_cell(cells, columns, "id")).strip() or str(record.number)
    row = Row(record.number, name, error=record.error, cells=record.cells)
    if record.error:
        return row
    try:
        prompt, tools = _prompt(cells, columns), _tools(_cell(cells, columns, "tools"))
        response = _text(_cell(cells, columns, "response"))
        if responses and not response and not isinstance(prompt, str):
            prompt, response = _split_last_turn(prompt)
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
        group=_text(_cell(cells, columns, "group")).strip() or fallback,
        prompt=prompt,
        response=response,
        response_ids=ids if isinstance(ids, list) and all(type(i) is int for i in ids) else None,
        answers=_cell(cells, columns, "answers"),
    )


def _prompt(cells: Mapping[str, Any], columns: Columns) -> Any:
    def passage(name: str) -> str:
        value = cells.get(column_key(name))
        is_passages = isinstance(value, list) and all(isinstance(item, str) for item in value)
        return "\n\n".join(value or ()) if is_passages else _text(value)

    if columns.template is not None:
        return PLACEHOLDER.sub(lambda match: passage(match[1]), columns.template)
    if len(columns.prompt) > 1:
        return "\n\n".join(filter(None, map(passage, columns.prompt)))
    usual = ["messages", "prompt", "question"]
    name = next((n for n in columns.prompt or usual if cells.get(column_key(n))), "")
    value = cells.get(column_key(name))
    if column_key(name) == "messages":
        value = _parsed(value, name)
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], list):
        value = value[0]  # BFCL wraps the messages in a list of turns
    if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
        return value
    if column_key(name) == "messages":
        raise InputError('"messages" must be a list of objects with a "role" and a "content"')
    # A plain "question" may need a context from another column, so it is never taken unasked.
    if not passage(name).strip() or (name == "question" and not columns.prompt):
        raise InputError("the prompt is empty")
    return passage(name)


def _split_last_turn(messages: list[dict[str, Any]]) -> tuple[list[dict[str, Any]], str]:
    last = messages[-1]
    if last.get("role") == "assistant" and isinstance(last.get("content"), str):
        return messages[:-1], last["content"]
    return messages, ""


def _tools(value: Any) -> list[dict[str, Any]] | None:
    tools = _parsed(value, "tools")
    tools = [tools] if isinstance(tools, dict) else tools or []
    if not isinstance(tools, list) or not all(
        isinstance(tool, dict) and isinstance(tool.get("function", tool), dict) for tool in tools
    ):
        raise InputError('"tools" must be a list of objects that each describe a function')
    return tools or None


def _label_key(value: Any) -> str:
    """A label as it is compared: ``TRUE`` is ``true``, and ``1,0`` or ``1.0e+00`` is ``1``."""
    text = " ".join(_text(value).casefold().split())
    return whole[1] if (whole := _WHOLE_NUMBER.fullmatch(text)) else text


def _labelled(path: Path, rows: list[Row], columns: Columns) -> list[Row]:
    name = columns.label or "label"
    written = [_cell(_by_key(row.cells), columns, "label") for row in rows]
    meaning = _label_meanings(path, columns, set(map(_label_key, written)))
    labelled = []
    for row, value in zip(rows, written, strict=True):
        key = _label_key(value)
        if key and key not in meaning and not row.error:
            if not columns.hallucinated:
                raise InputError(
                    f'{path}, row {row.number}: "{name}" is "{_text(value)[:80]}"; expected 0/1 or '
                    "true/false, or name the values with --hallucinated and --faithful"
                )
            row = replace(row, error=f'left out: "{name}" is "{_text(value)[:80]}"')
        labelled.append(replace(row, label=meaning.get(key)))
    return labelled


def _label_meanings(path: Path, columns: Columns, seen: Collection[str]) -> dict[str, int]:
    if not columns.hallucinated:
        return _LABELS
    ones, zeros = (set(map(_label_key, v)) for v in (columns.hallucinated, columns.faithful))
    if ones & zeros:
        raise InputError(f'the label "{min(ones & zeros)}" is given as hallucinated and faithful')
    absent, others = (ones | zeros).difference(seen), set(seen) - ones - zeros - {""}
    if absent and others:  # most likely a misspelling, which would drop a whole class
        found = ", ".join(f'"{value[:40]}"' for value in sorted(others)[:5])
        raise InputError(f'{path}: no row has the label "{min(absent)}", but some have {found}')
    return dict.fromkeys(ones, 1) | dict.fromkeys(zeros, 0)
