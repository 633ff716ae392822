import copy

import pytest
import torch

from spectral_trust import ModelError
from spectral_trust.entailment.deberta import Encoder
from spectral_trust.entailment.loading import load_encoder

CPU = torch.device("cpu")


def run(encoder, ids, adapter=None):
    with torch.no_grad():
        return encoder(encoder.embed(ids), ids > 0, slice(None), adapter or {})


@pytest.mark.parametrize("length", [3, 9, 37, 512])
def test_states_are_those_of_transformers_with_and_without_padding(deberta, deberta_dir, length):
    ids = torch.randint(4, 400, (2, length), generator=torch.Generator().manual_seed(length))
    ids[1, length // 2 :] = 0
    with torch.no_grad():
        expected = deberta.deberta(ids, attention_mask=ids > 0).last_hidden_state
    found = run(Encoder(deberta_dir, torch.float32, CPU), ids)
    torch.testing.assert_close(found[ids > 0], expected[ids > 0], atol=2e-4, rtol=0)


def test_an_adapter_equals_adding_its_product_to_the_matrix(deberta, deberta_dir):
    random = torch.Generator().manual_seed(0)
    into, out = torch.randn(2, 32, generator=random) / 4, torch.randn(48, 2, generator=random) / 4
    ids = torch.randint(4, 400, (1, 20), generator=random)
    merged = copy.deepcopy(deberta.deberta).requires_grad_(False)
    merged.encoder.layer[1].intermediate.dense.weight += out @ into
    encoder = Encoder(deberta_dir, torch.float32, CPU)
    found = run(encoder, ids, {"1.up.in": into, "1.up.out": out})
    torch.testing.assert_close(found, merged(ids).last_hidden_state, atol=2e-4, rtol=0)
    assert (found - run(encoder, ids)).abs().max() > 0.1


@pytest.mark.skipif(not torch.cpu.get_capabilities().get("avx2"), reason="needs AVX2")
def test_fixed_point_is_nearer_to_float32_than_bfloat16_is(deberta_dir):
    ids = torch.randint(4, 400, (2, 37), generator=torch.Generator().manual_seed(0))
    encoder = Encoder(deberta_dir, torch.float32, CPU)
    exact, coarse = run(encoder, ids), run(Encoder(deberta_dir, torch.bfloat16, CPU), ids)
    encoder.use_fixed_point()
    assert 0 < (run(encoder, ids) - exact).norm() < (coarse - exact).norm() / 4


def test_a_model_of_another_kind_is_refused_by_name(tiny_model_dir):
    with pytest.raises(ModelError, match="no DeBERTa-v3 model"):
        load_encoder(tiny_model_dir)
