"""``serve``: a detector behind HTTP."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from spectral_trust.cli.flags import (
    DetectorFlags,
    EveryTurn,
    LoadingFlags,
    ResponseFlags,
    Threshold,
    with_flags,
)
from spectral_trust.cli.progress import note
from spectral_trust.errors import InputError
from spectral_trust.serving.access import KEY_VARIABLE, MEGABYTE, Limits, read_key, reserve_port
from spectral_trust.settings import check_share


@with_flags
def serve(
    chosen: DetectorFlags,
    exchanges: ResponseFlags,
    loading: LoadingFlags,
    threshold: Threshold = None,
    every_turn: EveryTurn = False,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    host: Annotated[
        str, typer.Option(help="The address to listen on. Any but loopback needs a key.")
    ] = "127.0.0.1",
    key_file: Annotated[
        Path | None,
        typer.Option(
            help=f"A file with the key that clients must send. [default: ${KEY_VARIABLE}]"
        ),
    ] = None,
    max_body_mb: Annotated[
        int, typer.Option(min=1, help="Refuse a request of more megabytes.")
    ] = Limits.body_bytes // MEGABYTE,
    max_queue: Annotated[
        int, typer.Option(min=1, help="Refuse a request if more rows would then be waiting.")
    ] = Limits.queue_rows,
) -> None:
    """Load a detector once, and score rows over HTTP: POST /score, or paste into the page at /."""
    if not all(map(find_spec, ("fastapi", "uvicorn", "prometheus_client"))):
        raise InputError(
            "serve needs the serve extra: "
            "pip install 'fastapi>=0.115' 'uvicorn>=0.32' 'prometheus-client>=0.20'"
        )
    check_share("--threshold", threshold)
    key = read_key(host, key_file)
    columns = exchanges.columns(every_turn=every_turn)
    with reserve_port(host, port) as listener:
        scorer = chosen.scorer(loading, threshold)
        from spectral_trust.serving.queueing import ScoringQueue
        from spectral_trust.serving.routes import build_app
        from spectral_trust.serving.running import run_server

        queue = ScoringQueue(scorer, Limits(max_body_mb * MEGABYTE, max_queue))
        app = build_app(queue, scorer.detector.fingerprint, columns, key)
        run_server(app, listener, lambda url: note(f"Serving on {url}"))
    if queue.is_computing:  # for a client that has left; Python would wait for that thread
        os._exit(0)


def register(app: typer.Typer) -> None:
    """Add this command to ``gsp-cli``."""
    app.command()(serve)
