"""Where files go, and writing them so that a crash or a full disk never leaves half of one."""

import os
import tempfile
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from graph_skel.errors import SetupError


def write_atomically(path: str | Path, content: str | bytes | Iterable[bytes | memoryview]) -> Path:
    """Replace ``path`` with ``content`` in one step, creating its folder. Text becomes UTF-8."""
    path = Path(path)
    if isinstance(content, str):
        content = content.encode()
    path.parent.mkdir(parents=True, exist_ok=True)
    # Not tempfile, whose files only their owner may read.
    draft = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with draft.open("xb") as file:
            file.writelines([content] if isinstance(content, bytes) else content)
            file.flush()
            os.fsync(file.fileno())  # or a power cut could keep the name and lose the bytes
        draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        with suppress(OSError):
            draft.unlink()
    return path


def prepare_folder(folder: str | Path) -> None:
    """Create ``folder`` and try writing there, so as to fail before the work and not after it."""
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        cause = "it is a file" if isinstance(error, FileExistsError) else error.strerror
        raise SetupError(
            f"cannot write to {folder}: {cause}; choose another --output_dir"
        ) from error


def cache_folder(name: str) -> Path:
    """A folder under ``GRAPH_SKEL_CACHE``, or else under the user's cache. It may not exist yet."""
    import platformdirs

    root = os.environ.get("GRAPH_SKEL_CACHE") or platformdirs.user_cache_dir("graph-skel")
    return Path(root) / name


def check_model_folder(name: str) -> None:
    """Refuse a mistyped path, which Hugging Face would call a malformed repository name."""
    if (name.startswith((".", "~")) or Path(name).is_absolute()) and not Path(name).is_dir():
        raise NotADirectoryError("there is no such folder")
