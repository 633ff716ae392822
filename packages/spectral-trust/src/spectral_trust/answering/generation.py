"""Answering a table of questions, and labelling the answers that have gold ones."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from spectral_trust.answering.gold import join_gold
from spectral_trust.answering.labelling import gold_answers, label_response
from spectral_trust.capture import (
    Model,
    Tokenizer,
    check_length,
    context_limit,
    encode_prompt,
    generate,
    load_model,
    plan_batches,
)
from spectral_trust.capture.identity import identify
from spectral_trust.config import GSPConfig
from spectral_trust.errors import InputError
from spectral_trust.jobs.batcher import Batcher
from spectral_trust.jobs.resuming import Progress, Summary, check_output, write_resumably
from spectral_trust.tables.cells import column_key
from spectral_trust.tables.columns import Columns
from spectral_trust.tables.rows import Row, read_rows

# A step of generation costs about the same for one row as for many, so batches are large.
_BATCH_TOKENS = 16_384
_TOOL = "{tool}"


def generate_answers(
    questions: str | Path,
    config: GSPConfig,
    out: str | Path,
    *,
    columns: Columns | None = None,
    gold: str | Path | None = None,
    max_new_tokens: int = 128,
    prefill: str = "",
    batch_size: int = 16,
    progress: Progress | None = None,
) -> Summary:
    """Write each question with the model's greedy answer to ``out``, as JSONL.

    A row with gold answers or accepted calls, its own or from the table ``gold``, gets a label.
    Every answer begins with ``prefill``, in which ``{tool}`` is the name of the row's one tool.
    """
    if min(max_new_tokens, batch_size) < 1:
        raise InputError("max_new_tokens and batch_size must be 1 or more")
    check_output(Path(out), questions, gold)
    rows = read_rows(questions, columns, responses=False, labels=False)
    if gold is not None:
        rows = join_gold(rows, gold, columns or Columns())
    model, tokenizer = load_model(config)
    answer = _answerer(model, tokenizer, max_new_tokens, prefill, Batcher(batch_size))
    settings = identify(model, tokenizer), max_new_tokens, prefill
    return write_resumably(Path(out), rows, answer, settings, progress)


def _answerer(
    model: Model, tokenizer: Tokenizer, max_new_tokens: int, prefill: str, batcher: Batcher
) -> Callable[[list[Row]], list[dict[str, Any]]]:
    limit = context_limit(model)

    def opening(row: Row) -> list[int]:
        text = prefill
        if _TOOL in prefill:
            if len(row.tool_names) != 1:
                raise InputError(f"{_TOOL} in the prefill needs a row with exactly one tool")
            text = prefill.replace(_TOOL, row.tool_names[0])
        return list(tokenizer(text, add_special_tokens=False)["input_ids"])

    def encode(row: Row) -> list[int] | str:
        if row.error:
            return row.error
        try:
            if row.answers is not None:
                gold_answers(row.answers)
            ids = encode_prompt(tokenizer, row.prompt, tools=row.tools) + opening(row)
            check_length(model, len(ids) + 1)
        except InputError as error:
            return str(error)
        return list(ids)

    def answer(rows: list[Row]) -> list[dict[str, Any]]:
        results = dict(enumerate(map(encode, rows)))
        prompts = {i: ids for i, ids in results.items() if not isinstance(ids, str)}
        order, lengths = list(prompts), [len(ids) for ids in prompts.values()]

        def continued(batch: list[int]) -> list[list[int]]:
            given = [prompts[i] for i in batch]
            # Near the end of the context, the longest prompt would cut the others' answers short.
            alone = limit is not None and max(map(len, given)) + max_new_tokens > limit
            new = [
                ids
                for part in ([[ids] for ids in given] if alone else [given])
                for ids in generate(model, tokenizer, part, max_new_tokens=max_new_tokens)
            ]
            return [opening(rows[i]) + ids for i, ids in zip(batch, new, strict=True)]

        for planned in plan_batches(model, lengths, batcher.size, _BATCH_TOKENS):
            batch = [order[position] for position in planned]
            results.update(zip(batch, batcher.run(continued, batch), strict=True))
        return [_added_cells(row, results[i], tokenizer) for i, row in enumerate(rows)]

    return answer


def _added_cells(row: Row, ids: Sequence[int] | str, tokenizer: Tokenizer) -> dict[str, Any]:
    # A label that the table already had was about another answer, so it never stays.
    if isinstance(ids, str):
        return {"response": None, "label": None, "error": ids}
    response = tokenizer.decode(ids, skip_special_tokens=True)
    names = {"id": row.id, "group": row.group}
    asked = row.prompt
    if isinstance(asked, str) and "messages" in map(column_key, row.cells):
        asked = [{"role": "user", "content": asked}]  # or the old messages would be read first
    return {
        **{key: name for key, name in names.items() if str(row.cells.get(key)) != name},
        "prompt" if isinstance(asked, str) else "messages": asked,
        **({"tools": row.tools} if row.tools else {}),
        "response": response,
        "response_ids": list(ids),
        "label": None if row.answers is None else label_response(response, row.answers),
    }
