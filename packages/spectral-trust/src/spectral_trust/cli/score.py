"""``score`` and ``calibrate``: the commands that run a detector over a table."""

import codecs
import json
import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, Any

import typer

from spectral_trust.cli.detector_text import (
    closing_text,
    sentence_text,
    summary_text,
    threshold_line,
    verdict_text,
)
from spectral_trust.cli.flags import (
    DetectorFlags,
    EngineFlags,
    EveryTurn,
    LabelFlags,
    LoadingFlags,
    ResponseFlags,
    Table,
    Threshold,
    check_page,
    with_flags,
)
from spectral_trust.cli.progress import note, progress_bar, report_skipped, report_summary
from spectral_trust.errors import InputError, NoUsableRowError
from spectral_trust.files import read_text
from spectral_trust.settings import BatchSettings, check_share

if TYPE_CHECKING:
    from spectral_trust.detectors.gate import ScoreSummary
    from spectral_trust.detectors.score_tables import ScoreJob
    from spectral_trust.detectors.scorer import Scorer
    from spectral_trust.heads.verdict import Verdict
    from spectral_trust.jobs.engines import Placement
    from spectral_trust.jobs.resuming import Cells
    from spectral_trust.tables.columns import Columns
    from spectral_trust.tables.rows import Row, Rows

GATE_FAILED = 3  # the exit status; 1 and 2 mean that the command could not run


