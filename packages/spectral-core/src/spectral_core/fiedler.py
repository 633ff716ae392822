"""The second-smallest Laplacian eigenvalue and its vector: exact if small, by Lanczos if not."""

import contextlib
from collections.abc import Sequence
from typing import Any, overload

import numpy as np
import torch
from torch import Tensor

from spectral_core import inputs
from spectral_core.eigen import eigvalsh
from spectral_core.errors import ConvergenceError
from spectral_core.laplacians import (
    TINY,
    Normalization,
    count_components,
    require_normalization,
    unchecked_laplacian,
)

EXACT_NODES = 512


@overload
def fiedler_value(
    weights: Tensor, *, normalization: Normalization = ..., seed: int = ...
) -> Tensor: ...
@overload
def fiedler_value(
    weights: Sequence[Tensor], *, normalization: Normalization = ..., seed: int = ...
) -> list[Tensor]: ...
def fiedler_value(
    weights: Any, *, normalization: Normalization = "sym", seed: int = 0
) -> Tensor | list[Tensor]:
    """The second-smallest eigenvalue of the Laplacian of (W + W^T) / 2 (Fiedler, 1973).

    It keeps its relative accuracy however near zero it is. The work is done in float64: from the
    whole spectrum up to 512 nodes, and by Lanczos beyond.

    Args:
        weights: Non-negative edge weights W, ``(..., n, n)``, or a list of such batches. Dense
            tensors, sparse tensors and SciPy sparse arrays all serve.
        normalization: Which Laplacian, as in `laplacian`. ``rw`` has the value of ``sym``.
        seed: Draws the vector that Lanczos starts from.

    Returns:
        One value for each graph, ``(...)``; a list for a list. A graph in pieces has exactly 0.

    Raises:
        ConvergenceError: On a large sparse graph that neither converges nor can be factored.

    >>> fiedler_value(torch.ones(4, 4), normalization="none")
    tensor(4.)
    """
    return _for_each(weights, normalization, seed, vector=False)


@overload
def fiedler_vector(
    weights: Tensor, *, normalization: Normalization = ..., seed: int = ...
) -> Tensor: ...
@overload
def fiedler_vector(
    weights: Sequence[Tensor], *, normalization: Normalization = ..., seed: int = ...
) -> list[Tensor]: ...
def fiedler_vector(
    weights: Any, *, normalization: Normalization = "sym", seed: int = 0
) -> Tensor | list[Tensor]:
    """The eigenvector of `fiedler_value`, whose signs split a graph at its weakest cut.

    Args:
        weights: As for `fiedler_value`, ``(..., n, n)``.
        normalization: Which Laplacian, as in `laplacian`. ``rw`` gives its right eigenvector.
        seed: Draws the vector that Lanczos starts from.

    Returns:
        A unit vector for each graph, ``(..., n)``; a list for a list. The entry of largest
        magnitude is positive.

    >>> path = torch.tensor([[0.0, 1.0, 0.0], [1.0, 0.0, 2.0], [0.0, 2.0, 0.0]])
    >>> fiedler_vector(path, normalization="none").sign()
    tensor([ 1., -1., -1.])
    """
    return _for_each(weights, normalization, seed, vector=True)


def second_eigenvalue(
    laplacian: Tensor, *, exact_up_to: int = EXACT_NODES, seed: int = 0
) -> Tensor:
    """The Fiedler value of a symmetric Laplacian that is already formed.

    Forming a Laplacian rounds away values under its dtype's epsilon times its norm. If you have
    the weights, `fiedler_value` finds those too.

    Args:
        laplacian: Symmetric Laplacians, ``(..., n, n)``.
        exact_up_to: Matrices of more rows than this are solved by Lanczos.
        seed: Draws the vector that Lanczos starts from.

    Returns:
        One value for each matrix, ``(...)``. A graph in pieces has exactly 0.
    """
    batch = inputs.as_batch(laplacian).detach()
    n = _nodes(batch)
    inputs.require_finite(batch, (), weights=False)
    inputs.require_symmetric(batch, (), laplacian.dtype)
    values = None
    if n > exact_up_to:
        from spectral_core.fiedler_iteration import second_lowest

        with contextlib.suppress(ConvergenceError):
            found = [second_lowest(matrix, seed) for matrix in batch.reshape(-1, n, n)]
            values = batch.new_tensor(found).reshape(batch.shape[:-2])
    # Lanczos cannot tell several eigenvalues near zero apart.
    if values is None or (values <= TINY * batch.amax((-2, -1))).any():
        values = eigvalsh((batch.double() + batch.mT) / 2)[..., 1].to(batch.dtype)
    return values.clamp(min=0).where(count_components(batch) == 1, 0)


