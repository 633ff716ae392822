"""What counts as a batch of matrices, and the errors that name one that does not."""

from collections.abc import Sequence
from typing import TypeVar

import torch
from torch import Tensor

from spectral_core.errors import NonFiniteError

Result = TypeVar("Result")


def as_list(matrices: Tensor | Sequence[Tensor]) -> Sequence[Tensor]:
    return matrices if isinstance(matrices, list | tuple) else [matrices]  # type: ignore[list-item]


def like_input(matrices: object, results: list[Result]) -> Result | list[Result]:
    """A list for a list, and one result for one tensor."""
    return results if isinstance(matrices, list | tuple) else results[0]


def place(matrices: object, position: int) -> tuple[int, ...]:
    """How errors name the batch at ``position``."""
    return (position,) if isinstance(matrices, list | tuple) else ()


def require_square(shape: Sequence[int]) -> None:
    if len(shape) < 2 or shape[-1] != shape[-2]:
        raise ValueError(f"expected square matrices (..., n, n), got shape {tuple(shape)}")


def as_batch(batch: Tensor) -> Tensor:
    """Square, dense, float32 or float64, and on a device that has eigensolvers."""
    if not isinstance(batch, Tensor):
        batch = torch.as_tensor(batch)
    require_square(batch.shape)
    if batch.layout is not torch.strided:
        raise ValueError("expected dense matrices: call .to_dense(), or use fiedler_value")
    if not (batch.is_cpu or batch.is_cuda):
        batch = batch.cpu()
    if batch.dtype is torch.float32 or batch.dtype is torch.float64:
        return batch.resolve_neg()
    if batch.is_complex():
        raise ValueError("expected real matrices, got complex ones")
    return batch.float()


def _first(where: tuple[int, ...], faulty: Tensor) -> tuple[int, ...]:
    return (*where, *faulty.nonzero()[0].tolist())


def _name(index: tuple[int, ...]) -> str:
    return f"matrix {list(index)}" if index else "the matrix"


def require_finite(batch: Tensor, where: tuple[int, ...], *, weights: bool) -> None:
    """Raise for the first matrix with NaN or infinity or, among ``weights``, a negative entry."""
    if not batch.numel():
        return
    low, high = batch.amin((-2, -1)), batch.amax((-2, -1))
    if (faulty := ~(low.isfinite() & high.isfinite())).any():
        raise NonFiniteError(_first(where, faulty))
    if weights and (faulty := low < 0).any():
        raise ValueError(f"{_name(_first(where, faulty))} holds a negative edge weight")


def is_symmetric(batch: Tensor, tolerance: float) -> Tensor:
    """For each matrix, whether it is finite and symmetric to a share of its largest entry."""
    # The differences come in pairs of opposite sign, so their maximum needs no absolute value.
    skew, peak = (batch - batch.mT).amax((-2, -1)), batch.abs().amax((-2, -1))
    return (skew <= tolerance * peak) & (peak < torch.inf)


def require_symmetric(batch: Tensor, where: tuple[int, ...], given: torch.dtype) -> None:
    """Raise for the first matrix whose asymmetry is more than rounding to ``given`` explains."""
    coarse = given in (torch.float16, torch.bfloat16)
    tolerance = torch.finfo(given if coarse else torch.float32).eps ** 0.5
    if (faulty := ~is_symmetric(batch, tolerance)).any():
        raise ValueError(
            f"{_name(_first(where, faulty))} is not symmetric; for the spectrum of a graph, "
            "'rw' included, give its weights to laplacian_eigvalsh"
        )
