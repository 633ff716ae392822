"""Checked answers as one HTML page, on which a reviewer reads their contexts and labels them."""

import heapq
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from spectral_trust.detectors.score_tables import lists_objects
from spectral_trust.errors import InputError
from spectral_trust.exchange import Exchange, Source, as_messages, message_text, text_with_calls
from spectral_trust.files import write_output
from spectral_trust.fingerprints import digest
from spectral_trust.report.page import TEMPLATES
from spectral_trust.report.shared_texts import SharedTexts
from spectral_trust.tables.cells import as_text, column_key
from spectral_trust.tables.chats import is_chat
from spectral_trust.tables.columns import USUAL_NAMES, Columns
from spectral_trust.tables.forms import PROMPTS
from spectral_trust.tables.records import TableLike, table_name
from spectral_trust.tables.rows import VERDICT_COLUMNS, Row, read_rows

MOST_ROWS = 1000
_ARGUMENTS = 200  # characters of a call's arguments in the title of its result


def write_answers_report(
    scores: TableLike, path: str | Path, *, columns: Columns | None = None
) -> Path:
    """Write a page for reviewing scored rows: the most suspect first, ``MOST_ROWS`` at most.

    Args:
        scores: What ``score_answers`` wrote: its file, or its rows.
        path: The page to write, which is returned.
        columns: The names of the table's columns, as for scoring.
    """
    columns = columns or Columns()
    rows = read_rows(scores, columns, labels=False)
    scored = [row.cells for row in rows if row.cells.get("probability") is not None]
    if not scored or any("flagged" not in cells for cells in scored):
        raise InputError(
            f'{table_name(scores)} lacks "probability" or "flagged"; run `gsp-cli score` on it'
        )
    if not columns.every_turn and any(map(_has_turns, scored)):
        chats = read_rows([r.cells for r in rows], replace(columns, every_turn=True), labels=False)
        rows = [
            replace(chat, number=row.number, id=row.id) if _has_turns(row.cells) else row
            for row, chat in zip(rows, chats, strict=True)
        ]
    return write_scored_rows(((row, row.cells) for row in rows), columns, Path(path))


def write_scored_rows(
    results: Iterable[tuple[Row, Mapping[str, Any]]], columns: Columns, path: Path
) -> Path:
    """The same for rows that ``columns`` named, each with the cells that scoring added."""
    flags, skipped = Counter[bool](), []

    def scored() -> Iterator[tuple[Row, Mapping[str, Any]]]:
        for row, cells in results:
            if cells.get("probability") is None:
                skipped.append((row.id, cells.get("error", "it has no probability")))
            else:
                flags[bool(cells["flagged"])] += 1
                yield row, cells

    worst = heapq.nlargest(MOST_ROWS, scored(), key=lambda pair: pair[1]["probability"])
    texts, contexts, shown = SharedTexts(), dict[str, int](), []
    for row, cells in worst:
        passages = [one | {"text": texts.add(one["text"])} for one in _passages(row)]
        line = json.dumps(_usual_cells(row, columns), default=str)
        about = {"id": row.id, "key": digest([row.id, line]), "line": texts.add(line)}
        about["context"] = contexts.setdefault(json.dumps(passages), len(contexts))
        shown.append(_shown_verdict(row, cells, texts) | about)
    page = TEMPLATES.get_template("answers.html").render(
        scored=flags.total(),
        flagged=flags[True],
        has_sentences=any("sentences" in row for row in shown),
        skipped=skipped,
        data={
            "rows": shown,
            "contexts": list(map(json.loads, contexts)),
            "texts": texts.texts,
            "pieces": texts.pieces,
        },
    )
    return write_output(path, page, "answers report")


