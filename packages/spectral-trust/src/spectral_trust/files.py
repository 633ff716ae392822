"""Reading text, and writing files so that a crash never leaves half of one."""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TypeAlias

from spectral_trust.errors import InputError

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


def write_file(path: Path, content: str | bytes) -> Path:
    """Write ``content`` atomically, text as UTF-8, making the folder if needed."""
    with atomic_path(path) as partial:
        partial.write_bytes(_encoded(content))
    return path


def write_together(folder: Path, contents: Contents) -> list[Path]:
    """Write files that belong together: none is replaced until all are written.

    Writers to one folder take turns, so the last one's files are all its own.
    """
    from filelock import FileLock  # brings asyncio, which `--help` should not wait for

    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".results.lock"), ExitStack() as pending:
        for name, content in contents.items():
            pending.enter_context(atomic_path(folder / name)).write_bytes(_encoded(content))
    return [folder / name for name in contents]


def _encoded(content: str | bytes) -> bytes:
    # A lone surrogate, as in a file name that is not UTF-8, goes out as its JSON escape.
    return content.encode(errors="backslashreplace") if isinstance(content, str) else content


def json_text(value: object) -> str:
    """``value`` as a file of strict JSON: NaN and infinity are refused."""
    return json.dumps(value, ensure_ascii=False, allow_nan=False) + "\n"


def read_text(path: Path) -> str:
    """Read UTF-8 text, with or without a byte-order mark, with any line endings."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    if "\0" in text:
        raise InputError(f"{path} holds NUL bytes, as UTF-16 does; save it as UTF-8")
    return text
