"""``score`` and ``calibrate``: the commands that run a detector over a table."""

import json
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import typer

from spectral_trust.cli.detector_tables import threshold_line
from spectral_trust.cli.marks import verdict_text
from spectral_trust.cli.options import (
    Device,
    DeviceMap,
    Offline,
    TrustRemoteCode,
    detector_config,
    note,
)
from spectral_trust.cli.table_flags import (
    BatchSize,
    ContextColumn,
    MaxLength,
    PromptColumns,
    PromptTemplate,
    QuestionColumn,
    RawPrompt,
    ResponseColumn,
    Table,
    ToolsColumn,
    check_page,
    progress_bar,
    report_summary,
    table_columns,
)
from spectral_trust.errors import InputError
from spectral_trust.files import read_text

DetectorFile = Annotated[
    Path | None,
    typer.Option("--detector", help="A file that fit wrote. [default: the shipped detector]"),
]
ItsModel = Annotated[
    str | None,
    typer.Option("--model", help="Where the detector's model is. [default: as when fitted]"),
]
ItsDtype = Annotated[str | None, typer.Option("--dtype", help="[default: as when fitted]")]


def score(
    answers: Annotated[
        Path | None, typer.Argument(help="A JSONL, CSV, TSV, Excel or Parquet file.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="The JSONL file to write.")] = None,
    report: Annotated[
        Path | None, typer.Option(help="An HTML page of the rows, worst first.")
    ] = None,
    context: Annotated[
        list[str] | None, typer.Option(help="For one answer: a passage; may be repeated.")
    ] = None,
    context_file: Annotated[
        list[Path] | None, typer.Option(help="For one answer: a text file; may be repeated.")
    ] = None,
    question: Annotated[str | None, typer.Option(help="For one answer: what was asked.")] = None,
    response: Annotated[str | None, typer.Option(help="The one answer to check.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print its verdict as JSON.")] = False,
    detector: DetectorFile = None,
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
    """Check answers against their documents, and mark the words that lack support.

    Give a table with context and response, or one answer through --response.
    """
    if report is not None:
        check_page(report, answers, out, detector, *context_file or ())
    if answers is None:
        table: Any = [_one_row(context or [], context_file or [], question, response)]
    elif context or context_file or question or response or as_json:
        raise InputError(
            "give a table or one answer; --context, --question, --response and --json are for one"
        )
    elif not (out or report):
        raise InputError("say where the results go: --out scores.jsonl, or --report page.html")
    else:
        table = answers
    from spectral_trust.detector.opening import open_detector

    fitted = open_detector(detector)
    limits = {"batch_size": batch_size, "max_length": max_length, "device_map": device_map}
    config = detector_config(fitted, model, device, dtype, offline, trust_remote_code, **limits)
    names = {"context": context_column, "question": question_column, "response": response_column}
    columns = table_columns(
        prompt_column, prompt_template, tools=tools_column, raw_prompt=raw_prompt, **names
    )
    from spectral_trust.detector.scoring import score_answers
    from spectral_trust.jobs.resuming import check_output

    with TemporaryDirectory() as scratch:
        scores = out or Path(scratch, "scores.jsonl")
        check_output(scores, detector, *context_file or ())
        with progress_bar("score") if answers else nullcontext() as progress:
            summary = score_answers(
                table, fitted, scores, config, columns=columns, progress=progress
            )
        # Not opened as a table, since --out may have any suffix.
        lines = scores.read_bytes().splitlines() if report or answers is None else []
    rows = list(map(json.loads, lines))
    if answers is None:
        [row] = rows
        added = {name: value for name, value in row.items() if name not in table[0]}
        has_passages = len(row["context"]) > 1
        typer.echo(
            json.dumps(added) if as_json else verdict_text(row["response"], added, has_passages)
        )
    elif out:
        report_summary(summary)
    if report:
        from spectral_trust.report.answers_page import write_answers_report

        page = write_answers_report(rows, report, columns=columns)
        if answers and not out:
            report_summary(replace(summary, path=page))
        else:
            note(f"report: {page}")


def _one_row(
    context: list[str], files: list[Path], question: str | None, response: str | None
) -> dict[str, Any]:
    if response is None:
        raise InputError("give a table, or one answer: --context_file FILE --response TEXT")
    passages = [*context, *map(read_text, files)]
    if not any(map(str.strip, passages)):
        raise InputError("there is nothing to check against; give --context_file or --context")
    from spectral_trust.tables.forms import read_exchange

    # A response that spells a chat message is that message's text, which the marks count in.
    cells = {"context": passages, "question": question, "response": response}
    return cells | {"response": read_exchange(cells).response}


def calibrate(
    answers: Table,
    out: Annotated[Path, typer.Option(help="The new detector's file.")],
    detector: DetectorFile = None,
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
    from spectral_trust.detector_files import check_detector_output
    from spectral_trust.jobs.resuming import check_output

    fitted = open_detector(detector)
    check_output(out, answers, detector)
    check_detector_output(out)
    limits = {"batch_size": batch_size, "max_length": max_length, "device_map": device_map}
    config = detector_config(fitted, model, device, dtype, offline, trust_remote_code, **limits)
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
