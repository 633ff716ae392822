import pytest
import torch

from spectral_core import FixedPointLinear

pytestmark = pytest.mark.skipif(not torch.cpu.get_capabilities().get("avx2"), reason="needs AVX2")


def drawn(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


@pytest.mark.parametrize(("rows", "n", "m"), [(1, 2, 16), (7, 34, 48), (131, 1026, 32), (0, 8, 16)])
def test_it_is_nearer_to_float64_than_half_of_bfloat16s_error(rows, n, m):
    inputs, weight, bias = drawn(rows, n), drawn(m, n), drawn(m)
    exact = inputs.double() @ weight.double().T + bias
    coarse = inputs.bfloat16().double() @ weight.bfloat16().double().T + bias
    found = FixedPointLinear(weight, bias)(inputs)
    assert found.shape == (rows, m)
    assert (found - exact).norm() <= (coarse - exact).norm() / 2


@pytest.mark.parametrize("size", [1e-15, 1.0, 1e15])
def test_the_largest_possible_sums_do_not_overflow(size):
    rows = torch.stack([torch.ones(4096), -torch.ones(4096), torch.eye(4096)[0]] * 16) * size
    found = FixedPointLinear(rows)(rows)
    torch.testing.assert_close(found, rows @ rows.T, rtol=1e-3, atol=0)


def test_a_row_depends_neither_on_other_rows_nor_on_threads():
    inputs, layer = drawn(20, 64), FixedPointLinear(drawn(48, 64))
    inputs[3], inputs[4, 5], inputs[5, 6] = 0, torch.nan, torch.inf
    threads = torch.get_num_threads()
    try:
        torch.set_num_threads(3)
        together = layer(inputs)
        torch.set_num_threads(1)
        alone = torch.cat([layer(row[None]) for row in inputs])
    finally:
        torch.set_num_threads(threads)
    torch.testing.assert_close(together, alone, rtol=0, atol=0, equal_nan=True)
    assert not together[3].any()
    assert not together[4:6].isfinite().any()
    assert together[6:].isfinite().all()


def test_shapes_that_the_kernel_cannot_read_are_refused():
    with pytest.raises(ValueError, match=r"weight is \(15, 4\)"):
        FixedPointLinear(drawn(15, 4))
    with pytest.raises(ValueError, match=r"input is \(3, 6\)"):
        FixedPointLinear(drawn(16, 4))(drawn(3, 6))
