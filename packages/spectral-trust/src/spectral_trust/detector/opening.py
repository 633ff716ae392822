"""Opening a detector of any kind."""

import os

from spectral_trust.checking.word_detector import WordDetector
from spectral_trust.detector.model import Detector
from spectral_trust.detector_files import OF_WORDS, detector_kind
from spectral_trust.errors import InputError
from spectral_trust.protocols import AnyDetector


def open_detector(detector: AnyDetector | str | os.PathLike[str] | None) -> AnyDetector:
    """The detector in a file, or for ``None`` the shipped one. An open one is returned as it is."""
    if detector is None:
        return WordDetector.load()
    if isinstance(detector, str | os.PathLike):
        path = os.fspath(detector)
        return WordDetector.load(path) if detector_kind(path) == OF_WORDS else Detector.load(path)
    if not isinstance(detector, AnyDetector):
        raise InputError(f"expected a detector or its file, not {type(detector).__name__}")
    return detector
