import pytest
import torch

from spectral_core import FixedPointLinear
from spectral_trust import InputError, Scorer, read_exchange
from tools.shipped_detector.measuring import cells
from tools.shipped_detector.training import WithGradient
from tools.shipped_detector.written import read_cases, rows_of


@pytest.mark.skipif(not torch.cpu.get_capabilities().get("avx2"), reason="needs AVX2")
def test_a_fixed_point_layer_passes_back_the_gradient_of_its_matrix():
    random = torch.Generator().manual_seed(0)
    weight, bias, inputs, gradient = (
        torch.randn(shape, generator=random) for shape in [(48, 32), (48,), (5, 32), (5, 48)]
    )
    WithGradient(FixedPointLinear(weight, bias))(inputs.requires_grad_()).backward(gradient)
    torch.testing.assert_close(inputs.grad, gradient @ weight, atol=0.005, rtol=0)


@pytest.mark.slow
def test_the_translated_pairs_are_refused_and_their_english_originals_are_not():
    reader = Scorer.load().reader
    cases = [case for case in read_cases("test") if case["group"].startswith("languages")]
    assert len({case["domain"] for case in cases}) == 15
    for case in cases:
        for exchange in (read_exchange(cells(row)) for row in rows_of(case)):
            if case["domain"] == "English":
                assert reader.prepare(exchange).pairs
            else:
                with pytest.raises(InputError, match="measured on English"):
                    reader.prepare(exchange)
