"""LapEigvals and sink scores: the tokens that receive most attention, in prompt and answer."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from spectral_trust.families.reading import Reading

TOP_K = 10


def sink_scores(reading: Reading) -> Tensor:
    """The largest of s_j, the mean attention to token j from itself and the tokens after it."""
    return _top(_mean_received(reading))


def lap_eigvals(reading: Reading) -> Tensor:
    """The largest of s_j - A_jj: the eigenvalues of a Laplacian that is triangular."""
    assert reading.diagonal is not None
    return _top(_mean_received(reading) - reading.diagonal)


def _mean_received(reading: Reading) -> Tensor:
    received = reading.received
    assert received is not None
    return received / torch.arange(received.shape[-1], 0, -1, device=received.device)


def _top(values: Tensor) -> Tensor:
    count = min(TOP_K, values.shape[-1])
    return pad(values.topk(count).values, (0, TOP_K - count))
