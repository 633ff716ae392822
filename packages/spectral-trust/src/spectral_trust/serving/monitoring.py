"""What ``/metrics`` tells Prometheus. Every label has fixed values, so none can hold a text."""

from collections.abc import Sequence

from fastapi import Response
from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)

from spectral_trust.serving.queueing import RowOutcome, ScoringQueue

_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
_PROBABILITIES = [tenth / 10 for tenth in range(1, 11)]


class Metrics:
    """One server's counters, in a registry of their own."""

    def __init__(self, queue: ScoringQueue) -> None:
        self._registry = registry = CollectorRegistry()
        self._requests = Counter(
            "spectral_trust_requests", "Requests to /score.", ["status"], registry=registry
        )
        self._seconds = Histogram(
            "spectral_trust_request_seconds",
            "From a request to /score to its reply.",
            buckets=_SECONDS,
            registry=registry,
        )
        self._rows = Counter(
            "spectral_trust_rows", "Rows that were answered.", ["outcome"], registry=registry
        )
        self._probability = Histogram(
            "spectral_trust_probability",
            "The probabilities of scored rows.",
            buckets=_PROBABILITIES,
            registry=registry,
        )
        queued = Gauge("spectral_trust_queued_rows", "Rows that wait.", registry=registry)
        queued.set_function(lambda: queue.rows)
        ProcessCollector(registry=registry)
        for outcome in (
            "flagged",
            "passed",
            "not_scored",
        ):  # a rate needs a series that begins at 0
            self._rows.labels(outcome)

    def count_request(self, status: int, seconds: float) -> None:
        """Count a request to ``/score`` that has ended."""
        self._requests.labels(str(status)).inc()
        self._seconds.observe(seconds)

    def count_rows(self, outcomes: Sequence[RowOutcome]) -> None:
        """Count the rows of a request."""
        for outcome in outcomes:
            if isinstance(outcome, Exception):
                self._rows.labels("not_scored").inc()
            else:
                self._rows.labels("flagged" if outcome["flagged"] else "passed").inc()
                self._probability.observe(outcome["probability"])

    def reply(self) -> Response:
        """All of them, in Prometheus's text format."""
        return Response(generate_latest(self._registry), media_type=CONTENT_TYPE_LATEST)
