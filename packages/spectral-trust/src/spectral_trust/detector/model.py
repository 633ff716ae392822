"""A fitted detector, its file, and its verdict on one response."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save
from scipy.special import expit

from spectral_trust.capture.identity import ModelIdentity, identify
from spectral_trust.detector.probes import Array, Probe
from spectral_trust.errors import InputError
from spectral_trust.families.catalogue import FAMILIES
from spectral_trust.features.store import Features
from spectral_trust.files import write_file
from spectral_trust.tables.rows import Row

if TYPE_CHECKING:
    from spectral_trust.capture import Model, Prompt, Tokenizer
    from spectral_trust.features.extraction import Extracted

FORMAT_VERSION = 1
_METADATA = "spectral_trust_detector"
_ARRAYS = ("centre", "scale", "weights")


@dataclass(frozen=True)
class Verdict:
    """The probability that a response is hallucinated, and where it comes from.

    The log-odds are ``prior + whole_answer + sum(token_scores)``: those of an average answer,
    the part from features that belong to no one token, and each token's part.
    """

    probability: float
    tokens: list[str]
    token_scores: list[float]
    whole_answer: float
    prior: float

    def raised_by(self, count: int = 5) -> list[tuple[str, float]]:
        """The tokens that raised the score most, with what each added to the log-odds."""
        # A character of several byte tokens is spelled by the last, and has the score of all.
        ends = [position for position, token in enumerate(self.tokens) if token]
        sums = np.diff(np.cumsum(self.token_scores)[ends], prepend=0).tolist()
        ranked = sorted(zip(filter(None, self.tokens), sums, strict=True), key=lambda x: -x[1])
        return [(token, added) for token, added in ranked[:count] if added > 0]


@dataclass(frozen=True)
class Detector:
    """The log-odds of a hallucination are ``intercept`` plus each family's probe."""

    model: ModelIdentity
    family: str
    probes: Mapping[str, Probe]
    intercept: float
    rows: int

    def score(
        self,
        model: "Model",
        tokenizer: "Tokenizer",
        prompt: "Prompt",
        response: str,
        *,
        tools: Sequence[Mapping[str, Any]] | None = None,
    ) -> Verdict:
        """Judge one response with the loaded model that the detector was fitted for."""
        from spectral_trust.capture.encoding import token_texts
        from spectral_trust.features.extraction import Extractor

        self.model.require(identify(model, tokenizer), "this detector")
        row = Row(1, "", prompt=prompt, response=response, tools=tools)
        [extracted] = Extractor(model, tokenizer, list(self.probes), by_token=True)([row])
        if isinstance(extracted, str):
            raise InputError(extracted)
        odds, by_token = float(self.log_odds(extracted.features)), self._by_token(extracted)
        return Verdict(
            probability=float(expit(odds)),
            tokens=token_texts(tokenizer, tokenizer.convert_ids_to_tokens(extracted.answer_ids)),
            token_scores=by_token.tolist(),
            whole_answer=odds - self.intercept - float(by_token.sum()),
            prior=self.intercept,
        )

    def predict(self, features: Features) -> Array:
        """The probability of each row of stored features."""
        self.model.require(features.model, "this detector")
        odds = np.broadcast_to(self.log_odds(features.families), features.labels.shape)
        return np.asarray(expit(odds))

    def log_odds(self, families: Mapping[str, Array]) -> Array:
        """The log-odds of one feature vector of each family, or of rows of them."""
        for name, probe in self.probes.items():
            if families[name].shape[-1:] != probe.weights.shape:
                raise InputError(f"the detector's {name} features are not of this model's size")
        scores = (probe.score(families[name]) for name, probe in self.probes.items())
        return np.asarray(self.intercept + sum(scores))

    def _by_token(self, extracted: "Extracted") -> Array:
        total = np.zeros(len(extracted.answer_ids))
        for name, (values, shares) in extracted.by_token.items():
            probe, pooled = self.probes[name], extracted.features[name]
            # Each token answers for its own deviation, less its share of what was clipped off.
            clipped = (pooled - probe.centre) / probe.scale - probe.standardised(pooled)
            deviations = (values.T - probe.centre) / probe.scale - clipped
            total += (shares.T * deviations) @ probe.weights
        return total

    def save(self, path: str | Path) -> Path:
        """Write the detector as safetensors: numbers and JSON, nothing that runs."""
        if _holds_something_else(Path(path)):
            raise InputError(f"{path} exists and is no detector; choose another name")
        arrays = {
            f"{name}.{part}": np.ascontiguousarray(getattr(probe, part))
            for name, probe in self.probes.items()
            for part in _ARRAYS
        }
        about = {
            "format_version": FORMAT_VERSION,
            "model": asdict(self.model),
            "family": self.family,
            "probes": list(self.probes),
            "rows": self.rows,
        }
        arrays["intercept"] = np.array([self.intercept])
        return write_file(Path(path), save(arrays, {_METADATA: json.dumps(about)}))

    @classmethod
    def load(cls, path: str | Path) -> "Detector":
        """Open a file that ``save`` wrote."""
        if not Path(path).is_file():
            raise InputError(f"{path} is not a file; make a detector with `gsp-cli fit`")
        try:
            with safe_open(path, "numpy") as file:
                about = json.loads(file.metadata()[_METADATA])
                arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            if about["format_version"] <= FORMAT_VERSION and FAMILIES.keys() >= {*about["probes"]}:
                probes = {n: Probe(*(arrays[f"{n}.{p}"] for p in _ARRAYS)) for n in about["probes"]}
                model, intercept = ModelIdentity(**about["model"]), arrays["intercept"].item()
                return cls(model, about["family"], probes, intercept, about["rows"])
        except (SafetensorError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path} is not a detector, or is damaged") from error
        raise InputError(f"{path} is from a later release; upgrade spectral-trust to read it")


def _holds_something_else(path: Path) -> bool:
    """Whether writing to ``path`` would destroy something, such as a table or a model's weights."""
    if not path.is_file() or not path.stat().st_size:
        return False
    with suppress(SafetensorError), safe_open(path, "numpy") as file:
        return _METADATA not in (file.metadata() or {})
    return True
