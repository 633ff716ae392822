"""Scaling each family of token features, and keeping the principal components of the large ones."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from spectral_trust.checking.network import WIDE
from spectral_trust.checking.responses import LabelledResponse, ReadResponse

_SAMPLE_RESPONSES, _SAMPLE_TOKENS = 600, 40
# Added to a feature's deviation, so that one which hardly varies is not blown up.
_LEAST_DEVIATION = {"attention": 0.02, "hidden": 1e-3}
_USUAL_LEAST_DEVIATION = 0.05


@dataclass(frozen=True)
class Projection:
    """For each family, ``(features - centre) @ matrix``."""

    centres: dict[str, Tensor]
    matrices: dict[str, Tensor]

    @classmethod
    def fit(cls, rows: Sequence[LabelledResponse], families: Sequence[str]) -> "Projection":
        """From a sample of the rows' tokens, drawn with torch's global generator."""
        samples: dict[str, list[Tensor]] = {name: [] for name in families}
        for index in torch.randperm(len(rows))[:_SAMPLE_RESPONSES].tolist():
            read = rows[index].read()
            tokens = torch.randperm(len(read.owners))[:_SAMPLE_TOKENS]
            for name in families:
                samples[name].append(read.features[name][tokens])
        fitted = {name: _fit(name, torch.cat(sample).float()) for name, sample in samples.items()}
        # Rounded as the file rounds them, so that a saved detector scores as it did.
        return cls(*({n: pair[i].half().float() for n, pair in fitted.items()} for i in (0, 1)))

    def __call__(self, read: ReadResponse) -> ReadResponse:
        """``read`` with its features reduced."""
        features = {
            name: ((read.features[name].float() - self.centres[name]) @ matrix).half()
            for name, matrix in self.matrices.items()
        }
        return replace(read, features=features)


def _fit(name: str, sample: Tensor) -> tuple[Tensor, Tensor]:
    centre = sample.mean(0)
    deviation = sample.std(0, correction=0) + _LEAST_DEVIATION.get(name, _USUAL_LEAST_DEVIATION)
    if name not in WIDE:
        return centre, torch.diag(1 / deviation)
    count = min(WIDE[name], *sample.shape)
    _, values, vectors = torch.svd_lowrank((sample - centre) / deviation, count, niter=3)
    # Halfway to whitened: the leading components stay larger, but do not drown the others.
    spreads = (values / len(sample) ** 0.5).clamp_min(1e-2)
    return centre, vectors / deviation[:, None] / (spreads * spreads.mean()).sqrt()
