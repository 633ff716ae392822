"""How much the server takes on, and how it says no."""

from dataclasses import dataclass

MEGABYTE = 1_000_000
UPLOAD_SECONDS = 30
# The requests in the queue may together be this many times as large as the largest body.
_QUEUED_BODIES = 16


@dataclass(frozen=True)
class Limits:
    """The most bytes in one request's body, and the most rows that are accepted but unanswered."""

    body_bytes: int = 8 * MEGABYTE
    queue_rows: int = 1024

    @property
    def queue_bytes(self) -> int:
        """The most bytes in the bodies of all accepted requests together."""
        return _QUEUED_BODIES * self.body_bytes


class RefusalError(Exception):
    """A request that is answered with an HTTP ``status`` and a one-line cause."""

    def __init__(self, status: int, cause: str) -> None:
        super().__init__(cause)
        self.status = status
