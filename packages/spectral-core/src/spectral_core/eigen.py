"""Eigenvalues and eigenvectors of batches of symmetric matrices.

Each function takes a tensor ``(..., n, n)``, or a list of them of any sizes, and then returns a
list. Half precision is promoted to float32.
"""

from collections.abc import Sequence
from typing import overload

import torch
from torch import Tensor

from spectral_core.errors import NonFiniteError
from spectral_core.inputs import as_list, like_input, place
from spectral_core.kernels.problem import Problem
from spectral_core.laplacians import Normalization, require_normalization
from spectral_core.precision import full_matmul
from spectral_core.solving import solve

Pair = tuple[Tensor, Tensor]


@overload
def eigvalsh(matrices: Tensor) -> Tensor: ...
@overload
def eigvalsh(matrices: Sequence[Tensor]) -> list[Tensor]: ...
def eigvalsh(matrices: Tensor | Sequence[Tensor]) -> Tensor | list[Tensor]:
    """The eigenvalues of symmetric matrices.

    Args:
        matrices: ``(..., n, n)``, or a list of such batches, whose sizes may differ.

    Returns:
        Each matrix's eigenvalues in ascending order, ``(..., n)``; a list for a list.

    Raises:
        ValueError: If a matrix is not symmetric, or (as `NonFiniteError`) not finite.

    >>> eigvalsh(torch.tensor([[2.0, 1.0], [1.0, 2.0]]))
    tensor([1., 3.])
    """
    return like_input(matrices, [values for (values,) in solve(matrices, Problem.MATRIX)])


@overload
def eigh(matrices: Tensor) -> Pair: ...
@overload
def eigh(matrices: Sequence[Tensor]) -> list[Pair]: ...
def eigh(matrices: Tensor | Sequence[Tensor]) -> Pair | list[Pair]:
    """The eigenvalues and eigenvectors of symmetric matrices.

    Args:
        matrices: ``(..., n, n)``, or a list of such batches, whose sizes may differ.

    Returns:
        Eigenvalues in ascending order, ``(..., n)``, and orthonormal eigenvectors as the columns
        of ``(..., n, n)``. A list gives a list of such pairs.

    Raises:
        ValueError: If a matrix is not symmetric, or (as `NonFiniteError`) not finite.

    >>> values, vectors = eigh(torch.diag(torch.tensor([2.0, 1.0])))
    >>> values, vectors[:, 0].abs()
    (tensor([1., 2.]), tensor([0., 1.]))
    """
    solved = solve(matrices, Problem.MATRIX, vectors=True)
    return like_input(matrices, [(values, vectors) for values, vectors in solved])


@overload
def laplacian_eigvalsh(
    weights: Tensor, normalization: Normalization = ..., *, self_loops: bool = ...
) -> Tensor: ...
@overload
def laplacian_eigvalsh(
    weights: Sequence[Tensor], normalization: Normalization = ..., *, self_loops: bool = ...
) -> list[Tensor]: ...
def laplacian_eigvalsh(
    weights: Tensor | Sequence[Tensor],
    normalization: Normalization = "sym",
    *,
    self_loops: bool = True,
) -> Tensor | list[Tensor]:
    """The eigenvalues of the Laplacian of (W + W^T) / 2.

    The kernels form the Laplacian as they read W, so pass attention as it is.

    Args:
        weights: Non-negative edge weights W, ``(..., n, n)``, or a list of such batches.
        normalization: Which Laplacian, as in `laplacian`. ``rw`` has the spectrum of ``sym``.
        self_loops: Whether the diagonal of W counts towards the degrees.

    Returns:
        Each graph's eigenvalues in ascending order, ``(..., n)``; a list for a list. None is
        negative, and each connected component gives one exact 0.

    Raises:
        ValueError: If a weight is negative, or (as `NonFiniteError`) not finite.

    >>> laplacian_eigvalsh(torch.ones(3, 3), self_loops=False)
    tensor([0.0000, 1.5000, 1.5000])
    """
    require_normalization(normalization)
    problem = Problem.NORMALIZED if self_loops else Problem.NORMALIZED_WITHOUT_LOOPS
    solved = solve(weights, Problem.COMBINATORIAL if normalization == "none" else problem)
    return like_input(weights, [values for (values,) in solved])


@overload
def spectral_masses(matrices: Tensor, signals: Tensor) -> Pair: ...
@overload
def spectral_masses(matrices: Sequence[Tensor], signals: Sequence[Tensor]) -> list[Pair]: ...
def spectral_masses(
    matrices: Tensor | Sequence[Tensor], signals: Tensor | Sequence[Tensor]
) -> Pair | list[Pair]:
    """How much of a signal X lies along each eigenvector of a symmetric matrix.

    The mass of the eigenvector u is |u^T X|^2: the power of X's graph Fourier transform, if the
    matrix is a Laplacian. The masses add up to the squared norm of X.

    Args:
        matrices: ``(..., n, n)``, or a list of such batches, whose sizes may differ.
        signals: X, ``(..., n, d)``, or a list with one for each batch.

    Returns:
        Eigenvalues in ascending order and their masses, ``(..., n)`` each. Lists give a list of
        such pairs.

    >>> spectral_masses(torch.diag(torch.tensor([2.0, 1.0])), torch.tensor([[3.0], [4.0]]))
    (tensor([1., 2.]), tensor([16.,  9.]))
    """
    solved = zip(solve(matrices, Problem.MATRIX, vectors=True), as_list(signals), strict=True)
    results = []
    for (values, vectors), signal in solved:
        spectrum = full_matmul(vectors.mT, signal.to(vectors))
        results.append((values, torch.linalg.vector_norm(spectrum, dim=-1).square()))
    # One test for each device, since each waits for it.
    for device in {masses.device for _, masses in results}:
        if not torch.cat([m.flatten() for _, m in results if m.device == device]).sum().isfinite():
            for position, (_, masses) in enumerate(results):
                if (faulty := ~masses.sum(-1).isfinite()).any():
                    raise NonFiniteError(
                        (*place(matrices, position), *faulty.nonzero()[0].tolist())
                    )
    return like_input(matrices, results)
