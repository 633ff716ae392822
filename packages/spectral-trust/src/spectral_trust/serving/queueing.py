"""The queue in front of the model: it batches the rows of all requests, and takes them in turns."""

import asyncio
import logging
from collections import defaultdict, deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain
from typing import Any, TypeAlias

from spectral_trust.detectors.scorer import Scorer
from spectral_trust.errors import InputError, map_batch
from spectral_trust.jobs.resuming import CHUNK_ROWS, plan_chunks
from spectral_trust.jobs.threads import dismiss_team
from spectral_trust.serving.access import Limits, RefusalError
from spectral_trust.tables.rows import Row, read_exchanges

# A row's new columns, or why it has none.
RowOutcome: TypeAlias = dict[str, Any] | Exception

# A row of more characters is long. This is about two of the shipped reader's windows.
LONG_ROW = 20_000
# A batch closes at this much text, because whatever arrives next must wait for all of it.
_BATCH_CHARACTERS = 100_000
# How long an idle lane waits for the other requests of a burst.
_GATHER_SECONDS = 0.002


@dataclass(frozen=True)
class _Job:
    """A waiting row. Its ``outcome`` is cancelled if its client leaves."""

    row: Row
    threshold: float | None
    characters: int
    outcome: "asyncio.Future[RowOutcome]"


class ScoringQueue:
    """Scores the rows of concurrent requests with ``bound``, within ``limits``.

    Long rows have a lane of their own, so that short ones do not wait for them.

    Attributes:
        rows: How many rows are accepted and not yet answered.
    """

    def __init__(self, bound: Scorer, limits: Limits) -> None:
        self.limits, self.rows, self._bytes = limits, 0, 0
        self._short, self._long = _Lane(bound), _Lane(bound)
        dismiss_team()  # the one that loaded the model

    @property
    def is_computing(self) -> bool:
        """Whether the model is at work, which may be for a client that has left."""
        return self._short.is_computing or self._long.is_computing

    def require_room(self, rows: int, body_bytes: int) -> None:
        """Raise ``RefusalError`` unless a request of this size can be accepted now."""
        most = self.limits.queue_rows
        if rows > most:
            raise RefusalError(413, f"the list has {rows:,} rows; the limit is {most:,}")
        if self.rows + rows > most or self._bytes + body_bytes > self.limits.queue_bytes:
            limit = f"{most:,} rows or {self.limits.queue_bytes:,} bytes"
            raise RefusalError(503, f"the queue is full, at its limit of {limit}; try again")

    async def score(
        self, rows: Sequence[Row], thresholds: Sequence[float | None], body_bytes: int
    ) -> list[RowOutcome]:
        """The outcome of each of one request's ``rows``. Cancelling it drops those that wait.

        Each row has one of ``thresholds``, or ``None`` for the server's.
        """
        self.require_room(len(rows), body_bytes)
        loop = asyncio.get_running_loop()
        jobs = [
            _Job(row, threshold, _characters(row), loop.create_future())
            for row, threshold in zip(rows, thresholds, strict=True)
        ]
        # Rows that share a context then meet in one batch, where it is read once.
        ordered = [jobs[position] for position in chain.from_iterable(plan_chunks(rows))]
        for job in jobs:
            if refusal := _refusal(job.row):
                job.outcome.set_result(refusal)
        ordered = [job for job in ordered if not job.outcome.done()]
        self._short.add([job for job in ordered if job.characters <= LONG_ROW])
        self._long.add([job for job in ordered if job.characters > LONG_ROW])
        self.rows += len(rows)
        self._bytes += body_bytes
        try:
            return await asyncio.gather(*(job.outcome for job in jobs))
        finally:
            self.rows -= len(rows)
            self._bytes -= body_bytes
            self._short.drop_cancelled()
            self._long.drop_cancelled()


class _Lane:
    """One thread that runs the model, and the requests that wait for it."""

    def __init__(self, bound: Scorer) -> None:
        self.is_computing = False
        self._bound, self._thread = bound, ThreadPoolExecutor(1)
        self._requests: deque[deque[_Job]] = deque()
        self._worker: asyncio.Task[None] | None = None

    def add(self, jobs: Sequence[_Job]) -> None:
        if jobs:
            self._requests.append(deque(jobs))
            if self._worker is None or self._worker.done():
                self._worker = asyncio.create_task(self._work())

    def drop_cancelled(self) -> None:
        self._requests = deque(jobs for jobs in self._requests if not jobs[0].outcome.cancelled())

    async def _work(self) -> None:
        await asyncio.sleep(_GATHER_SECONDS)
        while batch := self._next_batch():
            computing = self._thread.submit(self._compute, batch)
            for job, outcome in zip(batch, await asyncio.wrap_future(computing), strict=True):
                if not job.outcome.cancelled():
                    job.outcome.set_result(outcome)

    def _next_batch(self) -> list[_Job]:
        """A row from each request in turn, so that a long list holds up no other request."""
        batch: list[_Job] = []
        characters = 0
        while self._requests and len(batch) < CHUNK_ROWS and characters < _BATCH_CHARACTERS:
            jobs = self._requests.popleft()
            batch.append(jobs.popleft())
            characters += batch[-1].characters
            if jobs:
                self._requests.append(jobs)
        return batch

    def _compute(self, batch: Sequence[_Job]) -> list[RowOutcome]:
        self.is_computing = True
        try:
            by_threshold: defaultdict[float | None, list[Row]] = defaultdict(list)
            for job in batch:
                by_threshold[job.threshold].append(job.row)
            outcomes = {
                threshold: iter(_outcomes(self._bound.with_threshold(threshold), rows))
                for threshold, rows in by_threshold.items()
            }
            return [next(outcomes[job.threshold]) for job in batch]
        finally:
            dismiss_team()  # or it would slow the other lane
            self.is_computing = False


def _outcomes(bound: Scorer, rows: Sequence[Row]) -> list[RowOutcome]:
    """If the batch fails, its halves are tried, until the failure lies with single rows."""
    try:
        return list(map_batch(bound.columns, read_exchanges(list(rows))))
    except Exception as error:
        if len(rows) == 1:
            logging.getLogger(__name__).exception("a row could not be scored")
            return [RuntimeError(f"the server failed on this row ({type(error).__name__})")]
    half = len(rows) // 2
    return _outcomes(bound, rows[:half]) + _outcomes(bound, rows[half:])


def _refusal(row: Row) -> InputError | None:
    """Why ``row`` cannot be scored, if that shows without a wait for the model."""
    try:
        row.require_within_limits()
    except InputError as error:
        return error
    return InputError(row.error) if row.error else None


def _characters(row: Row) -> int:
    prompt = max(len(str(row.prompt)), sum(map(len, row.passages)))
    return (prompt + len(str(row.tools or "")) + len(row.response)) * len(row.turns or [row])
