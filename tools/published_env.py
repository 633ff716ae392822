"""An environment of its own for spectral-trust 0.3.0, which shares our import name.

It gets the versions of torch, transformers and NumPy that are installed here, so that comparisons
are between the two tools and not between their libraries. It is only ever run as a black box.
"""

import os
import shutil
import subprocess
import sys
import venv
from importlib.metadata import version
from pathlib import Path

PUBLISHED = "spectral-trust==0.3.0"
FOLDER = Path(__file__).resolve().parents[1] / ".cache" / "published"


def published_python(given: Path | None = None, folder: Path = FOLDER) -> Path:
    """The interpreter ``given``, or that of an environment made in ``folder`` on first use."""
    if given is not None:
        return given.absolute()  # not resolved: an environment's python is a link out of it
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    shared = [
        f"{name}=={version(name).split('+')[0]}" for name in ("torch", "transformers", "numpy")
    ]
    wanted, stamp = "\n".join([PUBLISHED, *shared]), folder / "requirements.txt"
    if not (python.exists() and stamp.exists() and stamp.read_text() == wanted):
        print(f"Installing the published tool into {folder}", file=sys.stderr)
        uv = shutil.which("uv")
        venv.create(folder, clear=True, symlinks=os.name != "nt", with_pip=uv is None)
        installer = (
            [uv, "pip", "install", "--no-config", "--python", python]
            if uv
            else [python, "-m", "pip", "install"]
        )
        subprocess.run([*installer, "--quiet", *wanted.splitlines()], check=True)
        stamp.write_text(wanted)  # last, so that an interrupted install is done again
    return python


def run_published(python: Path, script: Path, *arguments: object) -> str:
    """Run a script where ``import spectral_trust`` gives the published tool; return its output."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    command = [python, script, *map(str, arguments)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        reason = (done.stderr.strip().splitlines() or [f"status {done.returncode}"])[-1]
        raise SystemExit(f"the published tool failed: {reason}")
    return done.stdout
