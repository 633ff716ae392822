"""Run a command in the workspace's environment, setting that up first. Needs only Python.

python3 tools/run.py gsp-cli --help
"""

import os
import shlex
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def find_uv() -> str:
    """The user's uv, or a private copy that is installed on first use."""
    private = ROOT / ".cache" / "uv"
    scripts = private / ("Scripts" if os.name == "nt" else "bin")
    if found := shutil.which("uv") or shutil.which("uv", path=scripts):
        return found
    venv.create(private, with_pip=True)
    install = [scripts / "python", "-m", "pip", "install", "--quiet", "uv"]
    subprocess.run(install, check=True, stdout=sys.stderr)
    return str(scripts / "uv")


def set_lock_filter() -> None:
    """Keep the addresses that uv writes into ``uv.lock`` out of this clone's commits."""
    if (ROOT / ".git").exists() and shutil.which("git"):
        command = f"{shlex.quote(sys.executable)} tools/clean_lock.py"
        git = ["git", "-C", ROOT, "config", "filter.lock.clean", command]
        subprocess.run(git, check=False, capture_output=True)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    set_lock_filter()
    if sys.dont_write_bytecode:  # Without any, each start would compile torch and transformers.
        os.environ.setdefault("UV_COMPILE_BYTECODE", "1")
    uv = find_uv()
    os.environ["PATH"] += os.pathsep + str(Path(uv).parent)
    arguments = [uv, "run", "--project", str(ROOT), "--", *sys.argv[1:]]
    if os.name == "nt":  # Windows has no exec: the shell would get its prompt back too early.
        sys.exit(subprocess.call(arguments))
    os.execv(uv, arguments)
