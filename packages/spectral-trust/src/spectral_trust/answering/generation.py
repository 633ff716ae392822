"""Answering a table of questions, and labelling the answers that have gold ones."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from spectral_trust.answering.continuing import continue_prompts, token_budget
from spectral_trust.answering.labelling import gold_answers, join_gold, judge_response
from spectral_trust.calls.recognition import find_calls
from spectral_trust.calls.schemas import call_faults
from spectral_trust.errors import InputError, RowError
from spectral_trust.jobs.batcher import Batcher
from spectral_trust.jobs.resuming import (
    Cells,
    Progress,
    Summary,
    check_output,
    in_instalments,
    line_writer,
    plan_chunks,
    resumed,
    summarise,
)
from spectral_trust.models import Model, check_length, load_model
from spectral_trust.models.identity import identify
from spectral_trust.models.loading import ModelSource
from spectral_trust.models.prompting import show_prompt
from spectral_trust.models.tokens import Tokenizer, response_text
from spectral_trust.tables.columns import Columns, by_key
from spectral_trust.tables.forms import read_exchange
from spectral_trust.tables.records import TableLike
from spectral_trust.tables.rows import Row, read_rows
from spectral_trust.text.reasoning import open_tag, without_reasoning

# Rows whose tokens are held at once. The batch runs empty only at the end of so many.
_ROWS_HELD = 2048
# Enough of a prompt's end to hold a reasoning tag, even at one token a byte.
_TAG_TOKENS = 40
_TOOL = "{tool}"


def generate_answers(
    questions: TableLike,
    config: ModelSource,
    out: str | Path,
    *,
    columns: Columns | None = None,
    gold: "TableLike | None" = None,
    max_new_tokens: int = 128,
    prefill: str = "",
    batch_size: int = 32,
    progress: Progress | None = None,
) -> Summary:
    """Write each question with the model's greedy answer and its label, as JSONL.

    Args:
        questions: A file's path, a list of dicts or a DataFrame.
        config: The model: its name, its folder, or settings for loading it.
        out: The file to write. A run that was killed goes on where it stopped.
        columns: The table's column names, where they are not the usual ones.
        gold: A table of gold answers or accepted calls by ``id``, for rows without their own.
        max_new_tokens: The longest answer.
        prefill: How every answer begins. ``{tool}`` stands for the name of the row's one tool.
        batch_size: The most rows that generate at once.
        progress: Called with the rows done and the rows in all.

    Returns:
        How many rows were written, skipped, labelled, cut off and left unjudged.
    """
    if min(max_new_tokens, batch_size) < 1:
        raise InputError("max_new_tokens and batch_size must be 1 or more")
    check_output(Path(out), questions, gold)
    columns = columns or Columns()
    rows = read_rows(questions, columns, responses=False, labels=False)
    rows = rows if gold is None else join_gold(rows, gold, columns)
    # A group made up from the prompt would later pass for the user's own, and split a passage.
    if not any(row.group_given for row in rows) and not all(r.tools or r.error for r in rows):
        rows = [replace(row, group="") for row in rows]
    model, tokenizer = load_model(config)
    answerer = _Answerer(model, tokenizer, columns, max_new_tokens, prefill, Batcher(batch_size))
    settings = identify(model, tokenizer), columns, max_new_tokens, prefill
    with resumed(Path(out), rows, answerer.finish, settings, progress) as results:
        with line_writer(Path(out), "answers") as write:
            for row, cells in results:
                write(row.with_cells(**cells))
        return summarise(Path(out), results)


@dataclass(frozen=True)
class _Answerer:
    model: Model
    tokenizer: Tokenizer
    columns: Columns
    max_new_tokens: int
    prefill: str
    batcher: Batcher

    def finish(self, windows: Iterable[list[Row]]) -> Iterator[dict[int, Cells]]:
        """The rows' new cells by their numbers, a few at a time."""
        for rows in windows:
            yield from in_instalments((rows[at].number, x) for at, x in self._one_by_one(rows))

    def _one_by_one(self, rows: list[Row]) -> Iterator[tuple[int, Cells]]:
        """Each row's position and its new cells, as its answer is finished."""
        order = list(chain.from_iterable(plan_chunks(rows)))
        for first in range(0, len(order), _ROWS_HELD):
            prompts = {}
            for position in order[first : first + _ROWS_HELD]:
                try:
                    prompts[position] = self._encode(rows[position])
                except InputError as error:
                    yield position, _skipped(str(error))
            for position, new in continue_prompts(
                self.model, self.tokenizer, prompts, self.max_new_tokens, self.batcher
            ):
                if isinstance(new, RowError):
                    yield position, _skipped(str(new))
                else:
                    yield position, self._cells(rows[position], prompts[position], new)

    def _encode(self, row: Row) -> list[int]:
        if row.error:
            raise InputError(row.error)
        gold_answers(row.answers)  # refuses a malformed cell before any work is spent on the row
        ids = show_prompt(self.tokenizer, row).ids + self._prefill_ids(row)
        check_length(self.model, len(ids) + 1)
        return ids

    def _prefill_ids(self, row: Row) -> list[int]:
        text = self.prefill
        if _TOOL in text:
            if len(row.tool_names) != 1:
                raise InputError(f"{_TOOL} in the prefill needs a row with exactly one tool")
            text = text.replace(_TOOL, row.tool_names[0])
        return list(self.tokenizer(text, add_special_tokens=False)["input_ids"])

    def _cells(self, row: Row, prompt: list[int], new: list[int]) -> Cells:
        prefill = self._prefill_ids(row)
        response = response_text(self.tokenizer, prefill + new)
        ending = prompt[: len(prompt) - len(prefill)][-_TAG_TOKENS:]
        opened = bool(open_tag(self.tokenizer.decode(ending)))
        cells = {
            **_asked_cells(row, self.columns),
            "response": response,
            "response_ids": prefill + new,
            "label": None,  # one that the table already had was about another answer
            "cut_off": len(new) >= token_budget(self.model, prompt, self.max_new_tokens),
        }
        if row.answers is not None:
            judged = judge_response(replace(row, response=response), row.answers, opened=opened)
            cells |= {"unjudged": judged.cause} if judged.cause else {"label": judged.label}
        if row.tools:
            calls = find_calls(without_reasoning(response, opened=opened), row.tools)
            fits = not any(call_faults(call, row.tools) for call in calls)
            cells["fits_schema"] = fits if calls else None
        return cells


def _skipped(cause: str) -> Cells:
    return {"response": None, "label": None, "error": cause}


def _asked_cells(row: Row, columns: Columns) -> Cells:
    """The cells by which other commands, with no column flags, read the row as it was asked."""
    written, asked = by_key(row.cells), row.prompt
    names = {"id": row.id, "group": row.group or None}
    cells: Cells = {k: v for k, v in names.items() if not v or str(written.get(k)) != v}
    if isinstance(asked, str) and written.get("messages"):
        asked = [{"role": "user", "content": asked}]  # or the old messages would be read first
    cells["prompt" if isinstance(asked, str) else "messages"] = asked
    own: Cells = {"tools": row.tools, "raw_prompt": row.raw_prompt}
    own["context"] = columns.context and columns.cell(written, "context")
    cells |= {name: value for name, value in own.items() if value}
    again = read_exchange({**written, **cells, "raw_prompt": False}, responses=False)
    if again.prompt != asked:  # named prompt columns left the context out
        cells["unused_context"] = Columns().cell(written, "context")
        cells |= dict.fromkeys(written.keys() & Columns().keys("context"))
    if row.question and again.question != row.question:
        cells["question"] = row.question
    return cells
