"""The web application: ``/score``, ``/health`` and the pages."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

from fastapi import Depends, FastAPI, Request, Response
from fastapi.security import HTTPBearer
from starlette.requests import ClientDisconnect

from spectral_trust import __version__
from spectral_trust.serving.access import KEY_VARIABLE, holds_key, names_loopback
from spectral_trust.serving.bodies import json_reply, parse_rows, read_body, scored_reply
from spectral_trust.serving.limits import RefusalError
from spectral_trust.serving.openapi import Health, score_operation
from spectral_trust.serving.pages import api_page, paste_page
from spectral_trust.serving.queueing import ScoringQueue
from spectral_trust.tables.columns import Columns

Returned = TypeVar("Returned")

# A larger body is parsed in a thread, since no request is answered while the event loop parses.
_SMALL_BODY = 32_000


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

    @app.post("/score", dependencies=declared_key, **score_operation(queue.limits, bool(key)))
    async def score(request: Request) -> Response:
        """Score one row, or a list of rows. Each comes back as `gsp-cli score` writes it."""
        if key and not holds_key(request.headers.get("authorization", ""), key):
            raise RefusalError(401, "the key is missing or wrong; send Authorization: Bearer KEY")
        body = await read_body(request, queue)
        if len(body) <= _SMALL_BODY:
            rows, is_list = parse_rows(body, columns, queue)
        else:
            rows, is_list = await asyncio.to_thread(parse_rows, body, columns, queue)
        outcomes = await _while_connected(request, queue.score(rows, len(body)))
        return scored_reply(rows, outcomes, is_list)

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
        return api_page(app.openapi())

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
