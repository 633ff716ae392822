"""Failures that a user can act on. Each message is one line that names the cause."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

Given = TypeVar("Given")
Computed = TypeVar("Computed")

# Stored as the cause of a skipped row, where it marks the row to be tried again.
NO_MEMORY = "out of memory, even alone in a batch"


class SpectralTrustError(ValueError):
    """The parent of every error that the command line prints without a traceback."""


class InputError(SpectralTrustError):
    """A text, span, setting or file cannot be used as given."""


class RowError(InputError):
    """One row has no result. It takes the result's place in a list, and the other rows go on."""


class NothingToCheckError(RowError):
    """A response states nothing, or has nothing to be checked against."""


class NoUsableRowError(SpectralTrustError):
    """Every row of a table was skipped."""


class ModelError(SpectralTrustError):
    """A model cannot be loaded, or its attention cannot be read."""


class NonFiniteAttentionError(SpectralTrustError):
    """Attention holds NaN or infinity, so no metric of it means anything."""


def map_rows(
    compute: Callable[[Given], Computed], rows: Iterable[Given | InputError]
) -> list[Computed | RowError]:
    """``compute`` of each row. One that it refuses, or that had failed before, gets a ``RowError``.

    >>> map_rows(lambda name: require_known([name], ["a"]), ["a", "b"])
    [None, RowError('there is no b=; expected a')]
    """
    results: list[Computed | RowError] = []
    for row in rows:
        try:
            results.append(_row_error(row) if isinstance(row, InputError) else compute(row))
        except (InputError, NonFiniteAttentionError) as error:
            results.append(_row_error(error))
    return results


def map_batch(
    compute: Callable[[list[Given]], Iterable[Computed | RowError]],
    rows: Sequence[Given | InputError],
) -> list[Computed | RowError]:
    """One call of ``compute`` on all rows that have not failed. Those that have keep their place.

    >>> map_batch(sorted, [2, RowError("bad"), 1])
    [1, RowError('bad'), 2]
    """
    done = iter(compute([row for row in rows if not isinstance(row, InputError)]))
    return [_row_error(row) if isinstance(row, InputError) else next(done) for row in rows]


def _row_error(error: Exception) -> RowError:
    """A copy without the traceback, which would keep the row's tensors alive."""
    return (type(error) if isinstance(error, RowError) else RowError)(str(error))


def require_known(given: Iterable[str], known: Sequence[str]) -> None:
    """Refuse a keyword among ``given`` that is not ``known``, since it would be ignored."""
    if unknown := set(given).difference(known):
        raise InputError(f"there is no {min(unknown)}=; expected {', '.join(known)}")


def first_line(error: BaseException) -> str:
    """The part of a library's error that fits in one of ours."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


def is_out_of_memory(error: BaseException) -> bool:
    """Whether Python, torch's CPU allocator, C++ or CUDA ran out of memory."""
    signs = ("out of memory", "can't allocate memory", "bad_alloc")
    by_type = isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError"
    return by_type or any(sign in str(error) for sign in signs)
