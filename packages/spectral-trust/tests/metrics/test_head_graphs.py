"""Each head's Fiedler vector and strongest edges, beside LAPACK in float64."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from spectral_core import fiedler_vector
from spectral_trust.metrics.head_graphs import describe_heads
from spectral_trust.metrics.heads import graph_spectra
from spectral_trust.settings import GraphSettings


def causal(*shape, seed=0):
    scores = 2 * torch.randn(*shape, shape[-1], generator=torch.Generator().manual_seed(seed))
    return (scores + torch.full(scores.shape[-2:], -torch.inf).triu(1)).softmax(-1)


def described(weights, edges=1000, **settings):
    settings = GraphSettings(**settings)
    return describe_heads(weights, graph_spectra([weights], settings)[0], settings, edges)


@pytest.mark.parametrize("normalization", ["sym", "rw", "none"])
@pytest.mark.parametrize("size", [2, 41])
def test_the_vectors_are_fiedler_vectors_with_the_smaller_side_positive(normalization, size):
    weights = causal(5, size)
    found = described(weights, normalization=normalization).fiedler_vectors
    expected = fiedler_vector(weights, normalization=normalization).numpy()
    assert_allclose(np.abs(np.vecdot(found, expected)), 1, atol=1e-5)
    assert ((found > 0).sum(1) <= size // 2).all()


@pytest.mark.parametrize("bridge", [0, 1e-9, 1e-3])
def test_two_groups_are_split_however_weak_their_bridge(bridge):
    weights = torch.block_diag(causal(9), causal(5, seed=1))[None]
    weights[0, 12, 3] = bridge
    assert np.sign(described(weights).fiedler_vectors[0]).tolist() == [-1] * 9 + [1] * 5


def test_a_graph_without_edges_or_a_wrong_eigenvalue_gives_a_sound_vector():
    assert np.isfinite(described(torch.eye(4)[None]).fiedler_vectors).all()
    weights, settings = causal(2, 12), GraphSettings()
    too_high = graph_spectra([weights])[0] + torch.tensor([[0], [0.1]])
    found = describe_heads(weights, too_high, settings, 9).fiedler_vectors
    assert_allclose(np.abs(np.vecdot(found, fiedler_vector(weights).numpy())), 1, atol=1e-5)


def test_edges_are_the_strongest_but_leave_room_beside_the_first_token():
    weights = causal(1, 30) / 10
    weights[..., 0] += 0.9
    given, found = weights.clone(), described(weights, edges=12)
    queries, keys = found.edges[0].T
    assert torch.equal(weights, given)
    assert_allclose(found.weights[0], weights[0].numpy()[queries, keys])
    assert keys[:4].tolist() == [0] * 4
    assert_allclose(found.weights[0, 4:], weights[0, :, 1:].flatten().topk(8).values)
