"""Running one piece of code with today's packages and with those of the first release."""

import atexit
import json
import os
import subprocess
import sys
import tarfile
from functools import cache
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

RELEASE = "e6eac37"
ROOT = Path(__file__).resolve().parents[2]


@cache
def released_root() -> Path:
    """A folder that holds the release's ``packages``, taken from this clone's history."""
    folder = TemporaryDirectory()
    atexit.register(folder.cleanup)
    archive = subprocess.check_output(["git", "-C", ROOT, "archive", RELEASE, "packages"])
    with tarfile.open(fileobj=BytesIO(archive)) as files:
        files.extractall(folder.name, filter="data")
    return Path(folder.name)


def run_code(code: str, *arguments: object, released: bool) -> Any:
    """Run ``code`` in a new process, and return the JSON on the last line that it prints.

    The code times itself, so that imports and loading a model can be left out.
    """
    sources = (released_root() if released else ROOT).glob("packages/*/src")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sources))}
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return json.loads(subprocess.check_output(command, env=environment).splitlines()[-1])
