"""Doing the host's work on one chunk while the model reads another.

The model stays in the caller's thread, with its interrupts and its torch settings.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from time import monotonic
from typing import Generic, TypeAlias, TypeVar

from spectral_trust.errors import RowError, map_batch, map_rows
from spectral_trust.exchange import Exchange
from spectral_trust.jobs.threads import dismiss_team

Item = TypeVar("Item")
Prepared = TypeVar("Prepared")
State = TypeVar("State")
# Reads up to 64 exchanges. Those that share a context are next to each other.
Reader: TypeAlias = Callable[[Sequence[Exchange]], list[State | RowError]]

# Beside a chunk that takes this many seconds writing costs nothing, so it is waited for.
_SLOW_CHUNK = 5


class StagedReader(ABC, Generic[Prepared, State]):
    """A ``Reader`` in two steps, of which only the second needs the model."""

    @abstractmethod
    def prepare(self, exchange: Exchange) -> Prepared:
        """The tokens of ``exchange``, or an ``InputError`` if it cannot be read."""

    @abstractmethod
    def read(self, prepared: list[Prepared]) -> list[State | RowError]:
        """What the model makes of each, or why it makes nothing."""

    def __call__(self, exchanges: Sequence[Exchange]) -> list[State | RowError]:
        """Each exchange as it was read, or why it cannot be."""
        return map_batch(self.read, map_rows(self.prepare, exchanges))


def prepared_for(reader: Reader[State], exchanges: Sequence[Exchange]) -> Reader[State]:
    """``reader``, with all done now for ``exchanges`` that needs no model. It reads others too."""
    if not isinstance(reader, StagedReader):
        return reader
    # An exchange is kept beside its tokens, so that no other object can take its id.
    pairs = zip(exchanges, map_rows(reader.prepare, exchanges), strict=True)
    ready = {id(pair[0]): pair for pair in pairs}

    def prepare(exchange: Exchange) -> object:
        return ready.pop(id(exchange))[1] if id(exchange) in ready else reader.prepare(exchange)

    return lambda given: map_batch(reader.read, map_rows(prepare, given))


def one_ahead(items: Iterator[Item]) -> Iterator[Item]:
    """``items``, of which a second thread makes the next while the caller uses one.

    >>> list(one_ahead(map(str.upper, "ab")))
    ['A', 'B']
    """

    def make() -> Item | None:
        item = next(items, None)
        dismiss_team()
        return item

    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(make)
        while (item := coming.result()) is not None:
            coming = thread.submit(make)
            yield item


def write_behind(
    items: Iterable[Item], write: Callable[[Item], int], on_written: Callable[[int], None]
) -> None:
    """``write`` each of ``items`` in a second thread, while this one makes the next.

    ``on_written`` is called in this thread with each result of ``write``, before the next write.
    """
    writing: list[Future[int]] = []

    def wait() -> None:
        if writing:
            on_written(writing.pop().result())

    with ThreadPoolExecutor(1) as thread:
        started = monotonic()
        for item in items:
            wait()
            writing.append(thread.submit(write, item))
            if monotonic() - started > _SLOW_CHUNK:
                wait()
            started = monotonic()
        wait()
