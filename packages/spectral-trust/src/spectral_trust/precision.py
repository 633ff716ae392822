"""The precision in which attention is measured."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

WIDE = (torch.float32, torch.float64)


def widened(tensor: Tensor) -> Tensor:
    """Half precision as float32, in which q.k does not overflow; float64 stays."""
    return tensor if tensor.dtype in WIDE else tensor.float()


@contextmanager
def without_autocast() -> Iterator[None]:
    """Compute in the tensors' own precision, whatever autocast the caller has switched on."""
    accelerator = torch.accelerator.current_accelerator() or torch.device("cpu")
    with torch.autocast("cpu", enabled=False), torch.autocast(accelerator.type, enabled=False):
        yield
