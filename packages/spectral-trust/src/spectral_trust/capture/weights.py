"""A small, fixed sample of the weights that a loaded model computes with."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from spectral_trust.capture.anatomy import Model

_SAMPLES_PER_MATRIX = 1024


def sample_weights(model: Model) -> Iterator[Tensor]:
    """Biases and norms whole, and evenly spaced entries of each matrix; float32, on the CPU."""
    for weight in _in_use(model):
        step = weight.numel() // _SAMPLES_PER_MATRIX if weight.ndim > 1 else 1
        yield weight.detach().flatten()[:: step | 1].cpu().float()  # odd, to meet every column


def _in_use(module: Any) -> Iterator[Tensor]:
    for name, weight in module.named_parameters(recurse=False):
        if not weight.is_meta:
            yield weight
        elif hasattr(module, "_hf_hook"):  # where Accelerate keeps what it has offloaded
            yield module._hf_hook.weights_map[name]
    # A PEFT layer holds, by name, every adapter that was loaded, and computes with the active ones.
    holders = getattr(module, "adapter_layer_names", ())
    active = module.active_adapters if holders and not module.disable_adapters else ()
    for name, child in module.named_children():
        if name not in holders:
            yield from _in_use(child)
            continue
        for part in (child[adapter] for adapter in active if adapter in child):
            yield from _in_use(part) if isinstance(part, nn.Module) else [part]
    if active and isinstance(scaling := getattr(module, "scaling", None), dict):
        yield torch.tensor([scaling[adapter] for adapter in active if adapter in scaling])
