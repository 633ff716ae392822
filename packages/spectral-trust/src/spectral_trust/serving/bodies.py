"""From a request's body to rows, and from their outcomes to the reply."""

import asyncio
import json
import math
from collections.abc import Sequence
from typing import Any

from fastapi import Request, Response

from spectral_trust.detectors.score_tables import result_cells, scored_rows
from spectral_trust.errors import InputError, SpectralTrustError, first_line
from spectral_trust.serving.limits import UPLOAD_SECONDS, RefusalError
from spectral_trust.serving.queueing import RowOutcome, ScoringQueue
from spectral_trust.tables.columns import Columns
from spectral_trust.tables.rows import Row, read_rows

_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


async def read_body(request: Request, queue: ScoringQueue) -> bytes:
    """The body of ``request``. What its headers show to be unacceptable is refused unread."""
    # A page of another site can post forms and plain text here, but a browser lets it post no JSON.
    media_type = request.headers.get("content-type", "").partition(";")[0]
    if media_type.strip().lower() != "application/json":
        raise RefusalError(415, "send JSON, with the header Content-Type: application/json")
    most, declared = queue.limits.body_bytes, int(request.headers.get("content-length", 0))
    too_large = f"the body is past the limit of {most:,} bytes"
    if declared > most:
        raise RefusalError(413, too_large)
    queue.require_room(1, declared)
    body = bytearray()
    try:
        async with asyncio.timeout(UPLOAD_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > most:
                    raise RefusalError(413, too_large)
    except TimeoutError:
        raise RefusalError(408, f"the body did not arrive in {UPLOAD_SECONDS} seconds") from None
    return bytes(body)


def parse_rows(body: bytes, columns: Columns, queue: ScoringQueue) -> tuple[list[Row], bool]:
    """The rows in ``body``, read as a table's are, and whether they came as a list."""
    try:
        value = json.loads(body, parse_float=_finite, parse_constant=_finite)
    except (ValueError, RecursionError) as error:
        raise RefusalError(400, f"the body is not valid JSON: {first_line(error)}") from None
    is_list = isinstance(value, list)
    listed = value if is_list else [value]
    queue.require_room(len(listed), len(body))
    try:
        return read_rows(listed, columns, labels=False) if listed else [], is_list
    except InputError as error:
        raise RefusalError(422, str(error).replace("the table", "the request", 1)) from None


def _finite(written: str) -> float:
    """A row comes back in the reply, and JSON cannot spell infinity. NaN is read as a blank."""
    if math.isinf(number := float(written)):
        raise RefusalError(400, f"the number {written[:40]} is too large; send it as text")
    return number


def scored_reply(rows: Sequence[Row], outcomes: Sequence[RowOutcome], is_list: bool) -> Response:
    """The rows as ``gsp-cli score`` writes them. The status is 200 only if each has a verdict."""
    written = list(scored_rows(rows, list(map(result_cells, outcomes)), announce=False))
    statuses = [
        422 if isinstance(outcome, SpectralTrustError) else 500
        for outcome in outcomes
        if isinstance(outcome, Exception)
    ]
    return json_reply(written if is_list else written[0], max(statuses, default=200))


def json_reply(value: Any, status: int) -> Response:
    """``value`` as JSON in ASCII, which can spell the lone surrogates that a request may hold."""
    return Response(json.dumps(value), status, _HEADERS.get(status), "application/json")
