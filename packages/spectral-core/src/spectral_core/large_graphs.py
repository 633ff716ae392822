"""One large graph, dense or sparse, as the few operations that Lanczos needs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order
from scipy.sparse.linalg import splu
from torch import Tensor

from spectral_core.inputs import require_finite
from spectral_core.lanczos import Array, Operator

# In a graph whose widest breadth-first level has more nodes than this, a factorisation could fill
# gigabytes, so Lanczos gets many steps and no second chance.
WIDEST_FACTORED = 10_000
STEPS_BEFORE_FACTORING, STEPS_WITHOUT_FACTORING = 3_000, 50_000
ROWS_AT_ONCE, SEARCHED_AT_ONCE = 256, 32


@dataclass(frozen=True)
class LargeGraph:
    """The graph of (W + W^T) / 2."""

    multiply: Operator
    degrees: Array
    # Which nodes can be reached from the first.
    reached: NDArray[np.bool_]
    # Sum over edges of weight times squared difference: x^T (D - W) x, without cancellation.
    roughness: Callable[[Array], float]
    # Solves (D - W + diag(shift)) y = x. None if that would not fit in memory.
    factor: Callable[[Array], Operator] | None
    # Lanczos steps to try before factoring, which costs about as much.
    steps: int


def large_graph(batch: Tensor, index: tuple[int, ...], where: tuple[int, ...]) -> LargeGraph:
    """The graph at ``index`` of a batch. A dense batch has been checked; a sparse one has not."""
    if batch.layout is torch.strided:
        return _dense_graph(batch[index])
    edges = batch.to_sparse_coo()
    for position in index:
        edges = edges[position]
    weights, ends = edges._values().cpu().double(), edges._indices().cpu().numpy()
    require_finite(weights[None], (*where, *index), weights=True)
    return _sparse_graph(sparse.csr_array((weights.numpy(), tuple(ends)), shape=edges.shape))


def symmetric_product(matrix: Tensor) -> Operator:
    """x -> (A + A^T) x / 2, in float64."""
    if matrix.is_cuda:
        mean = matrix.double().add(matrix.mT).div_(2)
        return lambda x: (mean @ torch.from_numpy(x).to(mean)).cpu().numpy()

    from spectral_core.kernels.cpu.products import symmetrized_product

    return symmetrized_product(matrix.contiguous().numpy())


def dense_steps(n: int) -> int:
    return max(300, n // 12)


def _dense_graph(weights: Tensor) -> LargeGraph:
    multiply = symmetric_product(weights)

    def roughness(x: Array) -> float:
        values = torch.from_numpy(x).to(weights.device)
        chunks = zip(weights.split(ROWS_AT_ONCE), values.split(ROWS_AT_ONCE), strict=True)
        return sum(float((w * (v[:, None] - values).square()).sum()) for w, v in chunks) / 2

    def factor(shift: Array) -> Operator:
        matrix = weights.double().add(weights.mT).div_(-2).fill_diagonal_(0)
        matrix.diagonal().copy_(torch.from_numpy(shift).to(matrix) - matrix.sum(1))
        lower = torch.linalg.cholesky(matrix)

        def solve(x: Array) -> Array:
            y = torch.linalg.solve_triangular(
                lower, torch.from_numpy(x).to(lower)[:, None], upper=False
            )
            result: Array = torch.linalg.solve_triangular(lower.mT, y, upper=True).cpu().numpy()
            return result[:, 0]

        return solve

    degrees = multiply(np.ones(len(weights)))
    steps = dense_steps(len(weights))
    return LargeGraph(multiply, degrees, _reached(weights), roughness, factor, steps)


def _reached(weights: Tensor) -> NDArray[np.bool_]:
    """A search that reads a node's row and column at most once, and stops when it has all."""
    seen = torch.zeros(len(weights), dtype=torch.bool, device=weights.device)
    seen[0] = True
    waiting = [0]
    while waiting and not seen.all():
        nodes, waiting = waiting[:SEARCHED_AT_ONCE], waiting[SEARCHED_AT_ONCE:]
        found = (weights[nodes].any(0) | weights[:, nodes].any(1)) & ~seen
        seen |= found
        waiting = found.nonzero()[:, 0].tolist() + waiting
    return seen.cpu().numpy()


def _sparse_graph(weights: Any) -> LargeGraph:
    mean = (weights + weights.T) / 2
    mean.eliminate_zeros()
    n = mean.shape[0]
    order, parents = breadth_first_order(mean, 0)
    position = np.full(n, -1)
    position[order] = np.arange(len(order))
    width = (position[order[1:]] - position[parents[order[1:]]]).max(initial=0)

    def roughness(x: Array) -> float:
        edges = mean.tocoo()
        return float((edges.data * (x[edges.row] - x[edges.col]) ** 2).sum() / 2)

    def factor(shift: Array) -> Operator:
        between = mean - sparse.diags_array(mean.diagonal())
        matrix = (sparse.diags_array(between.sum(1) + shift) - between).tocsc()
        options = {"SymmetricMode": True}
        solve: Operator = splu(matrix, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options=options).solve
        return solve

    # Paths, meshes and near-trees factor cheaply, and are just where plain Lanczos crawls.
    thin = min(width, mean.nnz / 2 - n) <= 4 * n**0.5
    can_factor = thin or width <= WIDEST_FACTORED
    steps = 0 if thin else STEPS_BEFORE_FACTORING if can_factor else STEPS_WITHOUT_FACTORING
    reached = position >= 0
    return LargeGraph(
        mean.dot, mean.sum(1), reached, roughness, factor if can_factor else None, steps
    )
