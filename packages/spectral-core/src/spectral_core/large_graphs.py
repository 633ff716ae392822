"""One large graph, dense or sparse, as the few operations that Lanczos needs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order
from torch import Tensor

from spectral_core.inputs import require_finite
from spectral_core.lanczos import Array, Operator

# In a graph whose widest breadth-first level has more nodes than this, a factorisation could fill
# gigabytes, so Lanczos gets many steps and no second chance.
WIDEST_FACTORED = 10_000
STEPS_BEFORE_FACTORING, STEPS_WITHOUT_FACTORING = 3_000, 50_000
SEARCHED_AT_ONCE = 32


@dataclass(frozen=True)
class LargeGraph:
    """The graph of (W + W^T) / 2."""

    multiply: Operator
    degrees: Array
    # Which nodes can be reached from the first.
    reached: NDArray[np.bool_]
    # Gives the graph's weights as a SciPy CSR array.
    weights: Callable[[], Any]
    # Whether a factorisation of its Laplacian would fit in memory.
    can_factor: bool
    # Steps of an iterative solver to try before factoring, which costs about as much.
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
    return sparse_graph(sparse.csr_array((weights.numpy(), tuple(ends)), shape=edges.shape))


def symmetric_product(matrix: Tensor) -> Operator:
    """x -> (A + A^T) x / 2, in float64."""
    if matrix.is_cuda:
        mean = matrix.double().add(matrix.mT).div_(2)
        return lambda x: (mean @ torch.from_numpy(x).to(mean)).cpu().numpy()

    from spectral_core.kernels.cpu.products import symmetrized_product

    return symmetrized_product(matrix.contiguous().numpy())


def dense_steps(n: int) -> int:
    """How many products with a dense matrix of ``n`` rows cost as much as factoring it."""
    return max(300, n // 12)


def _dense_graph(weights: Tensor) -> LargeGraph:
    def as_sparse() -> Any:
        return sparse.csr_array(weights.double().add(weights.mT).div_(2).cpu().numpy())

    multiply, n = symmetric_product(weights), len(weights)
    degrees = multiply(np.ones(n))
    return LargeGraph(multiply, degrees, _reached(weights), as_sparse, True, dense_steps(n))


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


def sparse_graph(weights: Any) -> LargeGraph:
    """The graph of checked weights ``(n, n)``, in a SciPy sparse array or a NumPy one."""
    mean = sparse.csr_array((weights + weights.T) / 2)
    mean.eliminate_zeros()
    n = mean.shape[0]
    order, parents = breadth_first_order(mean, 0)
    position = np.full(n, -1)
    position[order] = np.arange(len(order))
    width = (position[order[1:]] - position[parents[order[1:]]]).max(initial=0)

    # Paths, meshes and near-trees factor cheaply, and are just where plain Lanczos crawls.
    thin = min(width, mean.nnz / 2 - n) <= 4 * n**0.5
    can_factor = thin or width <= WIDEST_FACTORED
    steps = 0 if thin else STEPS_BEFORE_FACTORING if can_factor else STEPS_WITHOUT_FACTORING
    return LargeGraph(mean.dot, mean.sum(1), position >= 0, lambda: mean, can_factor, steps)
