"""Keeping small factorisations on one thread.

NumPy and SciPy each bring a BLAS whose idle threads spin. When calls to the two alternate, those
threads take the cores from each other, which doubles the time of a fit.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from threading import RLock

from threadpoolctl import ThreadpoolController

# The limit holds for the whole process, so two fits must not restore it out of order.
_LIMITING = RLock()
_libraries = cache(ThreadpoolController)


@contextmanager
def one_thread() -> Iterator[None]:
    """Run BLAS and LAPACK on one thread, and then as before."""
    with _LIMITING, _libraries().limit(limits=1, user_api="blas"):
        yield
