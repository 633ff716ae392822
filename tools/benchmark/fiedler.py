"""`fiedler_value` on large graphs, beside a full spectrum and beside SciPy's sparse solvers."""

import warnings
from collections.abc import Iterator

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.csgraph import laplacian
from scipy.sparse.linalg import eigsh, lobpcg

import spectral_core
from tools.benchmark.measuring import Row, Setup, race, require_agreement

DENSE_NODES, SIDE = 4096, 317


def _dense_graphs() -> dict[str, torch.Tensor]:
    torch.manual_seed(0)
    noise, points = torch.rand(DENSE_NODES, DENSE_NODES), torch.rand(DENSE_NODES, 3)
    half = torch.arange(DENSE_NODES) % 2
    uniform = (noise + noise.T) / 2
    return {
        "random": uniform,
        "random, directed": noise,
        "two clusters": uniform * torch.where(half[:, None] == half, 1, 0.01),
        "heat kernel": (-20 * torch.cdist(points, points).square()).exp(),
    }


def _sparse_graphs() -> dict[str, sparse.csr_array]:
    n, rng = SIDE**2, np.random.default_rng(0)
    starts = np.arange(n).repeat(5)
    ends = starts, (starts + rng.integers(1, n, size=5 * n)) % n  # SciPy would ignore loops.
    line = sparse.eye_array(SIDE, k=1)
    graphs = {
        "random": sparse.csr_array((rng.random(5 * n) + 0.1, ends), shape=(n, n)),
        "grid": sparse.kronsum(line, line),
        "path": sparse.eye_array(n, k=1),
    }
    return {name: sparse.csr_array(graph + graph.T) for name, graph in graphs.items()}


def _scipy_solvers(weights: sparse.csr_array, name: str) -> dict:
    """Those that suit the graph: a random one cannot be factored, and on meshes the rest crawl."""
    start = np.random.default_rng(0).standard_normal((weights.shape[0], 1))

    def matrix() -> sparse.csr_array:
        return sparse.csr_array(laplacian(weights, normed=True))

    def with_lobpcg() -> float:
        null = np.sqrt(weights.sum(1))[:, None]
        with warnings.catch_warnings(action="ignore"):
            return lobpcg(matrix(), start.copy(), Y=null, largest=False, tol=1e-5, maxiter=2000)[0][
                0
            ]

    def with_arpack(**options: object) -> float:
        return eigsh(matrix(), 2, v0=start[:, 0], tol=1e-5, **options)[0].max()

    if name == "random":
        return {"eigsh": lambda: with_arpack(which="SA"), "lobpcg": with_lobpcg}
    return {"eigsh, shift-invert": lambda: with_arpack(sigma=-1e-10)}


def fiedler(setup: Setup) -> Iterator[Row]:
    dense, sparse_graphs = _dense_graphs(), _sparse_graphs()
    for name in setup.cases(["random"], *dense.keys() - {"random"}):
        weights = dense[name].to(setup.device)
        matrix = spectral_core.laplacian((weights + weights.T) / 2)
        expected = float(torch.linalg.eigvalsh(matrix)[1])
        require_agreement(
            name, abs(float(spectral_core.fiedler_value(weights)) / expected - 1), 1e-3
        )
        ours, theirs = race(
            lambda weights=weights: spectral_core.fiedler_value(weights),
            lambda matrix=matrix: torch.linalg.eigvalsh(matrix),
        )
        yield Row("fiedler_value, 4,096 dense", name, ours, "torch eigvalsh", theirs, 10)
    # Sparse graphs are solved on the CPU, wherever they lie.
    for name in setup.cases(["grid"], "random", "path") if setup.device == "cpu" else ():
        weights = sparse_graphs[name]
        value, rivals = float(spectral_core.fiedler_value(weights)), _scipy_solvers(weights, name)
        for rival in rivals.values():
            require_agreement(name, abs(value / rival() - 1), 1e-3)
        ours, *others = race(lambda w=weights: spectral_core.fiedler_value(w), *rivals.values())
        theirs, best = min(zip(others, rivals, strict=True))
        yield Row("fiedler_value, 100,489 sparse", name, ours, best, theirs, 1)
