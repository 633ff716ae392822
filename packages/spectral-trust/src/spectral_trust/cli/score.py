"""``score`` and ``calibrate``: the commands that run a detector over a table."""

from pathlib import Path
from typing import Annotated

import typer

from spectral_trust.cli.detector_tables import threshold_line
from spectral_trust.cli.options import (
    Device,
    DeviceMap,
    Offline,
    TrustRemoteCode,
    model_config,
    note,
)
from spectral_trust.cli.table_flags import (
    BatchSize,
    ContextColumn,
    JsonLines,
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

DetectorFile = Annotated[Path, typer.Option("--detector", help="A file that fit wrote.")]
ItsModel = Annotated[
    str | None,
    typer.Option("--model", help="Where the detector's model is. [default: as when fitted]"),
]
ItsDtype = Annotated[str | None, typer.Option("--dtype", help="[default: as when fitted]")]


def score(
    answers: Table,
    detector: DetectorFile,
    out: JsonLines,
    model: ItsModel = None,
    prompt_column: PromptColumns = None,
    prompt_template: PromptTemplate = None,
    context_column: ContextColumn = None,
    question_column: QuestionColumn = None,
    response_column: ResponseColumn = None,
    tools_column: ToolsColumn = None,
    raw_prompt: RawPrompt = False,
    batch_size: BatchSize = 8,
    max_length: MaxLength = None,
    device: Device = "auto",
    device_map: DeviceMap = None,
    dtype: ItsDtype = None,
    offline: Offline = False,
    trust_remote_code: TrustRemoteCode = False,
) -> None:
    """Add to each row the probability that its response is hallucinated, and a flag."""
    from spectral_trust.detector.opening import open_detector

    usual = open_detector(detector).model_settings(model)
    limits = {"batch_size": batch_size, "max_length": max_length, "device_map": device_map}
    config = model_config(
        usual.name, device, dtype or usual.dtype, offline, trust_remote_code, **limits
    )
    names = {"context": context_column, "question": question_column, "response": response_column}
    columns = table_columns(
        prompt_column, prompt_template, tools=tools_column, raw_prompt=raw_prompt, **names
    )
    from spectral_trust.detector.scoring import score_answers

    with progress_bar("score") as progress:
        summary = score_answers(answers, detector, out, config, columns=columns, progress=progress)
    report_summary(summary)


def calibrate(
    answers: Table,
    detector: DetectorFile,
    out: Annotated[Path, typer.Option(help="The new detector's file.")],
    max_false_alarms: Annotated[
        float | None,
        typer.Option(help="The share of faithful rows to flag at most. [default: the detector's]"),
    ] = None,
    model: ItsModel = None,
    prompt_column: PromptColumns = None,
    prompt_template: PromptTemplate = None,
    context_column: ContextColumn = None,
    question_column: QuestionColumn = None,
    response_column: ResponseColumn = None,
    label_column: Annotated[str | None, typer.Option(help="[default: label]")] = None,
    hallucinated: Annotated[
        list[str] | None, typer.Option(help="A label value that means 1; may be repeated.")
    ] = None,
    faithful: Annotated[list[str] | None, typer.Option(help="One that means 0.")] = None,
    tools_column: ToolsColumn = None,
    raw_prompt: RawPrompt = False,
    batch_size: BatchSize = 8,
    max_length: MaxLength = None,
    device: Device = "auto",
    device_map: DeviceMap = None,
    dtype: ItsDtype = None,
    offline: Offline = False,
    trust_remote_code: TrustRemoteCode = False,
) -> None:
    """Adapt a detector's probabilities and threshold to 50 or more of your labelled rows."""
    from spectral_trust.detector.opening import open_detector
    from spectral_trust.jobs.resuming import check_output

    fitted = open_detector(detector)
    check_output(out, answers, detector)
    usual = fitted.model_settings(model)
    limits = {"batch_size": batch_size, "max_length": max_length, "device_map": device_map}
    config = model_config(
        usual.name, device, dtype or usual.dtype, offline, trust_remote_code, **limits
    )
    names = {"context": context_column, "question": question_column, "response": response_column}
    labels = {"label": label_column, "hallucinated": hallucinated, "faithful": faithful}
    columns = table_columns(
        prompt_column, prompt_template, tools=tools_column, raw_prompt=raw_prompt, **names, **labels
    )
    from spectral_trust.detector import calibrating

    with progress_bar("calibrate") as progress:
        done = calibrating.calibrate(
            answers,
            fitted,
            config,
            max_false_alarms=max_false_alarms,
            columns=columns,
            progress=progress,
        )
    done.detector.save(out)
    if done.skipped:
        note(f"skipped {len(done.skipped)} rows; the first is row %d: %s" % done.skipped[0])
    low, high = done.auroc_interval
    faithful_rows = done.rows - done.hallucinated
    typer.echo(
        f"Wrote {out}, from {done.rows} rows. {done.hallucinated / done.rows:.0%} of them are "
        f"hallucinated, where the detector had expected {done.mean_before:.0%}.\n"
        f"AUROC on them, which calibrating does not change: {done.auroc:.3f} "
        f"(95% interval {low:.3f} to {high:.3f})\n"
        + threshold_line(done.detector.calibration, done.caught, done.false_alarms, faithful_rows)
    )


def register(app: typer.Typer) -> None:
    """Add these commands to ``gsp-cli``."""
    for command in (score, calibrate):
        app.command()(command)
