"""One cell of a table as plain data, as text, or as the list or object that it spells."""

import ast
import io
import json
import math
import re
import tokenize
import warnings
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from types import UnionType
from typing import Any


@lru_cache(1024, typed=True)
def column_key(name: str) -> str:
    """A column's name as it is compared.

    >>> column_key(" Begin Label") == column_key("begin_label")
    True
    """
    return re.sub(r"[\s_-]+", "_", str(name).strip().casefold())


def plain(value: Any) -> Any:
    """``value`` with lists for arrays and tuples, dicts for pydantic models, and None for NaN.

    >>> plain({"passages": ("a", "b"), "label": float("nan")})
    {'passages': ['a', 'b'], 'label': None}
    """
    if hasattr(value, "tolist"):
        value = value.tolist()
    elif hasattr(value, "model_dump"):  # what OpenAI's client returns
        value = value.model_dump()
    if isinstance(value, bytes):  # Parquet's unmarked strings
        with suppress(UnicodeDecodeError):
            return value.decode()
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    is_missing = type(value).__name__ in ("NAType", "NaTType")  # pandas' own
    return None if is_missing or (isinstance(value, float) and math.isnan(value)) else value


def without_nulls(value: Any) -> Any:
    """``value`` without the keys of its objects, at any depth, that hold ``None``."""
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(without_nulls, value)) if isinstance(value, list) else value


def is_list_of(value: Any, kind: type | UnionType) -> bool:
    """Whether ``value`` is a list, not empty, with only items of ``kind``."""
    return isinstance(value, list) and bool(value) and all(isinstance(item, kind) for item in value)


def as_text(value: Any) -> str:
    """A cell as text; a list or object as JSON.

    >>> as_text(None), as_text(7), as_text({"city": "Kraków"})
    ('', '7', '{"city": "Kraków"}')
    """
    if isinstance(value, bytes):  # not UTF-8, so the tokenizer will refuse it
        return value.decode(errors="surrogateescape")
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return "" if value is None else str(value)


def structured(value: Any) -> Any:
    """The list or object that a text spells in JSON, Python or NumPy; otherwise ``value``.

    >>> structured('["a", "b"]'), structured("['a', 'b']"), structured("['a' 'b']")
    (['a', 'b'], ['a', 'b'], ['a', 'b'])
    """
    if not isinstance(value, str) or not (text := value.strip()).startswith(("[", "{")):
        return value
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    failures = ValueError, TypeError, SyntaxError, RecursionError, MemoryError, tokenize.TokenError
    if text.endswith(("]", "}")):
        with suppress(*failures), warnings.catch_warnings(action="ignore"):
            tree = _WithoutArrays().visit(ast.parse(_with_commas(text), mode="eval"))
            return json.loads(json.dumps(ast.literal_eval(tree)))
    return value


def _with_commas(text: str) -> str:
    """NumPy prints no commas between items, and Python would read ``['a' 'b']`` as ``['ab']``."""
    pieces, after_item = [], False
    for token in tokenize.generate_tokens(io.StringIO(text).readline):
        is_literal = token.type in (tokenize.STRING, tokenize.NUMBER)
        if token.string.strip():
            needs_comma = after_item and (is_literal or token.string in ("[", "{", "array"))
            pieces += [","] * needs_comma + [token.string]
            after_item = is_literal or token.string in ("]", "}", ")")
    return " ".join(pieces)


class _WithoutArrays(ast.NodeTransformer):
    """Reads ``array([1], dtype=int32)``, as pandas writes a nested list, as ``[1]``."""

    def visit_Call(self, node: ast.Call) -> Any:
        is_array = getattr(node.func, "id", None) == "array" and node.args
        return self.visit(node.args[0]) if is_array else node
