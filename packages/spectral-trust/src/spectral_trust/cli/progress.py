"""What a command says of its work on standard error: notes, progress and a summary."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import typer

if TYPE_CHECKING:
    from spectral_trust.jobs.resuming import Summary

_SKIPPED_SHOWN, _SECONDS_BETWEEN_LINES = 5, 10


def note(message: str) -> None:
    """Tell the user something, on standard error, leaving standard output to results."""
    typer.echo(message, err=True)


@contextmanager
def progress_bar(title: str, unit: str = "rows") -> Iterator[Callable[[int, int], None]]:
    """A progress bar on a terminal, and a line for each step in a log."""
    if not sys.stderr.isatty():
        yield lambda done, total: note(f"{title}: {done}/{total} {unit}")
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(title, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def report_skipped(summary: "Summary") -> None:
    """Say why the first few rows that were skipped could not be used."""
    for number, cause in summary.skipped[:_SKIPPED_SHOWN]:
        note(f"skipped row {number}: {cause}")
    if (more := len(summary.skipped) - _SKIPPED_SHOWN) > 0:
        note(f'skipped {more} more; see "error" in the output')


def report_summary(summary: "Summary") -> None:
    """Say what was written, and which rows were not."""
    report_skipped(summary)
    counts = f"{summary.rows - len(summary.skipped)} of {summary.rows} rows"
    if summary.hallucinated or summary.faithful:
        counts += f" ({summary.hallucinated} hallucinated, {summary.faithful} faithful)"
    if summary.unjudged:
        note(f'answers that could not be judged: {summary.unjudged}; see "unjudged"')
    if summary.cut_off:
        note(f'answers cut off at the token limit: {summary.cut_off}; see "cut_off"')
    typer.echo(f"Wrote {counts} to {summary.path}")


@contextmanager
def estimated_progress(title: str) -> Iterator[Callable[[float], None]]:
    """Yield a function that takes the share done, starting at 0, and shows the time left.

    A terminal gets a bar. A log gets a line now and then, but none for work that takes one step.
    """
    from rich.console import Console
    from rich.progress import BarColumn, Progress

    on_terminal = sys.stderr.isatty()
    bar = Progress(BarColumn(), "{task.description}", console=Console(stderr=True), transient=True)
    task = bar.add_task(title, total=1)
    started = next_line = time.monotonic()

    def show(share: float) -> None:
        nonlocal started, next_line
        now = time.monotonic()
        if share == 0:
            started = now
            if on_terminal:
                bar.start()
        if not 0 < share < 1:
            return
        text = f"{title}: {share:.0%}, about {_duration((now - started) * (1 / share - 1))} left"
        if on_terminal:
            bar.update(task, completed=share, description=text)
        elif now >= next_line:
            note(text)
            next_line = now + _SECONDS_BETWEEN_LINES

    try:
        yield show
    finally:
        if bar.live.is_started:
            bar.stop()


def _duration(seconds: float) -> str:
    return f"{max(seconds, 1):.0f} s" if seconds < 100 else f"{seconds / 60:.0f} min"
