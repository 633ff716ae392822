"""Per-head metrics of attention that the user brings."""

import itertools

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from spectral_trust import (
    GSPConfig,
    InputError,
    NonFiniteAttentionError,
    assert_finite_attention,
    layer_delta_features,
    per_head_metrics,
    per_head_metrics_all_layers,
    stack_feature_vector,
)


def causal(*shape, seed=0):
    scores = 2 * torch.randn(*shape, shape[-1], generator=torch.Generator().manual_seed(seed))
    return (scores + torch.full(scores.shape[-2:], -torch.inf).triu(1)).softmax(-1)


def test_uniform_attention_has_the_complete_graphs_metrics():
    # Eigenvalues 0, 1, 1, 1.
    values = per_head_metrics(torch.full((1, 4, 4), 0.25)).values
    assert_allclose(values, [[1, 1, np.log(3) / np.log(4), 2 / 3, 1]], atol=1e-6)


@pytest.mark.parametrize(
    ("symmetrization", "normalization", "remove_self_loops"),
    list(itertools.product(["symmetric", "row_norm", "col_norm"], ["sym", "rw", "none"], [0, 1])),
)
def test_every_graph_option_matches_float64(
    symmetrization, normalization, remove_self_loops, reference
):
    attention = causal(3, 33)
    config = GSPConfig(
        symmetrization=symmetrization,
        normalization=normalization,
        remove_self_loops=bool(remove_self_loops),
    )
    values = per_head_metrics(attention, config, token_span=(10, 33)).values
    assert_allclose(values, reference.heads(attention, config, range(10, 33)), atol=1e-5, rtol=1e-5)


def test_the_random_walk_radius_is_at_most_two():
    sink = torch.zeros(1, 60, 60)
    sink[..., 0] = 1
    assert per_head_metrics(sink, GSPConfig(normalization="rw")).metric("spectral_radius") <= 2


def test_a_graph_in_pieces_or_without_edges_has_fiedler_value_zero():
    pieces = torch.block_diag(causal(5), causal(6))
    values = per_head_metrics(torch.stack([pieces, torch.zeros(11, 11)])).values
    assert values[0, 0] == 0
    assert values[0, -1] > 0
    assert not values[1].any()


def test_a_nearly_disconnected_graph_keeps_its_tiny_fiedler_value(reference):
    weights = torch.block_diag(causal(8), causal(8, seed=1))[None]
    weights[0, 12, 3] = 1e-8
    expected = reference.heads(weights, GSPConfig())[0, 0]
    assert per_head_metrics(weights).values[0, 0] == pytest.approx(expected, rel=0.01, abs=0)


def test_a_two_token_span_is_measured_and_not_zeroed(reference):
    attention = causal(2, 6)
    expected = reference.heads(attention, GSPConfig(), [2, 3])
    assert_allclose(per_head_metrics(attention, token_span=(2, 4)).values, expected, atol=1e-5)


def test_an_index_set_in_the_config_is_used(reference):
    attention, config = causal(2, 9), GSPConfig(subgraph_indices=[7, 0, 4])
    expected = reference.heads(attention, config, [7, 0, 4])
    assert_allclose(per_head_metrics(attention, config).values, expected, atol=1e-5)


@pytest.mark.parametrize("span", [(4, 2), (3, 3), (2, 3), (-2, 6), (0, 7), (8, 12)])
def test_a_bad_span_is_an_error(span):
    with pytest.raises(InputError, match=r"does not fit 6 tokens|at least 2 tokens"):
        per_head_metrics(causal(2, 6), token_span=span)


@pytest.mark.parametrize("attentions", [None, (), (None, None)])
def test_the_empty_attention_of_an_sdpa_model_says_what_to_do(attentions):
    with pytest.raises(InputError, match='attn_implementation="eager"'):
        per_head_metrics_all_layers(attentions)


@pytest.mark.parametrize("shape", [(2, 3, 6, 6), (6, 6), (1, 3, 1, 6)])
def test_a_batch_or_a_cached_step_is_refused(shape):
    with pytest.raises(InputError, match=r"batch of 2|has shape"):
        per_head_metrics(torch.ones(shape))


@pytest.mark.parametrize("check", [per_head_metrics_all_layers, assert_finite_attention])
@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_attention_that_is_not_finite_names_layer_head_and_dtype(check, bad):
    layers = [causal(1, 4, 5).half(), None, causal(1, 4, 5).half()]
    layers[2][0, 3, 4, 1] = bad
    with pytest.raises(NonFiniteAttentionError, match=r"layer 2, head 3 \(float16\)"):
        check(layers)


def test_layers_keep_their_numbers_and_gradients_are_no_obstacle():
    layers = [None, causal(1, 2, 5).requires_grad_(), None, causal(1, 3, 5)]
    found = per_head_metrics_all_layers(layers)
    assert [(layer.layer, len(layer.values)) for layer in found] == [(1, 2), (3, 3)]


def test_features_are_ordered_by_layer_then_head_then_metric():
    found = per_head_metrics_all_layers(causal(3, 2, 7))
    vector = stack_feature_vector(found)
    assert vector.shape == (30,)
    assert vector[2 * 10 + 1 * 5 + 3] == found[2].metric("hfer")[1]
    chosen = stack_feature_vector(found, ["spectral_radius", "fiedler_value"])
    assert_allclose(chosen, vector.reshape(6, 5)[:, [4, 0]].ravel())
    assert_allclose(layer_delta_features(found), vector[14::5] - vector[4:20:5])
    assert layer_delta_features(found[:1]).shape == (0,)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_cuda_matches_float64(reference):
    attention = causal(12, 70)
    expected = reference.heads(attention, GSPConfig())
    assert_allclose(per_head_metrics(attention.cuda()).values, expected, atol=1e-5)


def test_attention_that_tracks_gradients_takes_the_same_solver():
    attention = torch.randn(12, 20, 20, generator=torch.Generator().manual_seed(0)).softmax(-1)
    plain = per_head_metrics(attention)
    tracked = per_head_metrics(attention.clone().requires_grad_())
    assert tracked.values.tobytes() == plain.values.tobytes()
