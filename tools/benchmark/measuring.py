"""How anything is timed, and what a result is."""

import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import torch

SECONDS_EACH, FEWEST_ROUNDS, SHORTEST_ROUND = 0.4, 3, 0.02
DATA = Path(__file__).resolve().parents[3] / "shared" / "data"


@dataclass(frozen=True)
class Setup:
    device: str
    threads: int
    published: Path | None
    random_weights: bool
    scratch: Path | None = None
    graphs: Path | None = None
    for_page: bool = False

    def cases(self, on_page: list, *others: object) -> list:
        """The cases that docs/performance.md shows and, unless only they are wanted, the others."""
        return on_page if self.for_page else sorted([*on_page, *others])


@dataclass(frozen=True)
class Row:
    """``theirs / ours`` should reach ``goal``."""

    work: str
    case: str
    ours: float
    beside: str
    theirs: float
    goal: float
    note: str = ""
    facts: dict = field(default_factory=dict)


def race(*contenders: Callable[[], object], rounds: int = FEWEST_ROUNDS) -> list[float]:
    """Median seconds a call of each. They take turns, so that drift hits all alike."""
    samples = [[] for _ in contenders]
    deadline = time.perf_counter() + SECONDS_EACH * len(contenders)
    while len(samples[0]) < rounds or time.perf_counter() < deadline:
        for contender, times in zip(contenders, samples, strict=True):
            start, calls = time.perf_counter(), 0
            while not calls or time.perf_counter() - start < SHORTEST_ROUND:
                contender()
                if torch.cuda.is_initialized():
                    torch.cuda.synchronize()
                calls += 1
            times.append((time.perf_counter() - start) / calls)
    return [statistics.median(times) for times in samples]


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if abs(seconds) >= 0.9995 else f"{1000 * seconds:.3g} ms"


def require_agreement(what: str, error: float, limit: float) -> float:
    if not error <= limit:
        raise SystemExit(f"{what}: the values differ by {error:.1e}, over {limit:.0e}; not timed")
    return error


@contextmanager
def threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
