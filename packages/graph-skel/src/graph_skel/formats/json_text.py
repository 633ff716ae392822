"""A graph's JSON as text, and one line that says where and why it cannot be read."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from graph_skel.errors import GraphFormatError, NotAGraphError

_NON_FINITE = re.compile(rb"-?(NaN|Infinity)")


def to_text(document: Mapping[str, Any]) -> bytes:
    """``document`` as JSON. It may hold NumPy's numbers and arrays."""

    def plain(value: object) -> object:
        if isinstance(value, np.generic | np.ndarray):
            return value.tolist()
        raise TypeError(f"it holds a {type(value).__name__}")

    try:
        return msgspec.json.encode(dict(document), enc_hook=plain)
    except (TypeError, ValueError, RecursionError) as error:
        raise GraphFormatError(f"the graph is not JSON: {error}") from None


@contextmanager
def placed_in(path: str | Path) -> Iterator[None]:
    """Put ``path`` before the message of a `GraphFormatError`."""
    try:
        yield
    except GraphFormatError as error:
        raise type(error)(f"{path}: {error}") from None


@contextmanager
def reading(part: str) -> Iterator[None]:
    """Turn a decoder's error into a `GraphFormatError` about this ``part`` of the file."""
    try:
        yield
    except msgspec.DecodeError as error:
        message = str(error)
        placed = message.replace("`$", f"`{part}") if "`$" in message else f"{part}: {message}"
        raise GraphFormatError(placed) from None
    except UnicodeError:
        raise GraphFormatError(f"{part} is not UTF-8 text; save it as UTF-8") from None
    except RecursionError:
        raise GraphFormatError(f"{part} is nested too deeply") from None


def as_utf8(data: bytes) -> bytes:
    """JSON in any of the encodings that its standard has known, as UTF-8."""
    encoding = json.detect_encoding(data)
    return data if encoding == "utf-8" else data.decode(encoding).encode()


def top_level(data: bytes) -> dict[str, memoryview]:
    """The top-level fields of a graph, each as its untouched JSON."""
    try:
        fields = msgspec.json.decode(data, type=dict[str, msgspec.Raw])
    except msgspec.ValidationError:
        fields = {}
    except msgspec.DecodeError as error:
        raise GraphFormatError(_syntax_problem(data, str(error))) from None
    missing = [f'"{key}"' for key in ("nodes", "links") if key not in fields]
    if missing:
        kind = NotAGraphError if len(missing) == 2 else GraphFormatError
        raise kind(f"not an attribution graph: it has no {' and no '.join(missing)}")
    for key in fields.keys() - {"links"}:
        str(fields[key], "utf-8")  # msgspec checks only the strings that it decodes
    return {key: memoryview(raw) for key, raw in fields.items()}


def _syntax_problem(data: bytes, message: str) -> str:
    if not data or data.isspace():
        return "the file is empty"
    stated = re.fullmatch(r"JSON is malformed: (.*) \(byte (\d+)\)", message)
    at = int(stated[2]) if stated else len(data)
    line, column = data.count(b"\n", 0, at) + 1, at - data.rfind(b"\n", 0, at)
    before = " ".join(data[max(at - 160, 0) : at].decode(errors="replace").split())[-70:]
    if number := _NON_FINITE.match(data, at):
        problem = f"{number[0].decode()} is not a finite number"
    elif stated and at < len(data):
        problem = f"malformed JSON ({stated[1]})"
    else:
        problem = "the JSON is cut off"
    return f"line {line}, column {column}: {problem}" + (f", after `{before}`" if before else "")
