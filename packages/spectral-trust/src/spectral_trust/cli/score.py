"""``score`` and ``calibrate``: the commands that run a detector over a table."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from spectral_trust.cli.detector_text import threshold_line, verdict_text
from spectral_trust.cli.flags import (
    DetectorFlags,
    LabelFlags,
    LoadingFlags,
    ResponseFlags,
    Table,
    check_page,
    with_flags,
)
from spectral_trust.cli.progress import note, progress_bar, report_summary
from spectral_trust.errors import InputError
from spectral_trust.files import read_text

if TYPE_CHECKING:
    from spectral_trust.jobs.resuming import Cells
    from spectral_trust.tables.rows import Row


@with_flags
def score(
    chosen: DetectorFlags,
    exchanges: ResponseFlags,
    loading: LoadingFlags,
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
) -> None:
    """Check answers against their documents, and mark the words that lack support.

    Give a table with context and response, or one answer through --response.
    """
    if report is not None:
        check_page(report, answers, out, chosen.detector, *context_file or ())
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
    from spectral_trust.jobs.resuming import check_output, summarise
    from spectral_trust.tables.rows import read_rows

    if out:
        check_output(out, answers, chosen.detector, *context_file or ())
    rows = read_rows(table, exchanges.columns(), labels=False)
    if answers is None:
        [row] = rows
        if row.error:
            raise InputError(row.error)
        [verdict] = chosen.scorer(loading).score_batch(rows)
        if isinstance(verdict, Exception):
            raise verdict
        has_passages = len(row.cell("context")) > 1
        typer.echo(
            json.dumps(verdict.to_dict()) if as_json else verdict_text(verdict, has_passages)
        )
        _write(rows, [verdict.to_dict()], out, report)
    else:
        scorer, first = chosen.scorer(loading), out or report
        assert first is not None
        from spectral_trust.detectors.score_tables import scored_table

        with (
            progress_bar("score") as progress,
            scored_table(scorer, rows, first, progress) as added,
        ):
            _write(rows, added, out, report)
        report_summary(summarise(first, rows, added))
    if report and (out or answers is None):
        note(f"report: {report}")


def _write(rows: "list[Row]", added: "list[Cells]", out: Path | None, page: Path | None) -> None:
    from spectral_trust.detectors.score_tables import scored_rows
    from spectral_trust.jobs.resuming import write_lines

    if out:
        write_lines(out, scored_rows(rows, added), "scores")
    if page:
        from spectral_trust.report.answers_page import write_scored_rows

        write_scored_rows(rows, added, page)


def _one_row(
    context: list[str], files: list[Path], question: str | None, response: str | None
) -> dict[str, Any]:
    if response is None:
        raise InputError("give a table, or one answer: --context_file FILE --response TEXT")
    passages = [*context, *map(read_text, files)]
    if not any(map(str.strip, passages)):
        raise InputError("there is nothing to check against; give --context_file or --context")
    return {"context": passages, "question": question, "response": response}


@with_flags
def calibrate(
    answers: Table,
    out: Annotated[Path, typer.Option(help="The new detector's file.")],
    chosen: DetectorFlags,
    exchanges: ResponseFlags,
    labels: LabelFlags,
    loading: LoadingFlags,
    max_false_alarms: Annotated[
        float | None,
        typer.Option(help="The share of faithful rows to flag at most. [default: the detector's]"),
    ] = None,
) -> None:
    """Adapt a detector's probabilities and threshold to 50 or more of your labelled rows."""
    from spectral_trust.detectors.detector import check_detector_output
    from spectral_trust.jobs.resuming import check_output

    detector, settings = chosen.opened(loading)
    check_output(out, answers, chosen.detector)
    check_detector_output(out)
    from spectral_trust.detectors import calibrating
    from spectral_trust.statistics.thresholds import broken_promise

    with progress_bar("calibrate") as progress:
        done = calibrating.calibrate(
            answers,
            detector,
            settings,
            max_false_alarms=max_false_alarms,
            columns=exchanges.columns(labels),
            batch_size=chosen.batch_size,
            max_length=chosen.max_length,
            progress=progress,
        )
    done.detector.save(out)
    if done.skipped:
        note(f"skipped {len(done.skipped)} rows; the first is row %d: %s" % done.skipped[0])
    low, high = done.auroc_interval
    calibration = done.detector.calibration
    caveat = broken_promise(calibration.max_false_alarms, done.rows - done.hallucinated)
    typer.echo(
        f"Wrote {out}, from {done.rows} rows. {done.hallucinated / done.rows:.0%} of them are "
        f"hallucinated, where the detector had expected {done.mean_before:.0%}.\n"
        f"AUROC on them, which calibrating does not change: {done.auroc:.3f} "
        f"(95% interval {low:.3f} to {high:.3f})\n"
        + threshold_line(calibration.threshold, done.caught, done.false_alarms, caveat)
    )


def register(app: typer.Typer) -> None:
    """Add these commands to ``gsp-cli``."""
    for command in (score, calibrate):
        app.command()(command)
