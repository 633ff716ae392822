"""How far a long analysis has come and how long it will take, on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from spectral_trust.cli.options import note

_SECONDS_BETWEEN_LINES = 10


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
