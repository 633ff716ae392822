"""A fitted detector and its file."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from spectral_trust.detector.probes import Probe
from spectral_trust.detector_files import OF_ANSWERS, OF_WORDS, detector_kind, write_detector
from spectral_trust.errors import InputError
from spectral_trust.families.catalogue import find_family
from spectral_trust.families.family import Family
from spectral_trust.features.store import FeatureSource, open_features
from spectral_trust.features.stored_families import family_from_json, family_to_json
from spectral_trust.models.identity import ModelIdentity
from spectral_trust.models.settings import ModelSettings
from spectral_trust.statistics.measures import Array
from spectral_trust.statistics.thresholds import Calibration

if TYPE_CHECKING:
    from spectral_trust.detector.scorer import Scorer
    from spectral_trust.detector.verdict import Verdict
    from spectral_trust.models import Model, Tokenizer

FORMAT_VERSION = 2
_ARRAYS = ("centre", "scale", "weights")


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
    """Gives the probability that a response is hallucinated, for one model.

    Attributes:
        model: The model that it was fitted for.
        family: What ``fit_detector`` was asked to combine.
        probes: A probe for each family that earned a weight. With ``intercept``, their scores
            add up to the log-odds.
        intercept: The log-odds of an average answer.
        rows: How many rows it was fitted on.
        calibration: The map from log-odds to a probability, and the threshold for ``flagged``.
        held_out: Its quality when it was fitted; ``None`` after ``calibrate``, and in a file of
            format version 1.
        definitions: The family of each probe, in the version that it was fitted on.
    """

    model: ModelIdentity
    family: str
    probes: Mapping[str, Probe] = field(repr=False)
    intercept: float
    rows: int
    calibration: Calibration = field(default_factory=Calibration)
    held_out: HeldOut | None = None
    definitions: Mapping[str, Family] = field(default_factory=dict, repr=False)

    @property
    def families(self) -> list[Family]:
        """The families that scoring computes. One with no definition is built in, in version 1."""
        return [self.definitions.get(name) or find_family(name, 1) for name in self.probes]

    def score(
        self,
        model: "Model",
        tokenizer: "Tokenizer",
        prompt: Any = None,
        response: Any = None,
        **cells: Any,
    ) -> "Verdict":
        """Judge one response; the arguments are those of ``Scorer`` and ``Scorer.score``.

        Each call checks the model's weights. For more than a few responses, make a ``Scorer``.
        """
        from spectral_trust.detector.scorer import Scorer

        return Scorer(self, model, tokenizer).score(prompt, response, **cells)

    def predict(self, features: FeatureSource) -> Array:
        """The probability of each row of stored features, ``(rows,)``."""
        rows = open_features(features)
        self.model.require(rows.model, "this detector")
        for family in self.families:
            rows.require(family, "this detector")
        odds = np.broadcast_to(self.log_odds(rows.families), rows.labels.shape)
        return self.calibration.probability(odds)

    def log_odds(self, families: Mapping[str, Array]) -> Array:
        """The log-odds before calibration, from a vector or rows of features for each family."""
        total = np.asarray(self.intercept)
        for name, probe in self.probes.items():
            if (values := families[name]).shape[-1:] != probe.weights.shape:
                raise InputError(f"the detector's {name} features are not of this model's size")
            total = total + probe.score(values)
        return total

    def with_calibration(self, calibration: Calibration) -> Self:
        """The same detector, with ``calibration`` in place of its own."""
        return replace(self, calibration=calibration, held_out=None)

    def with_families(self, families: Sequence[Family]) -> Self:
        """The same detector with the functions of your own ``families``, which no file holds."""
        definitions = {family.name: family for family in self.families}
        for family in families:
            if (fitted := definitions.get(family.name, family)).version != family.version:
                raise InputError(
                    f"the detector was fitted on version {fitted.version} of the family "
                    f"{family.name}, not {family.version}"
                )
            definitions[family.name] = family
        return replace(self, definitions={name: definitions[name] for name in self.probes})

    def model_settings(self, name: str | None = None) -> ModelSettings:
        """Its model in the precision of fitting, from ``name`` or else from where it was then."""
        return ModelSettings(name or self.model.location(), dtype=self.model.dtype)

    def bind(
        self, settings: ModelSettings, *, batch_size: int = 8, max_length: int | None = None
    ) -> "Scorer":
        """Load the model that ``settings`` describes, and give a ``Scorer`` on it.

        ``batch_size`` and ``max_length`` are the scorer's.
        """
        from spectral_trust.detector.scorer import Scorer
        from spectral_trust.models import load_model

        return Scorer(self, *load_model(settings), batch_size=batch_size, max_length=max_length)

    @property
    def fingerprint(self) -> str:
        """A hash of its file's content."""
        return hashlib.sha256(self._to_bytes()).hexdigest()

    def save(self, path: str | Path) -> Path:
        """Write it to ``path``, which is returned, as safetensors: numbers and JSON, no code."""
        return write_detector(path, self._to_bytes())

    def _to_bytes(self) -> bytes:
        arrays = {
            f"{name}.{part}": np.ascontiguousarray(getattr(probe, part))
            for name, probe in self.probes.items()
            for part in _ARRAYS
        }
        about = {
            "format_version": FORMAT_VERSION,
            "model": self.model.to_json(),
            "family": self.family,
            "probes": list(map(family_to_json, self.families)),
            "rows": self.rows,
            "calibration": self.calibration.to_json(),
            "held_out": self.held_out and asdict(self.held_out),
        }
        arrays["intercept"] = np.array([self.intercept])
        return save(arrays, {OF_ANSWERS: json.dumps(about)})

    @classmethod
    def load(cls, path: str | Path, *, families: Sequence[Family] = ()) -> "Detector":
        """The detector that ``save`` wrote to ``path``, in this release or an earlier one.

        ``families`` are those of your own that it was fitted on.
        """
        if not Path(path).is_file():
            raise InputError(f"{path} is not a file; make a detector with `gsp-cli fit`")
        if detector_kind(path) == OF_WORDS:
            raise InputError(f"{path} is a detector of words; use WordDetector.load and Checker")
        try:
            with safe_open(path, "numpy") as file:
                about = json.loads(file.metadata()[OF_ANSWERS])
                arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            if about["format_version"] > FORMAT_VERSION:
                raise InputError(
                    f"{path} is from a later release; upgrade spectral-trust to read it"
                )
            return cls._from_stored(_upgraded(about), arrays).with_families(families)
        except InputError:
            raise
        except (SafetensorError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path} is not a detector, or is damaged") from error

    @classmethod
    def _from_stored(cls, about: dict[str, Any], arrays: Mapping[str, Array]) -> "Detector":
        definitions = {probe["name"]: family_from_json(probe) for probe in about["probes"]}
        found = about["held_out"]
        return cls(
            model=ModelIdentity.from_json(about["model"]),
            family=about["family"],
            probes={n: Probe(*(arrays[f"{n}.{part}"] for part in _ARRAYS)) for n in definitions},
            intercept=arrays["intercept"].item(),
            rows=about["rows"],
            calibration=Calibration.from_json(about["calibration"]),
            held_out=found
            and HeldOut(**found | {"auroc_interval": tuple(found["auroc_interval"])}),
            definitions=definitions,
        )


def _upgraded(about: dict[str, Any]) -> dict[str, Any]:
    """Version 1 listed its families by name alone, and had no threshold: it flags from 0.5."""
    if about["format_version"] > 1:
        return about
    probes = [{"name": name, "version": 1} for name in about["probes"]]
    return about | {"probes": probes, "calibration": Calibration().to_json(), "held_out": None}
