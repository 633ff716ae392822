"""``gsp-cli score``."""

from pathlib import Path
from typing import Annotated

import typer

from spectral_trust.cli.options import (
    Device,
    Offline,
    TrustRemoteCode,
    model_config,
)
from spectral_trust.cli.table_flags import (
    BatchSize,
    JsonLines,
    MaxLength,
    PromptColumns,
    PromptTemplate,
    ResponseColumn,
    Table,
    ToolsColumn,
    progress_bar,
    report_summary,
    table_columns,
)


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
    """Add this command to ``gsp-cli``."""
    app.command()(score)
