import pytest
import torch

from spectral_core import FixedPointLinear
from tools.shipped_detector.training import WithGradient


@pytest.mark.skipif(not torch.cpu.get_capabilities().get("avx2"), reason="needs AVX2")
def test_a_fixed_point_layer_passes_back_the_gradient_of_its_matrix():
    random = torch.Generator().manual_seed(0)
    weight, bias, inputs, gradient = (
        torch.randn(shape, generator=random) for shape in [(48, 32), (48,), (5, 32), (5, 48)]
    )
    WithGradient(FixedPointLinear(weight, bias))(inputs.requires_grad_()).backward(gradient)
    torch.testing.assert_close(inputs.grad, gradient @ weight, atol=0.005, rtol=0)
