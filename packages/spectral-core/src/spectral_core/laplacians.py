"""Graph Laplacians, and the pieces that a graph is in."""

from collections.abc import Sequence
from typing import Literal, get_args, overload

import numpy as np
import torch
from torch import Tensor

from spectral_core.inputs import as_batch, as_list, like_input, place, require_finite

Normalization = Literal["sym", "rw", "none"]

# Rounding in a float64 Laplacian blurs eigenvalues under this share of its norm, and mixes their
# eigenvectors. Such values are found from the edges instead.
TINY = 1e-8


def require_normalization(normalization: str) -> None:
    if normalization not in get_args(Normalization):
        raise ValueError(f"normalization is {normalization!r}; expected 'sym', 'rw' or 'none'")


@overload
def laplacian(weights: Tensor, normalization: Normalization = ...) -> Tensor: ...
@overload
def laplacian(weights: Sequence[Tensor], normalization: Normalization = ...) -> list[Tensor]: ...
def laplacian(
    weights: Tensor | Sequence[Tensor], normalization: Normalization = "sym"
) -> Tensor | list[Tensor]:
    """The Laplacian of each graph, where the degrees D are the row sums of the weights W.

    Args:
        weights: Non-negative edge weights W, ``(..., n, n)``, or a list of such batches.
        normalization: ``none`` for D - W, ``sym`` for D^-1/2 (D - W) D^-1/2, or ``rw`` for
            D^-1 (D - W).

    Returns:
        ``(..., n, n)``; a list for a list. A node without edges gets a row of zeros, so every
        connected component has an eigenvalue 0.

    >>> laplacian(torch.tensor([[0.0, 2.0], [2.0, 0.0]]), "none")
    tensor([[ 2., -2.],
            [-2.,  2.]])
    """
    require_normalization(normalization)
    batches = [as_batch(batch) for batch in as_list(weights)]
    for position, batch in enumerate(batches):
        require_finite(batch, place(weights, position), weights=True)
    return like_input(weights, [unchecked_laplacian(batch, normalization) for batch in batches])


def unchecked_laplacian(
    weights: Tensor, normalization: Normalization, *, self_loops: bool = True
) -> Tensor:
    """`laplacian` of one batch whose weights are known to be sound."""
    result = 0 - weights
    diagonal = result.diagonal(dim1=-2, dim2=-1)
    # Summed without the self-loop: subtracting that later would cancel a weak edge.
    diagonal.zero_()
    degrees = 0 - result.sum(-1)
    diagonal.copy_(degrees)
    if normalization == "none":
        return result
    if self_loops:
        degrees = degrees + weights.diagonal(dim1=-2, dim2=-1)
    degrees = degrees.where(degrees > 0, 1)
    if normalization == "rw":
        return result / degrees[..., None]
    scale = degrees.rsqrt()
    return result * scale[..., None] * scale[..., None, :]


@overload
def count_components(weights: Tensor) -> Tensor: ...
@overload
def count_components(weights: Sequence[Tensor]) -> list[Tensor]: ...
def count_components(weights: Tensor | Sequence[Tensor]) -> Tensor | list[Tensor]:
    """The number of connected components of each graph.

    Args:
        weights: ``(..., n, n)``, or a list of such batches. Any entry but 0 joins its two nodes,
            whatever its direction.

    Returns:
        One integer for each graph, ``(...)``; a list for a list.

    >>> count_components(torch.eye(3))
    tensor(3)
    """
    return like_input(weights, [_count(as_batch(batch)) for batch in as_list(weights)])


def _count(batch: Tensor) -> Tensor:
    counts = batch.new_full(batch.shape[:-2], min(1, batch.shape[-1]), dtype=torch.int64)
    if batch.shape[-1] < 2:
        return counts
    # Attention nearly always joins every token to the first, which settles it without a search.
    around_first = ((batch[..., 1:, 0] != 0) | (batch[..., 0, 1:] != 0)).all(-1)
    if not around_first.all():
        from scipy.sparse import csr_array
        from scipy.sparse.csgraph import connected_components

        # All graphs are searched at once, as the parts of one large graph.
        edges = (batch[~around_first] != 0).cpu().numpy()
        (count, size, _), (graph, row, column) = edges.shape, edges.nonzero()
        ends = graph * size + row, graph * size + column
        links = csr_array((np.ones(len(graph), bool), ends), shape=(count * size,) * 2)
        _, first_nodes = np.unique(connected_components(links, directed=False)[1], True)
        counts[~around_first] = counts.new_tensor(np.bincount(first_nodes // size))
    return counts
