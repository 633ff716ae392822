"""The classes that expose one step each: graph, analyzer, directed diagnostics, velocity."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from spectral_trust import (
    DirectedTopologist,
    GraphConstructor,
    GSPConfig,
    InputError,
    NonFiniteAttentionError,
    SpectralAnalyzer,
    calculate_spectral_velocity,
)


@pytest.fixture
def attention():
    weights = torch.rand(3, 20, 20, generator=torch.Generator().manual_seed(0)).tril() ** 4
    return weights / weights.sum(-1, keepdim=True)


@pytest.mark.parametrize("normalization", ["sym", "rw", "none"])
def test_the_steps_one_by_one_match_float64(normalization, attention, reference):
    config = GSPConfig(normalization=normalization, hfer_cutoff_ratio=0.3)
    graphs, analyzer = GraphConstructor(config), SpectralAnalyzer(config)
    signals = torch.randn(20, 6, generator=torch.Generator().manual_seed(1)) + 1
    merged = graphs.aggregate_heads(graphs.symmetrize_attention(attention[None]))
    (matrix,) = graphs.construct_laplacian(merged)
    expected = reference.layer(attention, signals, config)

    layer = analyzer.analyze_layer(signals, matrix, 7)
    assert (layer.layer, layer.connectivity) == (7, True)
    for name, value in expected.items():
        assert_allclose(getattr(layer, name), value, atol=1e-5, rtol=1e-4, err_msg=name)

    x, array = signals.numpy(), matrix.numpy()
    values, vectors = analyzer.compute_eigendecomposition(array)
    assert_allclose(array @ vectors, vectors * values, atol=1e-5)
    separately = {
        "eig_energy": analyzer.compute_eig_energy(values),
        "eig_spectral_entropy": analyzer.compute_eig_spectral_entropy(values),
        "eig_hfer": analyzer.compute_eig_hfer(values),
        "energy": analyzer.compute_dirichlet_energy(x, array),
        "smoothness_index": analyzer.compute_smoothness_index(x, array),
        "spectral_entropy": analyzer.compute_spectral_entropy(x, vectors),
        "hfer": analyzer.compute_hfer(x, vectors, values, 0.3),
    }
    assert separately == pytest.approx({name: expected[name] for name in separately}, rel=1e-4)


def test_a_subgraph_has_its_own_degrees():
    path = torch.diag(torch.ones(3), 1) + torch.diag(torch.ones(3), -1)
    matrix = GraphConstructor(GSPConfig(normalization="none")).subgraph_laplacian(path, [1, 2])
    assert matrix.tolist() == [[[1, -1], [-1, 1]]]


def test_masked_tokens_lose_their_edges():
    merged = GraphConstructor().aggregate_heads(torch.ones(1, 2, 3, 3), torch.tensor([[0, 1, 1]]))
    assert merged.tolist() == [[[0, 0, 0], [0, 1, 1], [0, 1, 1]]]


def test_the_analyzer_refuses_a_directed_laplacian(attention):
    directed = DirectedTopologist().compute_directed_laplacian(attention[0])
    with pytest.raises(InputError, match="DirectedTopologist"):
        SpectralAnalyzer().analyze_layer(torch.ones(20, 2), directed)


@pytest.mark.parametrize("causal", [True, False])
def test_directed_metrics_match_a_general_eigensolver(causal, attention):
    weights = attention[0] if causal else attention[0] + 3 * torch.eye(20).roll(1, 1)
    walk = (weights / weights.sum(1, keepdim=True)).double().numpy()
    values = np.linalg.eigvals(np.eye(20) - walk)
    topologist = DirectedTopologist("cpu")
    assert topologist.get_directed_metrics(
        topologist.compute_directed_laplacian(weights)
    ) == pytest.approx(
        {"spectral_radius": abs(values).max(), "max_imaginary": abs(values.imag).max()}, abs=1e-5
    )


def test_past_512_nodes_the_fiedler_value_is_the_second_eigenvalue_or_zero_or_an_error():
    weights = torch.rand(600, 600, generator=torch.Generator().manual_seed(0))
    weights[:300, 300:] *= 0.05
    weights = weights.triu() + weights.triu().T
    graphs, topologist = GraphConstructor(), DirectedTopologist()
    (matrix,) = graphs.construct_laplacian(weights)
    expected = np.linalg.eigvalsh(matrix.double().numpy())[1]
    assert topologist.get_fiedler_value(matrix) == pytest.approx(expected, abs=1e-5)

    weights[:300, 300:] = weights[300:, :300] = 0
    assert topologist.get_fiedler_value(graphs.construct_laplacian(weights)[0]) < 1e-6
    matrix[3, 4] = matrix[4, 3] = torch.nan
    with pytest.raises(NonFiniteAttentionError):
        topologist.get_fiedler_value(matrix)


@pytest.mark.parametrize("kind", [list, np.array, torch.tensor])
def test_velocity_gives_the_differences_the_largest_and_where_it_lands(kind):
    velocity, largest, position = calculate_spectral_velocity(kind([1.0, 1.5, -1.0, 0.0]))
    assert (velocity.tolist(), largest, position) == ([0.5, -2.5, 1.0], 2.5, 2)


def test_a_config_checks_later_edits_and_stores_no_key():
    config = GSPConfig(model_kwargs={"token": "hf_secret"}, torch_dtype=torch.bfloat16)
    with pytest.raises(InputError, match="expected sym, rw or none"):
        config.normalization = "symmetric"
    assert "hf_secret" not in str(config.to_dict())
    assert config.to_dict()["torch_dtype"] == "bfloat16"
