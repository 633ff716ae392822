"""The web application: its routes, and how a request's body becomes rows and a reply."""

import asyncio
import json
import math
from collections.abc import Coroutine, Sequence
from dataclasses import replace
from time import perf_counter
from typing import Any, TypeVar

from fastapi import Depends, FastAPI, Request, Response
from fastapi.responses import PlainTextResponse
from fastapi.security import HTTPBearer
from starlette.requests import ClientDisconnect

from spectral_trust import __version__
from spectral_trust.detectors.score_tables import result_cells, scored_rows
from spectral_trust.errors import InputError, SpectralTrustError, first_line
from spectral_trust.serving.access import (
    KEY_VARIABLE,
    UPLOAD_SECONDS,
    RefusalError,
    holds_key,
    names_loopback,
)
from spectral_trust.serving.monitoring import Metrics
from spectral_trust.serving.openapi import Health, score_operation
from spectral_trust.serving.pages import api_page, paste_page
from spectral_trust.serving.queueing import RowOutcome, ScoringQueue
from spectral_trust.settings import check_share
from spectral_trust.tables.cells import column_key
from spectral_trust.tables.columns import Columns, with_flags
from spectral_trust.tables.rows import Row, read_rows

Returned = TypeVar("Returned")

# A larger body is parsed in a thread, since no request is answered while the event loop parses.
_SMALL_BODY = 32_000
_CLIENT_LEFT = 499  # the status that nginx logs for it
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


def build_app(queue: ScoringQueue, fingerprint: str, columns: Columns, key: str | None) -> FastAPI:
    """The ASGI application.

    Args:
        queue: Scores the rows, and holds the limits.
        fingerprint: The detector's, for ``/health``.
        columns: The names of a row's fields.
        key: What ``/score`` requires. Without one, requests must be addressed to loopback.
    """

    async def check_host(request: Request) -> None:
        if not key and not names_loopback(request.headers.get("host", "")):
            advice = f"to serve under another name, set {KEY_VARIABLE}"
            raise RefusalError(403, f"the Host header must be localhost or 127.0.0.1; {advice}")

    app = FastAPI(
        title="spectral-trust",
        version=__version__,
        openapi_url=None,  # FastAPI's own routes would skip the dependencies
        docs_url=None,
        redoc_url=None,
        dependencies=[Depends(check_host)],
        exception_handlers={RefusalError: _refuse, ClientDisconnect: _nobody_listens},
    )
    declared_key = [Depends(HTTPBearer(auto_error=False))] if key else []
    metrics = Metrics(queue)

    @app.post(
        "/score", dependencies=declared_key, **score_operation(queue.limits, columns, bool(key))
    )
    async def score(request: Request) -> Response:
        """Score one row, or a list of rows. Each comes back as `gsp-cli score` writes it."""
        started, status = perf_counter(), 500
        try:
            reply = await answer(request)
            status = reply.status_code
            return reply
        except (RefusalError, ClientDisconnect) as error:
            status = getattr(error, "status", _CLIENT_LEFT)
            raise
        finally:
            metrics.count_request(status, perf_counter() - started)

    async def answer(request: Request) -> Response:
        if key and not holds_key(request.headers.get("authorization", ""), key):
            raise RefusalError(401, "the key is missing or wrong; send Authorization: Bearer KEY")
        body = await read_body(request, queue)
        if len(body) <= _SMALL_BODY:
            rows, is_list = parse_rows(body, columns, queue)
        else:
            rows, is_list = await asyncio.to_thread(parse_rows, body, columns, queue)
        thresholds = [row.cell("threshold") for row in rows]
        rows = list(map(_without_threshold, rows))
        outcomes = await _while_connected(request, queue.score(rows, thresholds, len(body)))
        metrics.count_rows(outcomes)
        return scored_reply(rows, outcomes, is_list)

    @app.get("/metrics", response_class=PlainTextResponse)
    async def monitor() -> Response:
        """Counts and times for Prometheus, with no text of any row. It needs no key."""
        return metrics.reply()

    @app.get("/health")
    async def health() -> Health:
        """Say that the model is loaded, and how full the queue is. It needs no key."""
        return Health(
            status="ok",
            detector=fingerprint,
            queued_rows=queue.rows,
            max_queue=queue.limits.queue_rows,
            max_body_bytes=queue.limits.body_bytes,
        )

    @app.get("/", include_in_schema=False)
    async def paste() -> Response:
        return paste_page(columns, bool(key))

    @app.get("/openapi.json", include_in_schema=False)
    async def schema() -> Response:
        return json_reply(app.openapi(), 200)

    @app.get("/docs", include_in_schema=False)
    async def docs() -> Response:
        return api_page(app.openapi(), bool(key))

    return app


async def _while_connected(request: Request, work: Coroutine[Any, Any, Returned]) -> Returned:
    """The result of ``work``, which is cancelled if the client leaves first."""
    working = asyncio.ensure_future(work)
    leaving = asyncio.ensure_future(request.receive())  # after the body, only a disconnect comes
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ClientDisconnect
        return working.result()
    finally:
        working.cancel()
        leaving.cancel()


async def _refuse(_request: Request, refusal: RefusalError) -> Response:
    return json_reply({"error": str(refusal)}, refusal.status)


async def _nobody_listens(_request: Request, _error: ClientDisconnect) -> Response:
    return Response(status_code=400)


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
        cause = with_flags(str(error)).replace("the table", "the request", 1)
        raise RefusalError(422, cause) from None


def _without_threshold(row: Row) -> Row:
    """In a request it is a setting, which the verdict repeats. A bad one is the row's error."""
    try:
        check_share("threshold", row.cell("threshold"))
    except InputError as error:
        row = replace(row, error=row.error or str(error))
    cells = {name: cell for name, cell in row.cells.items() if column_key(name) != "threshold"}
    return replace(row, cells=cells)


def _finite(written: str) -> float:
    """A row comes back in the reply, and JSON cannot spell infinity. NaN is read as a blank."""
    if math.isinf(number := float(written)):
        raise RefusalError(400, f"the number {written[:40]} is too large; send it as text")
    return number


def scored_reply(rows: Sequence[Row], outcomes: Sequence[RowOutcome], is_list: bool) -> Response:
    """The rows as ``gsp-cli score`` writes them. The status is 200 only if each has a verdict."""
    written = scored_rows(rows, list(map(result_cells, outcomes)))
    statuses = [
        422 if isinstance(outcome, SpectralTrustError) else 500
        for outcome in outcomes
        if isinstance(outcome, Exception)
    ]
    return json_reply(written if is_list else written[0], max(statuses, default=200))


def json_reply(value: Any, status: int) -> Response:
    """``value`` as JSON in ASCII, which can spell the lone surrogates that a request may hold."""
    return Response(json.dumps(value), status, _HEADERS.get(status), "application/json")
