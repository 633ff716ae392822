"""Fingerprints of the weights that a loaded model computes with."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from spectral_trust.models.anatomy import Model

_SAMPLES_PER_MATRIX = 1024
# Entries converted at once: within a CPU's cache, and enough to keep a GPU busy.
_CPU_PIECE = 1 << 18
_GPU_PIECE = 1 << 25
# A checksum lays 64-bit words out in a table this wide, and sums its rows and its columns.
_TABLE_WIDTH = 256
_SIZE_BUCKETS = 64
# Rounding does not average out over a row shorter than this.
_SHORTEST_ROW = 32
# Added to a row's size, since float16 loses values much smaller than this.
_LEAST_SIZE = 1e-4
# The sign bits of the four bfloat16 numbers in a 64-bit word, as a signed integer.
_SIGN_BITS = 0x8000_8000_8000_8000 - (1 << 64)


def sampled_fingerprints(model: Model) -> tuple[str, str, str]:
    """Version 1's fingerprints of signs, bfloat16 values and float16 values.

    They read biases and norms whole, and about a thousand evenly spaced entries of each matrix.
    """
    samples = []
    for weight in _in_use(model):
        step = weight.numel() // _SAMPLES_PER_MATRIX if weight.ndim > 1 else 1
        samples.append(weight.detach().flatten()[:: step | 1].cpu().float())  # odd: every column
    return (
        _fingerprint(sample.signbit() for sample in samples),
        _fingerprint(sample.bfloat16().float() for sample in samples),
        _fingerprint(sample.half() for sample in samples),
    )


def whole_fingerprints(model: Model) -> tuple[str, str, str]:
    """Fingerprints of every weight's sign, bfloat16 value and float16 value.

    The weights are summed where they lie, as integers, so every device gives the same result.
    """
    sums: list[list[Tensor]] = [[], [], []]
    for weight in _distinct(model):
        pieces = []
        for piece in weight.detach().flatten().split(_CPU_PIECE if weight.is_cpu else _GPU_PIECE):
            # Half precision holds every byte exactly, but not every packed integer.
            values = piece if piece.is_floating_point() else piece.view(torch.uint8)
            values = values.float() if values.dtype == torch.float64 else values
            as_bfloat16, as_float16 = _as_table(values.bfloat16()), _as_table(values.half())
            tables = (as_bfloat16 & _SIGN_BITS).bitwise_right_shift_(15), as_bfloat16, as_float16
            pieces.append([(table.sum(0), table.sum(1)) for table in tables])
        for found, margins in zip(sums, zip(*pieces, strict=True), strict=True):
            columns, rows = zip(*margins, strict=True)
            found.append(torch.cat([torch.stack(columns).sum(0), *rows]).cpu())
    return _fingerprint(sums[0]), _fingerprint(sums[1]), _fingerprint(sums[2])


def row_sizes(model: Model) -> list[float]:
    """The logarithms of all rows' mean magnitudes, summed in buckets.

    Rounding barely moves these, so they can be compared between bfloat16 and float16.
    """
    by_shape: dict[tuple[int, ...], list[Tensor]] = defaultdict(list)
    for weight in _distinct(model):
        is_wide = weight.ndim > 1 and weight.shape[-1] >= _SHORTEST_ROW
        rows = weight.detach().flatten(0, -2) if is_wide else weight.detach().reshape(1, -1)
        parts = rows.split(max(1, _GPU_PIECE // rows.shape[1]))
        sizes = torch.cat([part.float().abs().mean(1) for part in parts]).cpu().double()
        known = by_shape[tuple(weight.shape)]
        if not any(torch.equal(sizes, other) for other in known):  # a tied head, offloaded
            known.append(sizes)
    logs = torch.cat([sizes for known in by_shape.values() for sizes in known])
    logs = nn.functional.pad((logs + _LEAST_SIZE).log(), (0, -len(logs) % _SIZE_BUCKETS))
    return [round(total, 3) for total in logs.view(-1, _SIZE_BUCKETS).sum(0).tolist()]


def _as_table(halves: Tensor) -> Tensor:
    """Half-precision numbers as a table of 64-bit words, filled up with zeros."""
    missing = -len(halves) % (4 * _TABLE_WIDTH)
    if missing or halves.storage_offset() % 4:
        halves = torch.cat([halves, halves.new_zeros(missing)])
    return halves.view(torch.int64).view(-1, _TABLE_WIDTH)


def _fingerprint(parts: Iterable[Tensor]) -> str:
    # An output head that is tied to the embeddings adds nothing, so the model may lack it.
    distinct = dict.fromkeys(part.numpy().tobytes() for part in parts)
    return hashlib.sha256(b"".join(distinct)).hexdigest()[:16]


def _distinct(model: Model) -> Iterator[Tensor]:
    """The weights in use, without reading a tied parameter twice."""
    seen: set[nn.Parameter] = set()
    for weight in _in_use(model, buffers=True):
        if weight.numel() and weight not in seen:
            if isinstance(weight, nn.Parameter):
                seen.add(weight)
            yield weight


def _in_use(module: Any, buffers: bool = False) -> Iterator[Tensor]:
    own = dict(module.named_parameters(recurse=False))
    if buffers:  # those that a checkpoint holds, such as quantised weights
        passing = module._non_persistent_buffers_set
        own |= {k: v for k, v in module.named_buffers(recurse=False) if k not in passing}
    for name, weight in own.items():
        if not weight.is_meta:
            yield weight
        elif hasattr(module, "_hf_hook"):  # where Accelerate keeps what it has offloaded
            yield module._hf_hook.weights_map[name]
    # A PEFT layer holds, by name, every adapter that was loaded, and computes with the active ones.
    holders = getattr(module, "adapter_layer_names", ())
    active = module.active_adapters if holders and not module.disable_adapters else ()
    for name, child in module.named_children():
        if name not in holders:
            yield from _in_use(child, buffers)
            continue
        for part in (child[adapter] for adapter in active if adapter in child):
            yield from _in_use(part, buffers) if isinstance(part, nn.Module) else [part]
    if active and isinstance(scaling := getattr(module, "scaling", None), dict):
        yield torch.tensor([scaling[adapter] for adapter in active if adapter in scaling])
