"""Picks block sizes and starts the Triton kernels."""

import contextlib
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from spectral_core.kernels.cuda.bisection import bisect
from spectral_core.kernels.cuda.householder import in_memory, in_registers

# Chosen from sm_90's register file, not from timings: 64 kB of matrix a program, at most 256
# bytes of it a thread, leaves room for the vectors without spilling.
REGISTER_BYTES = 64 * 1024
BYTES_A_WARP = 32 * 256
TILE_BYTES = 32 * 1024


@dataclass(frozen=True)
class Launch:
    kernel: Any
    warps: int
    constants: dict[str, int] = field(default_factory=dict)

    @property
    def options(self) -> dict[str, int]:
        # One stage: a load must not be hoisted over the last step's store to the same tile.
        return {"num_warps": self.warps, "num_stages": 1, "enable_fp_fusion": True}

    def __call__(self, grid: tuple[int, ...], *arguments: Tensor | int) -> None:
        self.kernel[grid](*arguments, **self.constants, **self.options)


def plan(room: int, dtype: torch.dtype) -> tuple[Launch, Launch]:
    """The reduction and the bisection for matrices of up to ``room`` rows."""
    block = max(16, 1 << (room - 1).bit_length())
    size = block * block * dtype.itemsize
    if size <= REGISTER_BYTES:
        reduction = Launch(in_registers, max(1, size // BYTES_A_WARP), {"BLOCK": block})
    else:
        rows = TILE_BYTES // (block * dtype.itemsize)
        reduction = Launch(in_memory, 8, {"BLOCK": block, "ROWS": rows})
    ranks, steps = min(block, 128), 24 if dtype is torch.float32 else 53
    constants = {"BLOCK": block, "RANKS": ranks, "STEPS": steps}
    return reduction, Launch(bisect, max(1, ranks // 32), constants)


def eigenvalues(matrices: Tensor, sizes: Tensor) -> Tensor:
    """Spectra ``(count, room)`` of finite symmetric matrices, zero-padded as the input is."""
    count, room, _ = matrices.shape
    scale = torch.linalg.vector_norm(matrices, torch.inf, dim=(1, 2))[:, None]
    scaled = (matrices / scale.where(scale > 0, 1)[..., None]).contiguous()
    diagonal, off, values = (matrices.new_zeros(count, room) for _ in range(3))
    reduction, bisection = plan(room, matrices.dtype)
    block = reduction.constants["BLOCK"]
    scratch = [matrices.new_empty(count, 3, block)] if reduction.kernel is in_memory else []
    # Triton launches on the current device, wherever the tensors are.
    with torch.cuda.device_of(matrices) if matrices.is_cuda else contextlib.nullcontext():
        reduction((count,), scaled, sizes, diagonal, off, *scratch, room)
        chunks = -(-room // bisection.constants["RANKS"])
        bisection((count, chunks), diagonal, off, sizes, values, room)
    return torch.mul(values, scale)
