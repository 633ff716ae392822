"""``answer``, ``features`` and ``score``: the commands that run a model over a table."""

from pathlib import Path
from typing import Annotated

import typer

from spectral_trust.cli.options import (
    Device,
    Dtype,
    ModelName,
    Offline,
    TrustRemoteCode,
    model_config,
    note,
)
from spectral_trust.cli.tables import (
    BatchSize,
    GroupColumn,
    IdColumn,
    PromptColumns,
    PromptTemplate,
    ResponseColumn,
    Table,
    ToolsColumn,
    progress_bar,
    report_summary,
    table_columns,
)

JsonLines = Annotated[Path, typer.Option("--out", help="The JSONL file to write.")]
MaxLength = Annotated[
    int | None, typer.Option(min=1, help="Skip rows of more tokens. [default: the model's limit]")
]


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
    answers_column: Annotated[str | None, typer.Option(help="[default: answers]")] = None,
    group_column: GroupColumn = None,
    id_column: IdColumn = None,
    tools_column: ToolsColumn = None,
    batch_size: BatchSize = 16,
    device: Device = "auto",
    dtype: Dtype = "float32",
    offline: Offline = False,
    trust_remote_code: TrustRemoteCode = False,
) -> None:
    """Answer questions with a model, and label the answers that have gold ones."""
    config = model_config(model, device, dtype, offline, trust_remote_code)
    columns = table_columns(
        prompt_column,
        prompt_template,
        answers=answers_column,
        group=group_column,
        id=id_column,
        tools=tools_column,
    )
    from spectral_trust.answers.generation import generate_answers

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
    if not summary.hallucinated + summary.faithful:
        note("no row has gold answers, so none is labelled; see --answers-column and --gold")


def features(
    answers: Table,
    model: ModelName,
    out: Annotated[Path, typer.Option(help="The folder to write; run again to resume.")],
    prompt_column: PromptColumns = None,
    prompt_template: PromptTemplate = None,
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
    dtype: Dtype = "float32",
    offline: Offline = False,
    trust_remote_code: TrustRemoteCode = False,
) -> None:
    """Compute every feature family for a table of prompts, responses and labels."""
    limits = {"batch_size": batch_size, "max_length": max_length}
    config = model_config(model, device, dtype, offline, trust_remote_code, **limits)
    columns = table_columns(
        prompt_column,
        prompt_template,
        response=response_column,
        label=label_column,
        hallucinated=hallucinated,
        faithful=faithful,
        group=group_column,
        id=id_column,
        tools=tools_column,
    )
    from spectral_trust.features.run import extract_features

    with progress_bar("features") as progress:
        summary = extract_features(
            answers,
            config,
            out,
            columns=columns,
            engine=engine,
            workers=workers,
            ray_address=ray_address,
            progress=progress,
        )
    report_summary(summary)
    if not summary.hallucinated + summary.faithful:
        note("no row has a label, which fit and evaluate need; see --label-column")


def score(
    answers: Table,
    detector: Annotated[Path, typer.Option(help="A file that fit wrote.")],
    out: JsonLines,
    model: Annotated[
        str | None, typer.Option(help="Where the detector's model is. [default: as when fitted]")
    ] = None,
    prompt_column: PromptColumns = None,
    prompt_template: PromptTemplate = None,
    response_column: ResponseColumn = None,
    tools_column: ToolsColumn = None,
    batch_size: BatchSize = 8,
    max_length: MaxLength = None,
    device: Device = "auto",
    dtype: Annotated[str | None, typer.Option(help="[default: as when fitted]")] = None,
    offline: Offline = False,
    trust_remote_code: TrustRemoteCode = False,
) -> None:
    """Add to each row the probability that its response is hallucinated."""
    from spectral_trust.detector.model import Detector

    fitted = Detector.load(detector).model
    limits = {"batch_size": batch_size, "max_length": max_length}
    name, dtype = model or fitted.name, dtype or fitted.dtype
    config = model_config(name, device, dtype, offline, trust_remote_code, **limits)
    columns = table_columns(
        prompt_column, prompt_template, response=response_column, tools=tools_column
    )
    from spectral_trust.detector.scoring import score_answers

    with progress_bar("score") as progress:
        summary = score_answers(answers, detector, out, config, columns=columns, progress=progress)
    report_summary(summary)


def register(app: typer.Typer) -> None:
    """Add these commands to ``gsp-cli``."""
    for command in (answer, features, score):
        app.command()(command)
