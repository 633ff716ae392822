import math

import numpy as np
import pytest
import torch
from scipy import sparse

from spectral_core import (
    ConvergenceError,
    NonFiniteError,
    fiedler_value,
    fiedler_vector,
    laplacian,
    second_eigenvalue,
)
from spectral_core.lanczos import lowest


def path(n):
    return sparse.diags_array([np.ones(n - 1)] * 2, offsets=[1, -1]).tocsr()


def random_graph(n, density=1.0):
    generator = torch.Generator().manual_seed(n)
    weights = torch.rand(n, n, generator=generator)
    weights = (weights * (torch.rand(n, n, generator=generator) < density)).triu(1)
    return weights + weights.T


def close(value, expected, share=1e-4):
    return float(value) == pytest.approx(float(expected), rel=share, abs=0)


@pytest.mark.parametrize("half", [10, 256, 400])
@pytest.mark.parametrize("target", [1e-6, 1e-10, 1e-14])
@pytest.mark.parametrize("normalization", ["sym", "none"])
@pytest.mark.parametrize("layout", ["to_dense", "to_sparse"])
def test_two_clusters_on_a_weak_edge(device, half, target, normalization, layout):
    weights = torch.block_diag(random_graph(half), random_graph(half))
    # To first order the value is the edge's weight times the sum of 1 / volume of either side.
    volume = half if normalization == "none" else weights.sum() / 2
    weights[0, -1] = weights[-1, 0] = target * volume / 2
    weights = getattr(weights.to(device), layout)()
    assert close(fiedler_value(weights, normalization=normalization), target, 0.01)


def cliques_in_a_row(size, bridges):
    """To first order, cliques on weak edges act as the nodes of a path."""
    weights = torch.block_diag(*[1 - torch.eye(size).double()] * (len(bridges) + 1))
    for k, bridge in enumerate(bridges, 1):
        weights[k * size - 1, k * size] = weights[k * size, k * size - 1] = bridge
    return weights


def path_s_value(bridges):
    """1 / the norm of a path's pseudo-inverse, a sum over its edges in which nothing cancels."""
    sides = np.tri(len(bridges) + 1)[:, 1:]
    return np.linalg.norm((sides - sides.mean(0)) / np.sqrt(bridges), 2) ** -2


