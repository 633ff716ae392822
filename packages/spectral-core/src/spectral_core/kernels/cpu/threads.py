"""Runs work on torch's own threads.

After each of its operations, torch's OpenMP threads spin for a while. A second pool would fight
them for the cores; borrowing them costs nothing, and they start within microseconds.
"""

import ctypes
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch

_Body = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_parallel = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)


def run_together(work: Callable[[int], None], threads: int) -> None:
    """Call ``work(0)`` to ``work(threads - 1)``, at the same time if ``work`` frees the GIL."""
    if threads == 1:
        return work(0)
    if _parallel is None:  # A build of torch without GNU OpenMP's interface, as on Windows.
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(work, range(threads)))
        return None

    turns = iter(range(threads))
    failures: list[BaseException] = []
    finished: list[int] = []

    def body(_: object) -> None:
        try:
            for turn in turns:  # OpenMP may grant fewer threads than were asked for.
                work(turn)
                finished.append(turn)
        except BaseException as failure:  # ctypes would print it and carry on.
            failures.append(failure)

    _parallel(_Body(body), None, threads, 0)
    if failures or len(finished) < threads:
        raise failures[0] if failures else KeyboardInterrupt
    return None
