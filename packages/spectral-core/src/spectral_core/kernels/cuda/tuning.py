"""The Triton kernels with their block sizes, as tuned on an H100."""

from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from spectral_core.kernels.cuda import reduction, sturm, twisting


class Tiling(NamedTuple):
    """How a program walks its matrix. A tile as large as the block stays in registers."""

    rows: int
    columns: int
    warps: int
    # The side of the tiles in which the input is read.
    side: int
    # How many sizes of tile a matrix in registers passes through as it shrinks.
    stages: int = 1


# By bytes a number, and block size.
TILINGS = {
    4: {
        16: Tiling(16, 16, 1, 8, 2),
        32: Tiling(32, 32, 1, 16, 2),
        64: Tiling(64, 64, 1, 16, 2),
        128: Tiling(128, 128, 4, 32, 3),
        256: Tiling(64, 64, 4, 32),
        512: Tiling(64, 64, 4, 32),
        1024: Tiling(64, 64, 8, 32),
        2048: Tiling(128, 128, 8, 32),
    },
    8: {
        16: Tiling(16, 16, 1, 8, 2),
        32: Tiling(32, 32, 1, 16, 2),
        64: Tiling(64, 64, 2, 16, 2),
        128: Tiling(128, 128, 8, 32, 3),
        256: Tiling(32, 64, 4, 32),
        512: Tiling(32, 64, 4, 32),
        1024: Tiling(64, 64, 8, 32),
        2048: Tiling(64, 64, 8, 32),
    },
}


@dataclass(frozen=True)
class Launch:
    """A kernel with its compile-time constants, in the order of its arguments."""

    kernel: Any
    warps: int
    constants: dict[str, int]
    _compiled: dict[tuple[int, torch.dtype], Any] = field(default_factory=dict)

    def __call__(self, programs: tuple[int, int], first: Tensor, *others: Tensor | int) -> None:
        # Triton's own look-up takes longer than a small batch. The kernels are compiled for any
        # size and alignment of their inputs, so the device and the dtype are enough to go by.
        key, arguments = (
            (first.get_device(), first.dtype),
            (first, *others, *self.constants.values()),
        )
        if compiled := self._compiled.get(key):
            compiled[*programs, 1](*arguments)
        else:
            # One stage: a load must not be hoisted over the last step's store to the same place.
            launch = self.kernel[programs]
            self._compiled[key] = launch(*arguments, num_warps=self.warps, num_stages=1)


@cache
def plan(block: int, item: int) -> tuple[Launch, Launch, Launch, Launch]:
    """The four kernels, for matrices of up to ``block`` rows of numbers of ``item`` bytes."""
    rows, columns, warps, side, stages = TILINGS[item][block]
    sizes = {"BLOCK": block, "SIDE": side, "ROWS": rows, "COLUMNS": columns, "STAGES": stages}
    ranks = {"RANKS": 32}
    return (
        Launch(reduction.reduce, warps, sizes),
        Launch(sturm.bisect, 1, ranks),
        Launch(twisting.twist, 1, ranks),
        Launch(twisting.reflect_back, max(1, block // 128), {"BLOCK": block, "RANKS": 8}),
    )
