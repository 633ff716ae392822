"""A detector of unsupported words, and its file."""

import hashlib
import json
import os
from bisect import bisect
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from scipy.special import expit
from torch import Tensor

from spectral_trust.checking.head import Head, Scales, marks
from spectral_trust.checking.network import WordNetwork
from spectral_trust.checking.projections import Projection
from spectral_trust.checking.responses import ReadResponse
from spectral_trust.checking.verdicts import Unsupported
from spectral_trust.detector_files import OF_WORDS, write_detector
from spectral_trust.errors import InputError
from spectral_trust.models.identity import ModelIdentity
from spectral_trust.models.settings import ModelSettings
from spectral_trust.statistics.thresholds import Calibration

if TYPE_CHECKING:
    from spectral_trust.checking.checker import Checker

FORMAT_VERSION = 1
SHIPPED = Path(__file__).with_name("shipped.safetensors")


@dataclass(frozen=True)
class WordDetector:
    """A head on a frozen reader, which says which words of a response its context lacks.

    Attributes:
        model: The reader. It need not be the model that wrote the responses.
        family: ``hybrid`` (attention, hidden states and word matches) or ``attention``.
        head: What was fitted.
        rows: How many labelled rows it was calibrated on.
        calibration: From the head's log-odds of a response to ``probability`` and ``flagged``.
        revision: The reader's commit on the Hub, if it is pinned.
        held_out_auroc: Its networks' AUROC and 95% interval, straight after fitting. Not saved.
    """

    model: ModelIdentity
    family: str
    head: Head = field(repr=False)
    rows: int
    calibration: Calibration
    revision: str | None = None
    held_out_auroc: tuple[float, float, float] | None = None

    @property
    def fingerprint(self) -> str:
        """A hash of its file's content."""
        return hashlib.sha256(self._to_bytes()).hexdigest()

    def judge(self, read: ReadResponse) -> tuple[float, bool, list[Unsupported], list[float]]:
        """For ``read``: its probability, whether it is flagged, its marks, each sentence's chance.

        No sentence is less doubtful than a mark in it, and neither is more so than the response.
        """
        tokens, sentences, whole = self.head.odds(read)
        probability = float(self.calibration.probability(whole))
        flagged = bool(self.calibration.flagged(probability))
        marked = marks(read, expit(tokens), self.head.word_threshold) if flagged else []
        marked = [replace(mark, probability=min(mark.probability, probability)) for mark in marked]
        chances = np.minimum(expit(sentences.astype(float)), probability)
        starts = [start for start, _ in read.sentences]
        for mark in marked:
            sentence = bisect(starts, mark.start) - 1
            chances[sentence] = max(chances[sentence], mark.probability)
        return probability, flagged, marked, chances.tolist()

    def with_calibration(self, calibration: Calibration) -> "WordDetector":
        """The same detector, with ``calibration`` in place of its own."""
        return replace(self, calibration=calibration)

    def model_settings(self, name: str | None = None) -> ModelSettings:
        """Its reader in the precision of fitting, from ``name`` or else from where it was then."""
        return ModelSettings(name or self.model.location(), dtype=self.model.dtype)

    def bind(
        self, settings: ModelSettings, *, batch_size: int = 8, max_length: int | None = None
    ) -> "Checker":
        """Load the reader that ``settings`` describes, and give a ``Checker`` on it.

        ``batch_size`` is the checker's. A ``max_length`` is refused, since no row is too long.
        """
        from spectral_trust.checking.checker import Checker
        from spectral_trust.models import load_model

        if max_length is not None:
            raise InputError("this detector reads rows of any length in parts; drop --max-length")
        if self.revision and settings.name == self.model.name:
            settings = replace(settings, options={"revision": self.revision, **settings.options})
        return Checker(self, *load_model(settings), batch_size=batch_size)

    def save(self, path: str | Path) -> Path:
        """Write it to ``path``, which is returned, as safetensors: numbers and JSON, no code."""
        return write_detector(path, self._to_bytes())

    def _to_bytes(self) -> bytes:
        head = self.head
        halved = {
            "centres": head.projection.centres,
            "matrices": head.projection.matrices,
            **{f"network{i}": network.state_dict() for i, network in enumerate(head.networks)},
        }
        tensors = {
            f"{part}.{name}": tensor.half().contiguous()
            for part, named in halved.items()
            for name, tensor in named.items()
        }
        tensors |= {f"scales.{name}": tensor for name, tensor in vars(head.scales).items()}
        about = {
            "format_version": FORMAT_VERSION,
            "model": self.model.to_json(),
            "revision": self.revision,
            "family": self.family,
            "inputs": list(head.projection.matrices),
            "networks": len(head.networks),
            "word_threshold": head.word_threshold,
            "rows": self.rows,
            "calibration": self.calibration.to_json(),
        }
        return save(tensors | {"probe": head.probe}, {OF_WORDS: json.dumps(about)})

    @classmethod
    def load(cls, path: str | Path = SHIPPED) -> "WordDetector":
        """The detector that ``save`` wrote to ``path``; by default, the one in the package."""
        if not (isinstance(path, str | os.PathLike) and Path(path).is_file()):
            raise InputError(f"{path} is not a file; make a detector with `gsp-cli fit`")
        try:
            with safe_open(path, "pt") as file:
                about = json.loads(file.metadata()[OF_WORDS])
                tensors = {name: file.get_tensor(name).float() for name in file.keys()}  # noqa: SIM118
            if about["format_version"] <= FORMAT_VERSION:
                model, head = ModelIdentity.from_json(about["model"]), _head(about, tensors)
                calibration = Calibration.from_json(about["calibration"])
                return cls(
                    model, about["family"], head, about["rows"], calibration, about["revision"]
                )
        except (SafetensorError, ValueError, KeyError, TypeError, RuntimeError) as error:
            raise InputError(f"{path} is not a detector of words, or is damaged") from error
        raise InputError(f"{path} is from a later release; upgrade spectral-trust to read it")


def _head(about: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> Head:
    def part(name: str) -> dict[str, Tensor]:
        start = f"{name}."
        return {key.removeprefix(start): x for key, x in tensors.items() if key.startswith(start)}

    matrices = {name: tensors[f"matrices.{name}"] for name in about["inputs"]}
    networks = []
    for index in range(about["networks"]):
        with torch.random.fork_rng([]):  # a new network draws weights from the caller's generator
            networks.append(WordNetwork({name: x.shape[1] for name, x in matrices.items()}).eval())
        networks[-1].load_state_dict(part(f"network{index}"))
    projection, scales = Projection(part("centres"), matrices), Scales(**part("scales"))
    return Head(projection, networks, tensors["probe"], scales, about["word_threshold"])
