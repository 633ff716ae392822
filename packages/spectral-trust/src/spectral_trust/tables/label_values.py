"""What the values in a table's label and spans columns mean."""

import re
from collections.abc import Iterable
from typing import Any

from spectral_trust.errors import InputError
from spectral_trust.tables.cells import as_text, structured
from spectral_trust.tables.columns import Columns

_LABELS = {"0": 0, "false": 0, "no": 0, "1": 1, "true": 1, "yes": 1}
_WHOLE_NUMBER = re.compile(r"(\d+)(?:[.,]0+)?(?:e\+?0+)?")


def label_key(value: Any) -> str:
    """A label as it is compared.

    >>> label_key("TRUE"), label_key("1,0"), label_key("1.0e+00")
    ('true', '1', '1')
    """
    text = " ".join(as_text(value).casefold().split())
    if text == "nan":  # how NumPy writes a blank
        return ""
    return whole[1] if (whole := _WHOLE_NUMBER.fullmatch(text)) else text


def label_meanings(table: str, columns: Columns, keys: Iterable[str]) -> dict[str, int]:
    """1 or 0 for each label key that has a meaning. ``keys`` are those found in ``table``."""
    if not columns.hallucinated:
        return _LABELS
    ones, zeros = (set(map(label_key, v)) for v in (columns.hallucinated, columns.faithful))
    if ones & zeros:
        raise InputError(f'the label "{min(ones & zeros)}" is given as hallucinated and faithful')
    seen = set(keys)
    absent, others = (ones | zeros) - seen, seen - ones - zeros - {""}
    if absent and others:  # most likely a misspelling, which would drop a whole class
        found = ", ".join(f'"{value[:40]}"' for value in sorted(others)[:5])
        raise InputError(f'{table}: no row has the label "{min(absent)}", but some have {found}')
    return dict.fromkeys(ones, 1) | dict.fromkeys(zeros, 0)


def read_spans(value: Any, response: str) -> list[list[int]] | None:
    """The hallucinated parts of ``response`` as sorted ``[start, end]``; ``None`` for a blank cell.

    >>> read_spans([{"start": 6, "end": 11}, [0, 2]], "It is green")
    [[0, 2], [6, 11]]
    """
    spans = structured(value)
    if not as_text(spans).strip():
        return None
    if not isinstance(spans, list):
        raise InputError('the spans must be a list of [start, end] or of {"start", "end"}')
    return sorted(_span(span, response) for span in spans)


def _span(span: Any, response: str) -> list[int]:
    ends = [span.get("start"), span.get("end")] if isinstance(span, dict) else span
    is_pair = isinstance(ends, list) and len(ends) == 2
    if not is_pair or not all(label_key(end).isdecimal() for end in ends):
        raise InputError(f"the span {as_text(span)[:80]} has no whole numbers as start and end")
    start, end = (int(label_key(end)[:20]) for end in ends)
    if not 0 <= start < end <= len(response):
        raise InputError(
            f"the span [{start}, {end}] is not a part of the response's {len(response)} characters"
        )
    quoted = as_text(span.get("text")).strip() if isinstance(span, dict) else ""
    if quoted and quoted != response[start:end].strip():
        raise InputError(
            f'the span [{start}, {end}] is "{response[start:end][:40]}", not "{quoted[:40]}"'
        )
    return [start, end]