@with_flags
def score(
    chosen: DetectorFlags,
    exchanges: ResponseFlags,
    labels: LabelFlags,
    loading: LoadingFlags,
    engine: EngineFlags,
    answers: Annotated[
        Path | None, typer.Argument(help="A JSONL, CSV, TSV, Excel or Parquet file.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="The JSONL file to write.")] = None,
    report: Annotated[
        Path | None, typer.Option(help="An HTML page for reviewing the rows, worst first.")
    ] = None,
    threshold: Threshold = None,
    max_flagged: Annotated[
        float | None,
        typer.Option(help="Exit with status 3 if more than this share is flagged or not scored."),
    ] = None,
    every_turn: EveryTurn = False,
    context: Annotated[
        list[str] | None, typer.Option(help="For one answer: a passage; may be repeated.")
    ] = None,
    context_file: Annotated[
        list[Path] | None, typer.Option(help="For one answer: a text file; may be repeated.")
    ] = None,
    question: Annotated[str | None, typer.Option(help="For one answer: what was asked.")] = None,
    response: Annotated[str | None, typer.Option(help="The one answer to check.")] = None,
    stream: Annotated[
        bool,
        typer.Option(
            "--stream", help="Check the answer on standard input as its sentences arrive."
        ),
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print its verdict as JSON.")] = False,
) -> None:
    """Check answers against their documents, and mark the words that lack support.

    Give a table with context and response, or one answer through --response.
    """
    check_share("--threshold", threshold)
    check_share("--max-flagged", max_flagged)
    if report is not None:
        check_page(report, answers, out, chosen.detector, *context_file or ())
    if answers is None:
        if every_turn:
            raise InputError("--every-turn is for a table with messages")
        if engine != EngineFlags():
            raise InputError("--engine, --workers and --ray-address are for a table")
        cells = _one_row(context or [], context_file or [], question, response, stream)
    elif context or context_file or question or response or stream or as_json:
        raise InputError(
            "give a table or one answer; "
            "--context, --question, --response, --stream and --json are for one"
        )
    elif not (out or report or max_flagged is not None):
        raise InputError("say where the results go: --out scores.jsonl, or --report page.html")
    from spectral_trust.jobs.resuming import check_output
    from spectral_trust.tables.rows import Rows, read_rows

    if out:
        check_output(out, answers, chosen.detector, *context_file or ())
    columns = exchanges.columns(labels, every_turn=every_turn)
    if answers is None:
        [row] = read_rows([cells], columns, labels=False)
        if row.error:
            raise InputError(row.error)
        scorer = chosen.scorer(loading, threshold)
        verdict = (_follow_stream if stream else _check_one)(scorer, row, as_json)
        if stream:
            row = replace(
                row, response=verdict.response, cells=cells | {"response": verdict.response}
            )
        from spectral_trust.detectors.score_tables import write_scores

        added = verdict.to_dict()
        summary = write_scores(out, [(row, added)], added, [-1], scorer.threshold)
        _write_page([(row, added)], columns, report)
    else:
        from spectral_trust.detectors.gate import known_labels
        from spectral_trust.jobs.engines import Placement

        placement, rows = Placement(*vars(engine).values()), Rows(answers, columns)
        known, job = known_labels(rows), _job(chosen, loading, threshold)
        try:
            summary = _score_table(job, placement, rows, known, out, report)
        except NoUsableRowError as error:
            if max_flagged is None:
                raise
            note(f"error: {error}")
            typer.echo(f"0 flagged, 0 passed, {len(rows)} not scored")
            raise typer.Exit(GATE_FAILED) from None
    if report and (out or answers is None):
        note(f"report: {report}")
    if max_flagged is not None and summary.exceeds(max_flagged):
        failed = f"{summary.rows - summary.passed} of {summary.rows} rows"
        note(f"failed: {failed} are flagged or not scored, past --max-flagged {max_flagged:g}")
        raise typer.Exit(GATE_FAILED)


def _job(chosen: DetectorFlags, loading: LoadingFlags, threshold: float | None) -> "ScoreJob":
    detector, settings = chosen.opened(loading)
    from spectral_trust.detectors.score_tables import ScoreJob

    limits = BatchSettings(chosen.batch_size, chosen.max_length)
    usual = detector.calibration.threshold
    return ScoreJob(detector, settings, limits, usual if threshold is None else threshold)


def _score_table(
    job: "ScoreJob",
    placement: "Placement",
    rows: "Rows",
    labels: Iterable[int],
    out: Path | None,
    page: Path | None,
) -> "ScoreSummary":
    from spectral_trust.detectors.score_tables import write_scores

    with TemporaryDirectory() as scratch, progress_bar("score") as progress:
        first = out or page or Path(scratch, "scores")  # a gate alone keeps nothing
        with job.scored(rows, placement, first, progress) as results:
            summary = write_scores(out, results, results.names, labels, job.threshold)
            _write_page(results, rows.columns, page)
    summary = replace(summary, path=first)
    if out or page:
        report_summary(summary)
    else:
        report_skipped(summary)
    typer.echo(summary_text(summary))
    return summary


def _check_one(scorer: "Scorer", row: "Row", as_json: bool) -> "Verdict":
    [verdict] = scorer.score_batch([row])
    if isinstance(verdict, Exception):
        raise verdict
    text = verdict_text(verdict, row.context_size > 1)
    typer.echo(json.dumps(verdict.to_dict()) if as_json else text)
    return verdict


def _follow_stream(scorer: "Scorer", row: "Row", as_json: bool) -> "Verdict":
    """Print each sentence of standard input when it ends, and then the verdict."""
    from spectral_trust.heads.verdict import cut_at_marks

    context, question = row.cell("context"), row.cell("question")
    stream = scorer.stream(_arriving_text(), context=context, question=question)
    for sentence in stream:
        pieces = cut_at_marks(sentence.text, sentence.start, sentence.unsupported)
        text = sentence_text(sentence, pieces, row.context_size > 1)
        typer.echo(json.dumps(sentence.to_dict()) if as_json else text)
    typer.echo(json.dumps(stream.verdict.to_dict()) if as_json else closing_text(stream.verdict))
    return stream.verdict


def _arriving_text() -> Iterator[str]:
    """Standard input as it comes, without waiting for the end of a line."""
    source: Any = sys.stdin.buffer
    try:
        yield from codecs.iterdecode(iter(source.read1, b""), "utf-8-sig")
    except UnicodeDecodeError:
        raise InputError("standard input is not UTF-8") from None


def _write_page(
    results: "Iterable[tuple[Row, Cells]]", columns: "Columns", page: Path | None
) -> None:
    if page:
        from spectral_trust.report.answers_page import write_scored_rows

        write_scored_rows(results, columns, page)


def _one_row(
    context: list[str], files: list[Path], question: str | None, response: str | None, stream: bool
) -> dict[str, Any]:
    """The row of one answer. A stream's has a stand-in for its response."""
    if stream and response is not None:
        raise InputError("--stream reads the answer from standard input; leave out --response")
    if response is None and not stream:
        raise InputError("give a table, or one answer: --context_file FILE --response TEXT")
    passages = [*context, *map(read_text, files)]
    if not any(map(str.strip, passages)):
        raise InputError("there is nothing to check against; give --context_file or --context")
    return {"context": passages, "question": question, "response": "-" if stream else response}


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
