"""The precision in which attention is measured."""

import torch
from torch import Tensor

WIDE = (torch.float32, torch.float64)


def widened(tensor: Tensor) -> Tensor:
    """Half precision as float32, in which q.k does not overflow; float64 stays."""
    return tensor if tensor.dtype in WIDE else tensor.float()
