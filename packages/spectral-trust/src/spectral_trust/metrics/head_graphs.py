"""What a head's graph looks like: its strongest edges, and the split of its Fiedler vector."""

from dataclasses import dataclass

import torch
from torch import Tensor

from spectral_core import fiedler_vector, laplacian
from spectral_trust.graphs import symmetric, without_loops
from spectral_trust.metrics.formulas import Array
from spectral_trust.settings import GraphSettings

# Inverse iteration aims this far under the Fiedler value, as a share of the largest eigenvalue:
# more than a float32 eigenvalue can be off by. Its least distance keeps the matrix invertible.
_MARGIN, _LEAST_MARGIN = 1e-5, 1e-13
_ITERATIONS = 8
# Entries of the graphs that are copied to float64 at a time.
_CHUNK_ENTRIES = 1 << 19


@dataclass(frozen=True)
class HeadGraphs:
    """One layer's heads as graphs on n nodes, each with its k strongest edges first."""

    fiedler_vectors: Array  # (heads, n), of unit length; positive on the smaller side
    edges: Array  # (heads, k, 2): the node that attends, and the node that it attends to
    weights: Array  # (heads, k)


def describe_heads(
    weights: Tensor, eigenvalues: Tensor, settings: GraphSettings, edges: int
) -> HeadGraphs:
    """The Fiedler vectors and up to ``edges`` edges of directed graphs ``(heads, n, n)``.

    ``eigenvalues``, ``(heads, n)``, are the graphs' Laplacian spectra under ``settings``.
    """
    step = max(1, _CHUNK_ENTRIES // weights[0].numel())
    parts = []
    for chunk, spectra in zip(weights.split(step), eigenvalues.split(step), strict=True):
        graphs = without_loops(chunk if chunk.is_cuda else chunk.cpu(), settings)
        vectors = _fiedler_vectors(symmetric(graphs.double()), spectra, settings)
        parts.append((vectors.float(), *_strongest_edges(graphs, edges)))
    return HeadGraphs(*(torch.cat(part).numpy(force=True) for part in zip(*parts, strict=True)))


def _fiedler_vectors(weights: Tensor, eigenvalues: Tensor, settings: GraphSettings) -> Tensor:
    """Inverse iteration. With the eigenvalue known, it is much cheaper than a new solution."""
    normalized = settings.normalization != "none"
    matrices = laplacian(weights, "sym" if normalized else "none")
    degrees = weights.sum(-1, keepdim=True)
    roots = degrees.where((degrees > 0) & normalized, 1).sqrt()
    second, largest = eigenvalues[:, [1, -1]].to(weights.device).double().unbind(1)
    largest = largest.where(largest > 0, 1)
    # The first eigenvector is known. Raising its eigenvalue leaves the Fiedler value the lowest.
    first = roots / roots.norm(dim=1, keepdim=True)
    matrices.baddbmm_(2 * largest[:, None, None] * first, first.mT)
    shift = (second - _MARGIN * largest).clamp(min=0) - _LEAST_MARGIN * largest
    matrices.diagonal(0, 1, 2).sub_(shift[:, None])
    factors, failed = torch.linalg.cholesky_ex(matrices)
    start = torch.randn(first.shape[1:], generator=torch.Generator().manual_seed(0))
    vectors = start.to(first).expand_as(first)
    for _ in range(_ITERATIONS):
        vectors = torch.linalg.solve_triangular(factors, vectors, upper=False)
        vectors = torch.linalg.solve_triangular(factors.mT, vectors, upper=True)
        vectors = vectors / vectors.norm(dim=1, keepdim=True)
    vectors = (vectors / roots if settings.normalization == "rw" else vectors)[..., 0]
    if (failed := failed != 0).any():
        vectors[failed] = fiedler_vector(weights[failed], normalization=settings.normalization)
    vectors = vectors.where(vectors.sign().sum(1, keepdim=True) <= 0, -vectors)
    unit: Tensor = vectors / vectors.norm(dim=1, keepdim=True)
    return unit


def _strongest_edges(graphs: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """At most a third of the edges go to the first node, which would otherwise take them all."""
    n = graphs.shape[-1]
    candidates = graphs.flatten(1).float().clone()
    to_first = candidates[:, ::n]
    to_first.scatter_(1, to_first.argsort(1, descending=True)[:, count // 3 :], 0)
    weights, places = candidates.topk(min(count, n * (n + 1) // 2))
    return torch.stack([places // n, places % n], -1).short(), weights
