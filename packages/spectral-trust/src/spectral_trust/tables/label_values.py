"""What the values in a table's label column mean."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from spectral_trust.errors import InputError
from spectral_trust.tables.cells import as_text
from spectral_trust.tables.columns import Columns

_LABELS = {"0": 0, "false": 0, "no": 0, "1": 1, "true": 1, "yes": 1}
_WHOLE_NUMBER = re.compile(r"(\d+)(?:[.,]0+)?(?:e\+?0+)?")


def label_key(value: Any) -> str:
    """A label as it is compared.

    >>> label_key("TRUE"), label_key("1,0"), label_key("1.0e+00")
    ('true', '1', '1')
    """
    text = " ".join(as_text(value).casefold().split())
    return whole[1] if (whole := _WHOLE_NUMBER.fullmatch(text)) else text


def label_meanings(path: Path, columns: Columns, seen: Collection[str]) -> dict[str, int]:
    """1 or 0 for each label key that has a meaning, in a table whose keys are ``seen``."""
    if not columns.hallucinated:
        return _LABELS
    ones, zeros = (set(map(label_key, v)) for v in (columns.hallucinated, columns.faithful))
    if ones & zeros:
        raise InputError(f'the label "{min(ones & zeros)}" is given as hallucinated and faithful')
    absent, others = (ones | zeros).difference(seen), set(seen) - ones - zeros - {""}
    if absent and others:  # most likely a misspelling, which would drop a whole class
        found = ", ".join(f'"{value[:40]}"' for value in sorted(others)[:5])
        raise InputError(f'{path}: no row has the label "{min(absent)}", but some have {found}')
    return dict.fromkeys(ones, 1) | dict.fromkeys(zeros, 0)