def _shown_verdict(row: Exchange, cells: Mapping[str, Any], texts: SharedTexts) -> dict[str, Any]:
    """What the page draws of a row's or a turn's ``cells``, which may hold the user's own too."""
    shown = {"probability": cells["probability"], "flagged": bool(cells["flagged"])}
    shown |= {"response": row.response, "question": texts.add(row.question)}
    if isinstance(cells.get("threshold"), float):
        shown["threshold"] = cells["threshold"]
    if "argument_scores" in cells:
        shown |= {name: cells[name] for name in ("schema_faults", "suspect_argument")}
    if "unsupported" in cells and lists_objects(cells.get("sentences"), "evidence"):
        shown |= {name: cells.get(name, []) for name in ("unsupported", "unchecked")}
        # A call is in the title of its result.
        shown["sentences"] = [
            one | {"evidence": one["evidence"] and one["evidence"] | {"call": None}}
            for one in cells["sentences"]
        ]
    if lists_objects(cells.get("citations"), "passage", "supports"):
        shown["citations"] = cells["citations"]
    if row.turns and _has_turns(cells):
        said = {at: turn for at, turn in row.turns if isinstance(turn, Exchange)}
        shown["turns"] = [
            turn
            if "error" in turn
            else _shown_verdict(said[turn["position"]], turn, texts)
            | {"position": turn["position"]}
            for turn in cells["turns"]
        ]
    return shown


def _has_turns(cells: Mapping[str, Any]) -> bool:
    return lists_objects(cells.get("turns"), "position", "flagged")


def _passages(row: Exchange) -> Iterator[dict[str, Any]]:
    """All that the model was given, in order. What can be evidence has the ``index`` of that."""
    passages: dict[int, dict[str, Any]] = {}
    own = zip(row.passages, row.passage_indices, row.passage_turns, row.sources, strict=True)
    for text, index, turn, source in own:
        passage = {"text": text, "index": index, "title": _title(row, index, source)}
        if turn is None:
            yield passage
        elif source.kind == "system":
            passages[turn] = passage
        else:
            passages[turn] = passage | {"message": index - row.context_size}
    if row.tools:
        yield {"text": as_text(list(row.tools)), "title": "the tools"}
    for turn, message in enumerate(as_messages(row.prompt)):
        text = message_text(message)
        if turn in passages:
            yield passages[turn]
        elif message["role"] == "assistant":
            yield {"text": text_with_calls(message), "title": "the assistant, which is no evidence"}
        elif (
            not row.question
            and text.strip()
            and text not in ("\n\n".join(row.passages), *row.passages)
        ):
            yield {"text": text, "title": "the prompt"}


def _title(row: Exchange, index: int, source: Source) -> str:
    """What to call a passage, in words that can follow "contradicted by"."""
    if index < row.context_size:
        return f"passage {index + 1}" if row.context_size > 1 else "the context"
    if isinstance(row.prompt, str):
        return "the prompt"
    message = f"message {index - row.context_size + 1}"
    if source.kind == "tool":
        call = source.call
        name = f"{call.name}({as_text(call.arguments)[:_ARGUMENTS]})" if call else "a tool"
        return f"the {'error' if source.is_error else 'result'} of {name}, {message}"
    who = {"system": "the system prompt", "user": f"the user, {message}"}
    return who.get(source.kind, f"a document in {message}")


def _usual_cells(row: Row, columns: Columns) -> dict[str, Any]:
    """``row`` without verdict or label, under the names that need no flag to be read."""
    dropped = {*VERDICT_COLUMNS, "error", "label", "spans"}
    usual: dict[str, Any] = {}
    for role in ("context", "question", "response", "tools", "group", "id"):
        if name := getattr(columns, role):
            dropped |= {column_key(name), *USUAL_NAMES[role]}
            usual[role] = row.cell(name)
    if names := columns.prompt_columns:
        dropped |= set(PROMPTS) - {"question"}
        is_whole = len(names) == 1 and is_chat(row.cell(names[0]))
        usual["prompt"] = row.cell(names[0]) if is_whole else row.prompt
    switches = {"raw_prompt": row.raw_prompt, "every_turn": bool(row.turns)}
    usual |= {name: True for name, is_on in switches.items() if is_on}
    dropped |= set(usual)
    return {
        name: cell for name, cell in row.cells.items() if column_key(name) not in dropped
    } | usual
