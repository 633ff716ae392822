"""What scoring, calibrating and serving need of a detector, whatever its kind."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol, Self, runtime_checkable

from spectral_trust.errors import InputError, SpectralTrustError
from spectral_trust.exchange import Exchange
from spectral_trust.models.settings import ModelSettings
from spectral_trust.statistics.thresholds import Calibration


class BoundDetector(Protocol):
    """A detector with its model loaded."""

    def columns(self, exchanges: Sequence[Exchange]) -> list[dict[str, Any] | SpectralTrustError]:
        """For each exchange, the JSON values that its row gains, or why it cannot be scored.

        The values include ``probability`` and ``flagged``.
        """


@runtime_checkable
class AnyDetector(Protocol):
    """A detector as it is in its file."""

    @property
    def calibration(self) -> Calibration:
        """The map from its log-odds to ``probability`` and ``flagged``."""

    @property
    def fingerprint(self) -> str:
        """Differs between detectors that could give a row other values."""

    def with_calibration(self, calibration: Calibration) -> Self:
        """The same detector, with ``calibration`` in place of its own."""

    def save(self, path: str | Path) -> Path:
        """Write its file, and return the path."""

    def model_settings(self, name: str | None = None) -> ModelSettings:
        """Its model, from the folder or repository ``name`` if given, in its usual precision."""

    def bind(
        self, settings: ModelSettings, *, batch_size: int = 8, max_length: int | None = None
    ) -> BoundDetector:
        """Load the model, and refuse it unless it is the detector's own."""


def require_loaded(model: object, tokenizer: object) -> None:
    """Refuse what a detector cannot be bound to, such as a name in place of a loaded model."""
    for value, mark, expected in [
        (model, "named_parameters", "a loaded model"),
        (tokenizer, "convert_ids_to_tokens", "a loaded tokenizer"),
    ]:
        if not hasattr(value, mark):
            raise InputError(f"expected {expected}, not {type(value).__name__}")
