"""``gsp-cli features``."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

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
    MaxLength,
    PromptColumns,
    PromptTemplate,
    QuestionColumn,
    RawPrompt,
    ResponseColumn,
    SpansColumn,
    Table,
    ToolsColumn,
    progress_bar,
    report_summary,
    table_columns,
)
from spectral_trust.errors import InputError
from spectral_trust.tables.columns import Columns

if TYPE_CHECKING:
    from spectral_trust.jobs.resuming import Summary


def features(
    answers: Table,
    model: ModelName,
    out: Annotated[
        Path, typer.Option(help="The folder to write. Rows that it holds are not computed again.")
    ],
    prompt_column: PromptColumns = None,
    prompt_template: PromptTemplate = None,
    context_column: ContextColumn = None,
    question_column: QuestionColumn = None,
    raw_prompt: RawPrompt = False,
    response_column: ResponseColumn = None,
    label_column: Annotated[str | None, typer.Option(help="[default: label]")] = None,
    hallucinated: Annotated[
        list[str] | None, typer.Option(help="A label value that means 1; may be repeated.")
    ] = None,
    faithful: Annotated[
        list[str] | None, typer.Option(help="One that means 0. Other values are then left out.")
    ] = None,
    spans_column: SpansColumn = None,
    words: Annotated[
        bool | None,
        typer.Option(
            "--words/--no-words",
            help="Features of each token, for a detector that marks words. "
            "[default: if the table has context and spans, and no prompt or family is named]",
        ),
    ] = None,
    group_column: GroupColumn = None,
    id_column: IdColumn = None,
    tools_column: ToolsColumn = None,
    family: Annotated[
        list[str] | None,
        typer.Option(help="A family to compute; may be repeated. [default: the usual ones]"),
    ] = None,
    engine: Annotated[str, typer.Option(help="local, or ray for Ray Data.")] = "local",
    workers: Annotated[
        int | None, typer.Option(min=1, help="Ray workers, each with a model. [default: 1 a GPU]")
    ] = None,
    ray_address: Annotated[
        str | None, typer.Option(help="A running Ray cluster. [default: start one here]")
    ] = None,
    batch_size: BatchSize = 8,
    max_length: MaxLength = None,
    device: Device = "auto",
    device_map: DeviceMap = None,
    dtype: Dtype = "float32",
    offline: Offline = False,
    trust_remote_code: TrustRemoteCode = False,
) -> None:
    """Compute the feature families for a table of prompts, responses and labels."""
    settings = {"batch_size": batch_size, "max_length": max_length, "device_map": device_map}
    config = model_config(model, device, dtype, offline, trust_remote_code, **settings)
    columns = table_columns(
        prompt_column,
        prompt_template,
        context=context_column,
        question=question_column,
        raw_prompt=raw_prompt,
        response=response_column,
        label=label_column,
        spans=spans_column,
        hallucinated=hallucinated,
        faithful=faithful,
        group=group_column,
        id=id_column,
        tools=tools_column,
    )
    for_whole_answers = family or max_length or engine != "local" or workers or ray_address
    if words is None:
        words = not for_whole_answers and _has_marked_contexts(answers, columns)
    if words:
        if for_whole_answers:
            raise InputError("--words takes no --family, --max-length or Ray engine")
        from spectral_trust.checking.word_extraction import extract_word_features

        with progress_bar("features of words") as progress:
            options: dict[str, Any] = {"columns": columns, "batch_size": batch_size}
            summary = extract_word_features(answers, config, out, progress=progress, **options)
        _report(summary, "--spans-column")
        return
    from spectral_trust.features.run import extract_features

    with progress_bar("features") as progress:
        summary = extract_features(
            answers,
            config,
            out,
            families=family or None,
            columns=columns,
            engine=engine,
            workers=workers,
            ray_address=ray_address,
            progress=progress,
        )
    _report(summary, "--label-column")


def _report(summary: "Summary", flag: str) -> None:
    report_summary(summary)
    if not summary.hallucinated + summary.faithful:
        note(f"no row has a label, which fit and evaluate need; see {flag}")


def _has_marked_contexts(answers: Path, columns: Columns) -> bool:
    """Whether the table leaves the layout to us, and says which words lack support."""
    from spectral_trust.tables.rows import read_rows

    if columns.prompt_columns:
        return False
    marked = (row for row in read_rows(answers, columns) if row.spans)
    return any(row.cell("prompt") is None for row in marked)


def register(app: typer.Typer) -> None:
    """Add this command to ``gsp-cli``."""
    app.command()(features)
