"""One cell of a table as text, or as the list or object that it spells."""

import ast
import json
from contextlib import suppress
from typing import Any


def as_text(value: Any) -> str:
    """A cell as text; a list or object as JSON.

    >>> as_text(None), as_text(7), as_text({"city": "Kraków"})
    ('', '7', '{"city": "Kraków"}')
    """
    if isinstance(value, bytes):  # Parquet's unmarked strings; the tokenizer refuses what is left
        return value.decode(errors="surrogateescape")
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return "" if value is None else str(value)


def structured(value: Any) -> Any:
    """The list or object that a text spells, in JSON or as pandas writes it; else ``value``.

    >>> structured('["a", "b"]'), structured("['a', 'b']"), structured("['a' 'b']")
    (['a', 'b'], ['a', 'b'], "['a' 'b']")
    """
    if not isinstance(value, str) or not (text := value.strip()).startswith(("[", "{")):
        return value
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        # Only what Python itself would print: NumPy's ['a' 'b'] would be read as ['ab'].
        if repr(literal := ast.literal_eval(text)) == text:
            return json.loads(json.dumps(literal))
    return value
