"""Results that a measuring tool keeps, so that a second run goes on where the first stopped."""

import argparse
import hashlib
import json
from collections.abc import Callable
from pathlib import Path

from graph_skel.files import write_atomically


def add_results_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--results", type=Path, help="a folder to keep them in; empty it when the code changes"
    )


def kept(folder: Path | None, key: object, measure: Callable[[], dict]) -> dict:
    """``measure()``, or what it gave for the same ``key`` in an earlier run."""
    if folder is None:
        return measure()
    path = folder / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}.json"
    if not path.exists():
        write_atomically(path, json.dumps(measure()))
    return json.loads(path.read_text())
