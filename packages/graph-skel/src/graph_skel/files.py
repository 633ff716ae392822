"""Where files go, and writing them so that neither a crash nor a second run loses any work."""

import hashlib
import itertools
import logging
import os
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeAlias

from graph_skel.errors import OptionError, SetupError

logger = logging.getLogger(__name__)

Content: TypeAlias = str | bytes | Iterable[bytes | memoryview]


def write_output(path: str | Path, content: Content, *, replaceable: bool = True) -> Path:
    """Write a file for the user, in one step, without losing what was there.

    A file at ``path`` is replaced only if we wrote it and it has not changed since. Any other is
    first renamed, ``name.json`` to ``name.1.json``, with a warning.

    Args:
        path: Where to write. Its folder is created.
        content: Text, which becomes UTF-8, or bytes, whole or in pieces.
        replaceable: False if ``content`` holds a person's work, which no later run may replace.

    Returns:
        ``path``.
    """
    path = as_path(path)
    with _drafted(path, content) as (draft, digest):
        if path.is_file():
            if (old := _digest(path)) == digest and replaceable:
                return path
            if old != digest and old != _recorded_digest(path):
                _keep_numbered(path)
        draft.replace(path)
    # Without a record, the next run merely keeps one file more than it had to.
    with suppress(OSError):
        _record(path).parent.mkdir(parents=True, exist_ok=True)
        _record(path).write_bytes(digest if replaceable else b"")
    return path


def retire_output(path: Path) -> None:
    """Clear away an outdated file: delete our own unchanged output, and rename any other."""
    if not path.is_file():
        return
    if _digest(path) == _recorded_digest(path):
        path.unlink()
        logger.warning("removed %s, which showed an earlier result", path)
    else:
        _keep_numbered(path)


def write_atomically(path: str | Path, content: Content) -> Path:
    """Replace ``path`` with ``content`` in one step. For caches; see `write_output`."""
    with _drafted(path := Path(path), content) as (draft, _):
        draft.replace(path)
    return path


def as_path(path: object) -> Path:
    """``path`` as a `Path`, or an `OptionError` if it is not one."""
    if not isinstance(path, str | os.PathLike):
        raise OptionError(f"expected a path, not {type(path).__name__}")
    return Path(path)


def prepare_folder(folder: str | Path) -> None:
    """Create ``folder`` and try writing there, so as to fail before the work and not after it."""
    try:
        as_path(folder).mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        cause = "it is a file" if isinstance(error, FileExistsError) else error.strerror
        raise SetupError(
            f"cannot write to {folder}: {cause}; choose another `output_dir`"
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


@contextmanager
def _drafted(path: Path, content: Content) -> Iterator[tuple[Path, bytes]]:
    """A hidden file beside ``path`` that holds ``content``, and its digest."""
    content = content.encode() if isinstance(content, str) else content
    path.parent.mkdir(parents=True, exist_ok=True)
    # Not tempfile, whose files only their owner may read.
    draft, digest = path.parent / f".{uuid.uuid4().hex}.part", hashlib.sha256()
    try:
        with draft.open("xb") as file:
            for piece in [content] if isinstance(content, bytes) else content:
                file.write(piece)
                digest.update(piece)
            file.flush()
            os.fsync(file.fileno())  # or a power cut could keep the name and lose the bytes
        yield draft, digest.digest()
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        with suppress(OSError):
            draft.unlink()


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _record(path: Path) -> Path:
    """The file, in the user's cache, that holds the digest of what we last wrote at ``path``."""
    place = os.fsencode(path.parent.resolve() / path.name)
    return cache_folder("outputs") / hashlib.sha256(place).hexdigest()


def _recorded_digest(path: Path) -> bytes | None:
    with suppress(OSError):
        return _record(path).read_bytes()
    return None


def _keep_numbered(path: Path) -> None:
    names = (path.with_name(f"{path.stem}.{n}{path.suffix}") for n in itertools.count(1))
    kept = path.rename(next(name for name in names if not os.path.lexists(name)))
    logger.warning("%s may hold your own work, so it is kept as %s", path, kept.name)
