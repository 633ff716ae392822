"""Opening a detector of any kind."""

import os

from spectral_trust.detector.model import Detector
from spectral_trust.errors import InputError
from spectral_trust.protocols import AnyDetector


def open_detector(detector: AnyDetector | str | os.PathLike[str]) -> AnyDetector:
    """The detector in a file. A detector that is already open is returned as it is."""
    if isinstance(detector, str | os.PathLike):
        return Detector.load(os.fspath(detector))
    if not isinstance(detector, AnyDetector):
        raise InputError(f"expected a detector or its file, not {type(detector).__name__}")
    return detector