def _nodes(weights: Any) -> int:
    inputs.require_square(weights.shape)
    if (n := weights.shape[-1]) < 2:
        raise ValueError(f"a Fiedler value needs at least 2 nodes, and this graph has {n}")
    return int(n)


def _for_each(
    weights: Any, normalization: Normalization, seed: int, *, vector: bool
) -> Tensor | list[Tensor]:
    require_normalization(normalization)
    results = [
        _solve(batch, inputs.place(weights, position), normalization, seed, vector)
        for position, batch in enumerate(inputs.as_list(weights))
    ]
    return inputs.like_input(weights, results)


def _solve(
    batch: Any, where: tuple[int, ...], normalization: Normalization, seed: int, vector: bool
) -> Tensor:
    if hasattr(batch, "tocoo"):
        edges = batch.tocoo()
        ends = torch.from_numpy(np.stack(edges.coords))
        batch = torch.sparse_coo_tensor(ends, edges.data, edges.shape, check_invariants=False)
    batch = torch.as_tensor(batch).detach()
    n = _nodes(batch)
    if n <= EXACT_NODES:
        batch = batch.to_dense()
    if batch.layout is torch.strided:
        batch = inputs.as_batch(batch)
        inputs.require_finite(batch, where, weights=True)
    dtype = torch.float64 if batch.dtype is torch.float64 else torch.float32
    if n <= EXACT_NODES:
        return _exact(batch.double(), normalization, seed, vector).to(dtype)

    from spectral_core.fiedler_iteration import fiedler_pair
    from spectral_core.large_graphs import large_graph

    result = torch.empty(batch.shape[: -1 if vector else -2], dtype=torch.float64)
    for index in np.ndindex(batch.shape[:-2]):
        graph = large_graph(batch, index, where)
        value, found = fiedler_pair(
            graph, normalized=normalization != "none", seed=seed, vector=vector
        )
        degrees = torch.from_numpy(graph.degrees)
        result[index] = _tidy(torch.as_tensor(found), degrees, normalization) if vector else value
    return result.to(batch.device, dtype)


def _exact(weights: Tensor, normalization: Normalization, seed: int, vector: bool) -> Tensor:
    """From the whole spectrum, but a value too small for that is found as for a large graph."""
    mean = (weights + weights.mT) / 2
    matrices = unchecked_laplacian(mean, "none" if normalization == "none" else "sym")
    degrees = mean.sum(-1)
    root = degrees.where((degrees > 0) & (normalization != "none"), 1).sqrt()
    spectra = eigvalsh(matrices)
    result = _second_vectors(matrices, root) if vector else spectra[..., 1].clone()
    for index in map(tuple, (spectra[..., 1] <= TINY * spectra[..., -1]).nonzero().tolist()):
        from spectral_core.fiedler_iteration import fiedler_pair
        from spectral_core.large_graphs import sparse_graph

        graph = sparse_graph(mean[index].cpu().numpy())
        value, found = fiedler_pair(
            graph, normalized=normalization != "none", seed=seed, vector=vector
        )
        result[index] = torch.as_tensor(found) if vector else value
    return _tidy(result, degrees, normalization) if vector else result


def _second_vectors(matrices: Tensor, root: Tensor) -> Tensor:
    """Moves the known null vector to the top of the spectrum, so that it cannot mix in."""
    null = root / root.norm(dim=-1, keepdim=True)
    peak = matrices.amax((-2, -1), keepdim=True)
    lift = 3 * peak.where(peak > 0, 1) * null[..., :, None] * null[..., None, :]
    vectors: Tensor = torch.linalg.eigh(matrices + lift).eigenvectors
    return vectors[..., 0]


def _tidy(vectors: Tensor, degrees: Tensor, normalization: Normalization) -> Tensor:
    if normalization == "rw":
        vectors = vectors / degrees.where(degrees > 0, 1).sqrt()
    vectors = vectors / vectors.gather(-1, vectors.abs().argmax(-1, keepdim=True))
    unit: Tensor = vectors / vectors.norm(dim=-1, keepdim=True)
    return unit
