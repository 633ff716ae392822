"""What the commands that work through a table share: column flags, progress and a summary."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from spectral_trust.cli.options import note
from spectral_trust.errors import InputError
from spectral_trust.tables.columns import Columns

if TYPE_CHECKING:
    from spectral_trust.jobs.resuming import Summary

_SKIPPED_SHOWN = 5

Table = Annotated[Path, typer.Argument(help="A JSONL, CSV, TSV, Excel or Parquet file.")]
BatchSize = Annotated[
    int, typer.Option("--batch-size", min=1, help="Halved by itself when memory runs out.")
]
PromptColumns = Annotated[
    list[str] | None,
    typer.Option("--prompt-column", help="Repeat it to join columns with a blank line."),
]
PromptTemplate = Annotated[
    str | None,
    typer.Option("--prompt-template", help=r"Such as '{context}\n\nQuestion: {question}'."),
]
ContextColumn = Annotated[
    str | None,
    typer.Option("--context-column", help="A text or a list of passages. [default: context]"),
]
QuestionColumn = Annotated[
    str | None, typer.Option("--question-column", help="[default: question]")
]
SpansColumn = Annotated[
    str | None,
    typer.Option("--spans-column", help="The response's hallucinated parts. [default: spans]"),
]
RawPrompt = Annotated[
    bool, typer.Option("--raw-prompt", help="The prompts already have the model's chat template.")
]
ResponseColumn = Annotated[
    str | None, typer.Option("--response-column", help="[default: response]")
]
GroupColumn = Annotated[
    str | None, typer.Option("--group-column", help="Rows that stay in one fold. [default: group]")
]
IdColumn = Annotated[str | None, typer.Option("--id-column", help="[default: id]")]
ToolsColumn = Annotated[str | None, typer.Option("--tools-column", help="[default: tools]")]
JsonLines = Annotated[Path, typer.Option("--out", help="The JSONL file to write.")]
MaxLength = Annotated[
    int | None, typer.Option(min=1, help="Skip rows of more tokens. [default: the model's limit]")
]


def table_columns(
    prompt: list[str] | None, template: str | None, **others: str | list[str] | bool | None
) -> Columns:
    """The columns that the flags above describe. In the template, ``\\n`` is a line break."""
    template = template and template.replace(r"\n", "\n")
    return Columns(prompt or (), template, **others)  # type: ignore[arg-type]


def check_page(page: Path, *others: Path | None) -> None:
    """Refuse a name for a web page that has another suffix, or is one of the ``others``."""
    if page.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{page} would hold a web page; give it the suffix .html")
    if any(other and other.resolve() == page.resolve() for other in others):
        raise InputError(f"{page} is named twice, and would be overwritten; change --report")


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


def report_summary(summary: "Summary") -> None:
    """Say what was written, and which rows were not."""
    for number, cause in summary.skipped[:_SKIPPED_SHOWN]:
        note(f"skipped row {number}: {cause}")
    if (more := len(summary.skipped) - _SKIPPED_SHOWN) > 0:
        note(f'skipped {more} more; see "error" in the output')
    counts = f"{summary.rows - len(summary.skipped)} of {summary.rows} rows"
    if summary.hallucinated or summary.faithful:
        counts += f" ({summary.hallucinated} hallucinated, {summary.faithful} faithful)"
    if summary.unjudged:
        note(f'answers that could not be judged: {summary.unjudged}; see "unjudged"')
    if summary.cut_off:
        note(f'answers cut off at the token limit: {summary.cut_off}; see "cut_off"')
    typer.echo(f"Wrote {counts} to {summary.path}")
