"""What the commands say. Results go to standard output, the rest to standard error."""

import logging
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import typer

if TYPE_CHECKING:
    from graph_skel.graph import AttributionGraph

# Labels and tokens come from files, and must not steer the terminal.
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_ARGUMENT = re.compile(r'`(\w+)(?:="([^"`]*)")?`')

#: For each argument of the library, its flag. The commands add those of the same name.
FLAGS = {"feature_store": "--features", "source": "--from", "paraphrases": "--paraphrase"}


def with_flags(message: str) -> str:
    """A message of the library, with flags where it names Python's arguments.

    >>> with_flags('try `feature_store="hub"`, or `int`')
    'try --features hub, or `int`'
    """

    def flag(match: re.Match[str]) -> str:
        return f"{FLAGS[match[1]]} {match[2] or ''}".rstrip() if match[1] in FLAGS else match[0]

    return _ARGUMENT.sub(flag, message)


def printable(text: str) -> str:
    r"""``text`` on one line, with control characters spelled out.

    >>> print(printable("a\nb"))
    a\nb
    """
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def say(line: str = "") -> None:
    """Print a line of the result."""
    typer.echo(printable(line))


def warn(line: str) -> None:
    """Print a line on standard error."""
    typer.echo(printable(with_flags(line)), err=True)


@contextmanager
def progress_bar(title: str, *, is_long: bool = False) -> Iterator[Callable[[int, int], None]]:
    """A ``progress`` that draws a bar on a terminal. Elsewhere a long job prints each tenth."""
    from rich.console import Console
    from rich.progress import Progress

    console, printed = Console(stderr=True), set[int]()

    def line(done: int, total: int) -> None:
        if is_long and (tenths := 10 * done // total) not in printed:
            printed.add(tenths)
            warn(f"{title}: {done / total:.0%}")

    if not console.is_terminal:  # a disabled bar still prints a blank line in rich 13
        yield line
        return
    with Progress(console=console, transient=True) as bar:
        task = bar.add_task(title, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def warn_of_notes(graph: "AttributionGraph") -> None:
    """Print what was odd in the graph's file."""
    for note in graph.notes:
        warn(f"note: {graph.name}: {note}")


def error_line(error: BaseException) -> str:
    """The cause of an expected error, as the user is told it."""
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return "out of memory" if isinstance(error, MemoryError) else str(error)


class Notes(logging.Handler):
    """Shows the library's warnings."""

    def emit(self, record: logging.LogRecord) -> None:
        warn(f"note: {record.getMessage()}")
