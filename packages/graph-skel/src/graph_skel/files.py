"""Where files go, and writing them so that a crash or a full disk never leaves half of one."""

import os
import uuid
from collections.abc import Iterable
from pathlib import Path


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
        draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        if draft.exists():
            draft.unlink()
    return path


def cache_folder(name: str) -> Path:
    """A folder under ``GRAPH_SKEL_CACHE``, or else under the user's cache. It may not exist yet."""
    import platformdirs

    root = os.environ.get("GRAPH_SKEL_CACHE") or platformdirs.user_cache_dir("graph-skel")
    return Path(root) / name


def check_model_folder(name: str) -> None:
    """Refuse a mistyped path, which Hugging Face would call a malformed repository name."""
    if (name.startswith((".", "~")) or Path(name).is_absolute()) and not Path(name).is_dir():
        raise NotADirectoryError("there is no such folder")
