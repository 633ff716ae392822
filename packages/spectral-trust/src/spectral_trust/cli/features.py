"""``gsp-cli features``."""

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
    MaxLength,
    PromptColumns,
    PromptTemplate,
    QuestionColumn,
    RawPrompt,
    ResponseColumn,
    Table,
    ToolsColumn,
    progress_bar,
    report_summary,
    table_columns,
)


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
    group_column: GroupColumn = None,
    id_column: IdColumn = None,
    tools_column: ToolsColumn = None,
    family: Annotated[
        list[str] | None,
        typer.Option(help="A family to compute; may be repeated. [default: the 14 usual ones]"),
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
        hallucinated=hallucinated,
        faithful=faithful,
        group=group_column,
        id=id_column,
        tools=tools_column,
    )
    from spectral_trust.families.catalogue import DEFAULT_FAMILIES
    from spectral_trust.features.run import extract_features

    with progress_bar("features") as progress:
        summary = extract_features(
            answers,
            config,
            out,
            families=family or DEFAULT_FAMILIES,
            columns=columns,
            engine=engine,
            workers=workers,
            ray_address=ray_address,
            progress=progress,
        )
    report_summary(summary)
    if not summary.hallucinated + summary.faithful:
        note("no row has a label, which fit and evaluate need; see --label-column")


def register(app: typer.Typer) -> None:
    """Add this command to ``gsp-cli``."""
    app.command()(features)
