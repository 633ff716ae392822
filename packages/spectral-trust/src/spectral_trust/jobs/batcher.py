"""Batches that shrink when memory runs out, and that one bad row cannot spoil."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import TypeVar

import torch

from spectral_trust.errors import (
    NO_MEMORY,
    InputError,
    NonFiniteAttentionError,
    RowError,
    is_out_of_memory,
)

Computed = TypeVar("Computed")


@dataclass
class Batcher:
    """Runs batches, splitting one that fails until the fault lies with a single row."""

    size: int

    def __post_init__(self) -> None:
        if not (isinstance(self.size, Integral) and self.size >= 1):
            raise InputError(f"batch_size is {self.size!r}; expected a whole number, 1 or more")

    def run(
        self, compute: Callable[[list[int]], list[Computed]], batch: list[int]
    ) -> list[Computed | RowError]:
        """A result for each of ``batch``, or why there is none."""
        limit = self.size
        if len(batch) <= limit:
            try:
                return list(compute(batch))
            except (InputError, NonFiniteAttentionError) as error:
                cause = str(error)
            except (MemoryError, RuntimeError) as error:
                if not is_out_of_memory(error):
                    raise
                cause = NO_MEMORY
                if len(batch) > 1:
                    self.size = len(batch) // 2
            torch.cuda.empty_cache()  # only now has the traceback let go of the batch's tensors
            if len(batch) == 1:
                return [RowError(cause)]
            limit = len(batch) // 2
        parts = (batch[start : start + limit] for start in range(0, len(batch), limit))
        return [result for part in parts for result in self.run(compute, part)]
