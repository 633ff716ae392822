"""Reading text, and writing files so that a crash never leaves half of one."""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from spectral_trust.errors import InputError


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


def write_file(path: Path, content: str | bytes) -> Path:
    """Write ``content`` atomically, text as UTF-8, making the folder if needed."""
    # A lone surrogate, as in a file name that is not UTF-8, goes out as its JSON escape.
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    with atomic_path(path) as partial:
        partial.write_bytes(data)
    return path


def write_json(path: Path, value: object) -> Path:
    """Write ``value`` atomically as strict JSON: NaN and infinity are refused."""
    return write_file(path, json.dumps(value, ensure_ascii=False, allow_nan=False) + "\n")


def read_text(path: Path) -> str:
    """Read UTF-8 text, with or without a byte-order mark, with any line endings."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    if "\0" in text:
        raise InputError(f"{path} holds NUL bytes, as UTF-16 does; save it as UTF-8")
    return text
