"""``gsp-cli answer``."""

from pathlib import Path
from typing import Annotated

import typer

from spectral_trust.cli.options import (
    Device,
    DeviceMap,
    Dtype,
    ModelName,
    Offline,
    TrustRemoteCode,
    model_config,
    note,
)
from spectral_trust.cli.table_flags import (
    BatchSize,
    ContextColumn,
    GroupColumn,
    IdColumn,
    JsonLines,
    PromptColumns,
    PromptTemplate,
    QuestionColumn,
    RawPrompt,
    Table,
    ToolsColumn,
    progress_bar,
    report_summary,
    table_columns,
)


def answer(
    questions: Table,
    model: ModelName,
    out: JsonLines,
    gold: Annotated[
        Path | None, typer.Option(help="A table of gold answers or accepted calls by id.")
    ] = None,
    max_new_tokens: Annotated[int, typer.Option(min=1, help="The longest answer.")] = 128,
    prefill: Annotated[str, typer.Option(help="How answers begin; {tool} is the row's tool.")] = "",
    prompt_column: PromptColumns = None,
    prompt_template: PromptTemplate = None,
    context_column: ContextColumn = None,
    question_column: QuestionColumn = None,
    raw_prompt: RawPrompt = False,
    answers_column: Annotated[str | None, typer.Option(help="[default: answers]")] = None,
    group_column: GroupColumn = None,
    id_column: IdColumn = None,
    tools_column: ToolsColumn = None,
    batch_size: BatchSize = 32,
    device: Device = "auto",
    device_map: DeviceMap = None,
    dtype: Dtype = "float32",
    offline: Offline = False,
    trust_remote_code: TrustRemoteCode = False,
) -> None:
    """Answer questions with a model, and label the answers that have gold ones."""
    config = model_config(model, device, dtype, offline, trust_remote_code, device_map=device_map)
    columns = table_columns(
        prompt_column,
        prompt_template,
        context=context_column,
        question=question_column,
        raw_prompt=raw_prompt,
        answers=answers_column,
        group=group_column,
        id=id_column,
        tools=tools_column,
    )
    from spectral_trust.answering.generation import generate_answers

    with progress_bar("answer") as progress:
        summary = generate_answers(
            questions,
            config,
            out,
            columns=columns,
            gold=gold,
            max_new_tokens=max_new_tokens,
            prefill=prefill,
            batch_size=batch_size,
            progress=progress,
        )
    report_summary(summary)
    if not summary.hallucinated + summary.faithful + summary.unjudged:
        note("no row has gold answers, so none is labelled; see --answers-column and --gold")


def register(app: typer.Typer) -> None:
    """Add this command to ``gsp-cli``."""
    app.command()(answer)