@pytest.mark.parametrize("nodes", [60, 513])
@pytest.mark.parametrize(
    "bridges",
    [[1e-9, 1e-9], [1e-40, 3e-40], [1e-7, 1e-200, 1e-30, 2e-200], np.geomspace(1e-9, 1e-14, 18)],
)
@pytest.mark.parametrize(
    ("normalization", "layout"), [("sym", "to_dense"), ("rw", "to_sparse"), ("none", "to_dense")]
)
def test_several_clusters_on_weak_edges(device, nodes, bridges, normalization, layout):
    size = -(-nodes // (len(bridges) + 1))
    weights = getattr(cliques_in_a_row(size, bridges).to(device), layout)()
    volume = size if normalization == "none" else size * (size - 1)
    value = fiedler_value(weights, normalization=normalization)
    assert close(value, path_s_value(bridges) / volume)


@pytest.mark.parametrize("size", [20, 171])
def test_the_vector_splits_clusters_at_the_weakest_edge(size):
    vector = fiedler_vector(cliques_in_a_row(size, [1e-20, 1e-30]))
    expected = torch.tensor([-1.0, -1, 2]).double().repeat_interleave(size) / (6 * size) ** 0.5
    assert torch.allclose(vector, expected)


@pytest.mark.parametrize("n", [30, 700])
def test_a_path_whose_weights_span_sixty_orders(n):
    bridges = 10 ** np.random.default_rng(n).uniform(-30, 30, n - 1)
    weights = sparse.diags_array([bridges] * 2, offsets=[1, -1])
    assert close(fiedler_value(weights, normalization="none"), path_s_value(bridges))


def test_sparse_clusters_too_wide_to_factor(monkeypatch):
    monkeypatch.setattr("spectral_core.large_graphs.WIDEST_FACTORED", 0)
    weights = torch.block_diag(*[random_graph(600, 0.04).double()] * 3)
    weights[0, 600], weights[601, 1200] = 2e-18, 6e-18
    value = fiedler_value(weights.to_sparse(), normalization="none")
    assert close(value, path_s_value([1e-18, 3e-18]) / 600)


@pytest.mark.parametrize("n", [2, 100, 513, 30_000])
def test_a_path_has_its_closed_form(n):
    expected = 4 * math.sin(math.pi / 2 / n) ** 2
    assert close(fiedler_value(path(n), normalization="none"), expected)


def test_a_dense_path_is_factored_when_lanczos_stalls(device):
    weights = torch.tensor(path(900).toarray(), device=device)
    assert close(fiedler_value(weights), 1 - math.cos(math.pi / 899))


@pytest.mark.parametrize("dimensions", [(90, 90), (20, 20, 20)])
def test_a_grid_s_repeated_value_is_found(dimensions):
    weights = path(dimensions[0])
    for n in dimensions[1:]:
        weights = sparse.kronsum(weights, path(n))
    expected = 4 * math.sin(math.pi / 2 / dimensions[0]) ** 2
    assert close(fiedler_value(weights, normalization="none"), expected)


@pytest.mark.parametrize("n", [3, 600])
def test_complete_graphs_and_stars(device, n):
    star = torch.zeros(n, n)
    star[0, 1:] = star[1:, 0] = 1
    values = fiedler_value(torch.stack([1 - torch.eye(n), star]).to(device))
    assert values.tolist() == pytest.approx([n / (n - 1), 1], rel=1e-6)


@pytest.mark.parametrize("n", [40, 700])
@pytest.mark.parametrize("normalization", ["sym", "rw", "none"])
@pytest.mark.parametrize("layout", ["to_dense", "to_sparse", "to_sparse_csr"])
@pytest.mark.filterwarnings("ignore:Sparse CSR")
def test_value_and_vector_solve_the_symmetrised_graph(device, n, normalization, layout):
    directed = random_graph(n, 0.3).tril() + torch.eye(n)
    mean = (directed.double() + directed.T) / 2
    expected = torch.linalg.eigvalsh(laplacian(mean, "none" if normalization == "none" else "sym"))[
        1
    ]
    weights = getattr(directed.to(device), layout)()
    value = fiedler_value(weights, normalization=normalization)
    vector = fiedler_vector(weights, normalization=normalization).cpu().double()
    assert (value.dtype, value.device.type) == (torch.float32, device)
    assert close(value, expected)
    assert (laplacian(mean, normalization) @ vector - expected * vector).norm() < 1e-5 * expected
    assert close(vector.norm(), 1)
    assert vector.max() > -vector.min()


@pytest.mark.parametrize("n", [8, 600])
@pytest.mark.parametrize("layout", ["to_dense", "to_sparse"])
def test_a_graph_in_pieces_gives_exactly_zero(device, n, layout):
    halves = torch.block_diag(random_graph(n // 2), random_graph(n // 2))
    loner = torch.block_diag(random_graph(n - 1), torch.zeros(1, 1))
    graphs = torch.stack([halves, loner, torch.eye(n), torch.zeros(n, n)]).to(device)
    assert fiedler_value(getattr(graphs, layout)()).tolist() == [0, 0, 0, 0]
    assert second_eigenvalue(laplacian(graphs)).tolist() == [0, 0, 0, 0]
    signs = fiedler_vector(getattr(graphs[0], layout)()).sign()
    assert abs(signs[: n // 2].sum() - signs[n // 2 :].sum()) == n


@pytest.mark.parametrize("scale", [1e-20, 1e20])
@pytest.mark.parametrize("n", [50, 600])
def test_scale_carries_through(n, scale):
    weights = random_graph(n)
    expected = torch.linalg.eigvalsh(laplacian(weights.double(), "none"))[1]
    assert close(fiedler_value(weights * scale, normalization="none"), expected * scale)


@pytest.mark.parametrize(
    "weights", [random_graph(50), random_graph(700), torch.tensor(path(700).toarray())]
)
def test_the_second_eigenvalue_of_a_ready_laplacian(weights):
    matrix = laplacian(weights)
    assert close(second_eigenvalue(matrix), torch.linalg.eigvalsh(matrix.double())[1])


@pytest.mark.parametrize("n", [515, 640])
@pytest.mark.parametrize("at", [(0, -1), (-2, -1), (-1, 0), (300, 301), (3, 3)])
def test_one_entry_without_its_mirror_image_counts_for_half(n, at):
    weights = random_graph(n).double()
    weights[at] += 100
    expected = torch.linalg.eigvalsh(laplacian((weights + weights.T) / 2))[1]
    assert close(fiedler_value(weights), expected, 2e-5)


def test_lanczos_repeats_itself_and_leaves_global_generators_alone():
    weights, state = random_graph(600).double(), torch.get_rng_state()
    assert torch.equal(fiedler_value(weights), fiedler_value(weights))
    assert fiedler_value(weights, seed=1) != fiedler_value(weights)
    assert torch.equal(state, torch.get_rng_state())


def test_lanczos_raises_when_it_runs_out_of_steps():
    spectrum = np.linspace(1e-6, 1, 5000)
    with pytest.raises(ConvergenceError, match="20 steps"):
        lowest(lambda x: spectrum * x, np.zeros(5000), tolerance=1e-5, steps=20, seed=0)


@pytest.mark.parametrize("n", [5, 600])
@pytest.mark.parametrize("layout", ["to_dense", "to_sparse"])
def test_nan_names_the_graph(n, layout):
    graphs = torch.stack([random_graph(n)] * 2)
    graphs[1, 2, 3] = math.nan
    with pytest.raises(NonFiniteError, match=r"matrix \[0, 1\]"):
        fiedler_value([getattr(graphs, layout)()])


def test_one_node_has_no_fiedler_value():
    with pytest.raises(ValueError, match="at least 2 nodes"):
        fiedler_value(torch.ones(1, 1))
