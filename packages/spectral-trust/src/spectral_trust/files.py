"""Reading text, and writing files so that neither a crash nor a rerun loses anyone's work."""

import gzip
import hashlib
import itertools
import json
import logging
import os
import uuid
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeAlias, TypeVar

from spectral_trust.errors import InputError
from spectral_trust.fingerprints import digest

Item = TypeVar("Item")
# Files by name.
Contents: TypeAlias = dict[str, str | bytes]


def check_replaceable(path: Path) -> None:
    """Refuse a folder, pipe or device as an output: a rename would put a file in its place."""
    if path.exists() and not path.is_file():
        kind = "a folder" if path.is_dir() else "not a regular file"
        raise InputError(f"{path} is {kind}; name a file to write")


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a hidden path to write to; it replaces ``path`` only if the block succeeds."""
    check_replaceable(path)
    target = Path(os.path.realpath(path))  # a link stays one
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        if error.errno and error.filename in (None, str(partial)):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        if partial.exists():  # on a read-only disk, even a needless unlink raises
            partial.unlink()


@contextmanager
def output_path(path: Path, kind: str) -> Iterator[Path]:
    """Like ``atomic_path``, for a file that a user named.

    A file already at ``path`` is replaced only if this package wrote it there, as the same
    ``kind`` of output, and it has not changed since. Any other is kept as ``name.1.ext``.
    """
    with atomic_path(path) as partial:
        yield partial
        written = _checksum(partial)
        if path.is_file() and _checksum(path) != written:
            _keep_unless_ours(path, kind)
    with suppress(OSError):  # without a receipt, the next run keeps this file too
        write_file(_receipt(path, kind), written)


def write_output(path: Path, content: str | bytes, kind: str) -> Path:
    """Write ``content`` to ``path`` by the rule of ``output_path``, and return ``path``."""
    with output_path(path, kind) as partial:
        partial.write_bytes(_encoded(content))
    return path


def cache_folder() -> Path:
    """Where this package keeps notes about the user's machine: ``SPECTRAL_TRUST_CACHE`` if set."""
    from platformdirs import user_cache_path

    return Path(os.environ.get("SPECTRAL_TRUST_CACHE") or user_cache_path("spectral-trust"))


def _checksum(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _receipt(path: Path, kind: str) -> Path:
    """Where the checksum of what was last written to ``path`` is kept."""
    return cache_folder() / "outputs" / digest([os.path.realpath(path), kind])


def _keep_unless_ours(path: Path, kind: str) -> None:
    """Move ``path`` to the first free numbered name, unless it is empty or matches its receipt."""
    with suppress(OSError):
        if not path.stat().st_size or _receipt(path, kind).read_bytes() == _checksum(path):
            return
    target = Path(os.path.realpath(path))
    for number in itertools.count(1):
        kept = target.with_name(f"{target.stem}.{number}{target.suffix}")
        with suppress(FileExistsError):
            kept.touch(exist_ok=False)  # claims the name against other processes
            break
    target.replace(kept)
    logging.getLogger(__name__).warning("kept the earlier %s as %s", path, kept.name)


def write_file(path: Path, content: str | bytes) -> Path:
    """Write one of the package's own files atomically, text as UTF-8, making its folder."""
    with atomic_path(path) as partial:
        partial.write_bytes(_encoded(content))
    return path


def write_together(folder: Path, contents: Contents, stale: Iterable[str] = ()) -> list[Path]:
    """Write files that belong together: none is replaced until all are written.

    Writers to one folder take turns, so the last one's files are all its own. ``stale``
    names files that an earlier run may have left, and that must not stay beside the new ones.
    """
    from filelock import FileLock  # brings asyncio, which `--help` should not wait for

    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".results.lock"):
        with ExitStack() as pending:
            for name, content in contents.items():
                partial = pending.enter_context(output_path(folder / name, name))
                partial.write_bytes(_encoded(content))
        for name in set(stale).difference(contents):
            if (folder / name).is_file():
                _keep_unless_ours(folder / name, name)
                (folder / name).unlink(missing_ok=True)
    return [folder / name for name in contents]


def _encoded(content: str | bytes) -> bytes:
    # A lone surrogate, as in a file name that is not UTF-8, goes out as its JSON escape.
    return content.encode(errors="backslashreplace") if isinstance(content, str) else content


def json_text(value: object) -> str:
    """``value`` as a file of strict JSON: NaN and infinity are refused."""
    return json.dumps(value, ensure_ascii=False, allow_nan=False) + "\n"


def read_text(path: Path) -> str:
    """Read UTF-8 text, plain or ``.gz``, with any line endings and any byte-order mark."""
    return "".join(read_lines(path))


def read_lines(path: Path) -> Iterator[str]:
    """The text of ``read_text`` a line at a time, each with its line break."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            for line in file:
                if "\0" in line:
                    raise InputError(f"{path} holds NUL bytes, as UTF-16 does; save it as UTF-8")
                yield line
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is not a whole gzip file") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from error


@dataclass(frozen=True)
class Reread(Generic[Item]):
    """What ``read`` yields, read anew by every loop over it and so never held in memory."""

    read: Callable[[], Iterator[Item]]

    def __iter__(self) -> Iterator[Item]:
        return self.read()
