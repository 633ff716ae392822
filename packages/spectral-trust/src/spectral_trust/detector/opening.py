"""Opening a detector of any kind."""

import os
from contextlib import suppress

from safetensors import SafetensorError, safe_open

from spectral_trust.checking.word_detector import WORD_METADATA, WordDetector
from spectral_trust.detector.model import Detector
from spectral_trust.errors import InputError
from spectral_trust.protocols import AnyDetector


def open_detector(detector: AnyDetector | str | os.PathLike[str] | None) -> AnyDetector:
    """The detector in a file, or for ``None`` the shipped one. An open one is returned as it is."""
    if detector is None:
        return WordDetector.load()
    if isinstance(detector, str | os.PathLike):
        path = os.fspath(detector)
        return WordDetector.load(path) if _is_of_words(path) else Detector.load(path)
    if not isinstance(detector, AnyDetector):
        raise InputError(f"expected a detector or its file, not {type(detector).__name__}")
    return detector


def _is_of_words(path: str) -> bool:
    with suppress(SafetensorError, OSError), safe_open(path, "numpy") as file:
        return WORD_METADATA in (file.metadata() or {})
    return False  # `Detector.load` says what is wrong with it
