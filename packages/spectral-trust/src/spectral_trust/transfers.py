"""Copies between the host and a device. Each that blocks leaves a GPU idle, so they are few."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


def to_device(values: Any, device: torch.device) -> Tensor:
    """A tensor, an array or lists on ``device``, without waiting for its earlier work."""
    tensor = torch.as_tensor(values)
    if device.type == "cuda" and tensor.is_cpu:  # a large copy from pageable memory does wait
        tensor = tensor.contiguous().pin_memory()
    # On Apple's GPU, the copy could run after its source has been freed.
    return tensor.to(device, non_blocking=device.type != "mps" and tensor.is_cpu)


def to_host(tensors: Sequence[Tensor]) -> list[Tensor]:
    """``tensors`` on the CPU, after one wait for each device and dtype among them.

    >>> to_host([torch.ones(1, 2), torch.tensor(3), torch.zeros(1)])
    [tensor([[1., 1.]]), tensor(3), tensor([0.])]
    """
    alike, copies = defaultdict(list), dict[int, Tensor]()
    for index, tensor in enumerate(tensors):
        alike[tensor.device, tensor.dtype].append(index)
    for indices in alike.values():
        flat = [tensors[index].flatten() for index in indices]
        copies.update(zip(indices, torch.cat(flat).cpu().split([*map(len, flat)]), strict=True))
    return [copies[index].view(tensor.shape) for index, tensor in enumerate(tensors)]
