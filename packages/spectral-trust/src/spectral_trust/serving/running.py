"""The server's process: its log, and how it stops."""

import asyncio
import logging
import signal
import socket
import traceback
from collections.abc import Callable
from typing import Any

import uvicorn
from fastapi import FastAPI
from uvicorn.protocols.http.h11_impl import H11Protocol

from spectral_trust.serving.access import UPLOAD_SECONDS

# Longer than the 60 seconds for which common proxies reuse an idle connection.
_KEEP_ALIVE_SECONDS = 75


class TextlessFormatter(logging.Formatter):
    """Logs an exception's type and code, but not its message, which may quote a user's text."""

    def format(self, record: logging.LogRecord) -> str:
        """The record's line, and its stack if it has one."""
        record.exc_text = None  # another formatter may have left the whole traceback here
        return super().format(record)

    def formatException(self, ei: Any) -> str:
        """The stack, and the name of the exception."""
        kind, _, stack = ei
        return "".join(traceback.format_tb(stack)) + f"{kind.__name__} (message withheld)"


class _TimedHeaders(H11Protocol):
    """Closes a connection whose headers, or whose refused body, take too long to arrive.

    uvicorn times only the silence after a reply, and any byte stops that clock.
    """

    _closing: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._set_clock(running=True)

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        self._set_clock(running=self.cycle is None or self.cycle.response_complete)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._set_clock(running=False)

    def _set_clock(self, *, running: bool) -> None:
        if running and not self._closing:
            self._closing = self.loop.call_later(UPLOAD_SECONDS, self.transport.close)
        elif self._closing and not running:
            self._closing.cancel()
            self._closing = None


def build_server(app: FastAPI) -> uvicorn.Server:
    """A uvicorn server for ``app``, without an access log: a URL may hold a user's text too."""
    config = uvicorn.Config(
        app,
        log_config=None,
        log_level="warning",
        access_log=False,
        http=_TimedHeaders,
        ws="none",
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
    )
    return uvicorn.Server(config)


def run_server(app: FastAPI, listener: socket.socket, on_ready: Callable[[str], None]) -> None:
    """Serve on the bound ``listener`` until SIGTERM or Ctrl-C, then finish the accepted requests.

    ``on_ready`` is called with the server's URL once it takes connections.
    """
    handler = logging.StreamHandler()
    handler.setFormatter(TextlessFormatter("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(handlers=[handler], force=True)
    server = build_server(app)
    # uvicorn raises the signal again once it has stopped, which by default is a failed exit.
    for stop in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop, server.handle_exit)
    listener.listen(server.config.backlog)
    host, port, *_ = listener.getsockname()
    on_ready(f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}")
    server.run([listener])
