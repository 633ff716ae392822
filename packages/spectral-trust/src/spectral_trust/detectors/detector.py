"""A fitted detector and its file."""

import hashlib
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from spectral_trust import migrations
from spectral_trust.errors import InputError
from spectral_trust.families.family import Family
from spectral_trust.files import check_replaceable, write_output
from spectral_trust.heads.head import Head
from spectral_trust.heads.verdict import Verdict
from spectral_trust.models.identity import ModelIdentity
from spectral_trust.models.settings import ModelSettings
from spectral_trust.statistics.measures import Array
from spectral_trust.statistics.thresholds import Calibration

if TYPE_CHECKING:
    from spectral_trust.features.store import FeatureSource
    from spectral_trust.models import Model, Tokenizer

FORMAT_VERSION = 3
SHIPPED = Path(__file__).with_name("shipped.safetensors")
# Each kind of head. One is imported only when a file or a folder names it.
HEADS = {
    "entailment": "spectral_trust.entailment.head:EntailmentHead",
    "probes": "spectral_trust.probes.head:ProbeHead",
    "words": "spectral_trust.words.head:WordHead",
}
# The key under which a detector describes itself in its safetensors file.
_KEY = "spectral_trust_detector"

# A detector, its file, or ``None`` for the shipped one.
DetectorSource: TypeAlias = "Detector | str | os.PathLike[str] | None"


@dataclass(frozen=True)
class HeldOut:
    """How a detector did on groups that it was not fitted on."""

    auroc: float
    auroc_interval: tuple[float, float]
    caught: float  # the share of hallucinated rows that its threshold flagged
    false_alarms: float  # the share of faithful rows that it flagged
    faithful_rows: int


@dataclass(frozen=True)
class Detector:
    """Gives the probability that a response is hallucinated, with one model.

    Attributes:
        model: The model that it reads with.
        head: What was fitted, which decides the kind of detector.
        family: What the head was asked to read.
        rows: How many rows it was fitted on.
        calibration: The map from log-odds to a probability, and the threshold for ``flagged``.
        held_out: Its quality when it was fitted, if that is known. ``calibrate`` removes it.
        revision: The model's commit on the Hub, if it is pinned.
    """

    model: ModelIdentity
    head: Head[Any] = field(repr=False)
    family: str = ""
    rows: int = 0
    calibration: Calibration = field(default_factory=Calibration)
    held_out: HeldOut | None = None
    revision: str | None = None

    def score(
        self,
        model: "Model",
        tokenizer: "Tokenizer",
        prompt: Any = None,
        response: Any = None,
        **cells: Any,
    ) -> Verdict:
        """Judge one response; the arguments are those of ``Scorer`` and ``Scorer.score``.

        Each call checks the model's weights. For more than a few responses, make a ``Scorer``.
        """
        from spectral_trust.detectors.scorer import Scorer

        return Scorer(self, model, tokenizer).score(prompt, response, **cells)

    def predict(self, features: "FeatureSource") -> Array:
        """The probability of each row of stored features, ``(rows,)``."""
        from spectral_trust.features.store import open_features

        rows = open_features(features)
        self.model.require(rows.model, "this detector")
        if rows.kind != self.head.kind:
            raise InputError(f"{rows.folder} holds features for another kind of detector")
        return self.head.predict(rows, self.calibration)

    def with_families(self, families: Sequence[Family]) -> "Detector":
        """The same detector with the functions of your own ``families``, which no file holds."""
        return replace(self, head=self.head.with_families(families))

    def model_settings(self, name: str | None = None) -> ModelSettings:
        """Its model in the precision of fitting, from ``name`` or else from where it was then."""
        return ModelSettings(name or self.model.location(), dtype=self.model.dtype)

    def pinned(self, settings: ModelSettings) -> ModelSettings:
        """``settings`` with this detector's ``revision``, if they name its model on the Hub."""
        if not self.revision or settings.name != self.model.name:
            return settings
        return replace(settings, options={"revision": self.revision, **settings.options})

    @property
    def fingerprint(self) -> str:
        """A hash of its file's content."""
        return hashlib.sha256(self.to_bytes()).hexdigest()

    def save(self, path: str | Path) -> Path:
        """Write it to ``path``, which is returned, as safetensors: numbers and JSON, no code."""
        check_detector_output(Path(path))
        return write_output(Path(path), self.to_bytes(), "detector")

    def to_bytes(self) -> bytes:
        """Its file's content."""
        head, arrays = self.head.to_stored()
        about = {
            "format_version": FORMAT_VERSION,
            "kind": self.head.kind,
            "model": self.model.to_json(),
            "revision": self.revision,
            "family": self.family,
            "rows": self.rows,
            "calibration": self.calibration.to_json(),
            "held_out": self.held_out and asdict(self.held_out),
            "head": head,
        }
        contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
        return save(contiguous, {_KEY: json.dumps(about)})

    @classmethod
    def load(
        cls, path: str | os.PathLike[str] = SHIPPED, *, families: Sequence[Family] = ()
    ) -> "Detector":
        """The detector that any release saved to ``path``; by default, the one in the package.

        ``families`` are those of your own that it was fitted on.
        """
        if not (isinstance(path, str | os.PathLike) and Path(path).is_file()):
            raise InputError(f"{path} is not a file; make a detector with `gsp-cli fit`")
        try:
            with safe_open(path, "numpy") as file:
                about = _description(file.metadata())
                if about["format_version"] > FORMAT_VERSION:
                    raise InputError(f"{path} is from a later release; upgrade spectral-trust")
                arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            found = about["held_out"]
            return cls(
                ModelIdentity.from_json(about["model"]),
                head_class(about["kind"]).from_stored(about["head"], arrays),
                about["family"],
                about["rows"],
                Calibration.from_json(about["calibration"]),
                found and HeldOut(**found | {"auroc_interval": tuple(found["auroc_interval"])}),
                about["revision"],
            ).with_families(families)
        except InputError:
            raise
        except (SafetensorError, ValueError, KeyError, TypeError, RuntimeError) as error:
            raise InputError(f"{path} is not a detector, or is damaged") from error


WordDetector = Detector


def head_class(kind: str) -> type[Head[Any]]:
    """The kind of head that a file or a folder names."""
    if kind not in HEADS:
        raise InputError(f"a detector of {kind} is from a later release; upgrade spectral-trust")
    found: type[Head[Any]] = resolve_name(HEADS[kind])
    return found


def open_detector(detector: DetectorSource) -> Detector:
    """The detector in a file, or for ``None`` the shipped one. An open one is returned as it is."""
    if detector is None or isinstance(detector, str | os.PathLike):
        return Detector.load(SHIPPED if detector is None else detector)
    if not isinstance(detector, Detector):
        raise InputError(f"expected a Detector or its file, not {type(detector).__name__}")
    return detector


def check_detector_output(path: Path) -> None:
    """Refuse a ``path`` that holds a table, a model's weights or the like: it keeps its name."""
    check_replaceable(path)
    if path.is_file() and path.stat().st_size:
        with suppress(SafetensorError, OSError), safe_open(path, "numpy") as file:
            if (file.metadata() or {}).keys() & {_KEY, migrations.WORD_DETECTOR_KEY}:
                return
        raise InputError(f"{path} exists and is no detector; choose another name")


def _description(metadata: dict[str, str]) -> dict[str, Any]:
    if migrations.WORD_DETECTOR_KEY in metadata:
        return migrations.upgrade_word_detector(json.loads(metadata[migrations.WORD_DETECTOR_KEY]))
    return migrations.upgrade_detector(json.loads(metadata[_KEY]))
