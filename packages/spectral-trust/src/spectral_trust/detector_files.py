"""Telling which kind of detector a file holds, and writing one without displacing other files."""

import os
from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError, safe_open

from spectral_trust.errors import InputError
from spectral_trust.files import check_replaceable, write_output

# The key under which each kind of detector describes itself in its safetensors file.
OF_ANSWERS, OF_WORDS = "spectral_trust_detector", "spectral_trust_word_detector"


def detector_kind(path: str | os.PathLike[str]) -> str | None:
    """``OF_ANSWERS`` or ``OF_WORDS`` for a detector's file at ``path``, and otherwise ``None``."""
    with suppress(SafetensorError, OSError), safe_open(path, "numpy") as file:
        return next((key for key in (OF_ANSWERS, OF_WORDS) if key in (file.metadata() or {})), None)
    return None


def check_detector_output(path: Path) -> None:
    """Refuse a ``path`` that holds a table, a model's weights or the like: it keeps its name."""
    check_replaceable(path)
    if path.is_file() and path.stat().st_size and not detector_kind(path):
        raise InputError(f"{path} exists and is no detector; choose another name")


def write_detector(path: str | os.PathLike[str], content: bytes) -> Path:
    """Write a detector's ``content`` to ``path``, and return that."""
    check_detector_output(Path(path))
    return write_output(Path(path), content, "detector")
