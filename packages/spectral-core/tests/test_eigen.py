import math
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from spectral_core import NonFiniteError, eigh, eigvalsh, kernel_name, one_off, spectral_masses
from spectral_core.kernels import reference
from spectral_core.kernels.cpu import launch
from spectral_core.kernels.problem import Problem


def symmetric(*shape, seed=0):
    noise = torch.randn(*shape, shape[-1], generator=torch.Generator().manual_seed(seed))
    return noise + noise.mT


@pytest.mark.parametrize("n", [1, 2, 3, 15, 16, 17, 33, 64, 97, 130, 300])
@pytest.mark.parametrize(("dtype", "limit"), [(torch.float32, 1e-5), (torch.float64, 1e-13)])
def test_hard_cases_agree_with_lapack(hard_matrices, error, device, n, dtype, limit):
    matrices = hard_matrices(n).to(device, dtype)
    values = eigvalsh(matrices)
    assert (values.dtype, values.device) == (dtype, matrices.device)
    assert error(values, matrices) < limit
    assert (values.diff() >= 0).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("n", "dtype", "limit"),
    [(512, torch.float32, 1e-5), (1100, torch.float32, 1e-5), (515, torch.float64, 1e-13)],
)
def test_large_hard_cases_agree_with_lapack(hard_matrices, error, device, n, dtype, limit):
    matrices = hard_matrices(n)[:11].to(device, dtype)
    assert error(eigvalsh(matrices), matrices) < limit


@pytest.mark.parametrize(
    ("driver", "n"),
    [(driver, n) for driver in ("side_by_side", "one_by_one") for n in (1, 2, 5, 33, 70)]
    + [("through_a_band", n) for n in (64, 65, 79, 130)],
)
def test_each_driver_solves_hard_cases_itself(hard_matrices, error, driver, n):
    matrices = hard_matrices(n).float()
    peak = matrices.abs().amax((1, 2))
    matrices = matrices[(peak > 1e-25) & (peak < 1e25)]
    (values,), _, solved = launch.solve(driver, [matrices], Problem.MATRIX)
    assert solved
    assert error(values, matrices) < 1e-5


@pytest.mark.parametrize("n", [8, 24])
def test_rows_whose_squares_underflow_do_no_harm(error, device, n):
    generator = torch.Generator().manual_seed(n)
    grades = 10 ** (-20 * torch.rand(20_000, n, 1, generator=generator))
    matrices = symmetric(20_000, n) * (grades * grades.mT)
    assert error(eigvalsh(matrices.to(device)), matrices) < 2e-6


def test_the_plain_reference_agrees_with_lapack_and_the_kernel(hard_matrices, error):
    matrices = hard_matrices(12)
    plain = reference.bisect(*reference.tridiagonalize(matrices))
    assert error(plain, matrices) < 1e-13
    assert ((plain - eigvalsh(matrices)).abs() <= 1e-13 * plain.abs().amax(1, keepdim=True)).all()


def test_a_path_has_its_closed_form_spectrum(device):
    steps = torch.ones(99).diag(1)
    expected = 2 * torch.cos(math.pi * torch.arange(100, 0, -1) / 101)
    assert torch.allclose(eigvalsh((steps + steps.T).to(device)).cpu(), expected, atol=2e-6)


@pytest.mark.parametrize("n", [1, 2, 7, 33, 65, 200])
@pytest.mark.parametrize(("dtype", "limit"), [(torch.float32, 1e-5), (torch.float64, 1e-13)])
def test_eigenvectors_are_orthonormal_and_rebuild_the_matrix(
    hard_matrices, error, device, n, dtype, limit
):
    basis = torch.linalg.qr(symmetric(n).double()).Q
    # Pairs of eigenvalues, from too close for our kernel to well apart.
    index, gaps = torch.arange(n), torch.logspace(-11, -3, 25, dtype=torch.float64)[:, None]
    paired = basis * (index // 2 / n + index % 2 * gaps)[:, None] @ basis.T
    matrices = torch.cat([hard_matrices(n), symmetric(20, n), paired]).to(device, dtype)
    values, vectors = eigh(matrices)
    assert error(values, matrices) < limit
    vectors, scale = vectors.double(), values.abs().amax(1)[:, None, None]
    assert (vectors.mT @ vectors - torch.eye(n, device=device)).abs().max() < limit
    assert ((vectors * values[:, None] @ vectors.mT - matrices).abs() <= limit * scale).all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_vector_kernel_solves_ordinary_matrices_itself(dtype):
    assert launch.solve("with_vectors", [symmetric(30, 90).to(dtype)], Problem.MATRIX)[2]


def test_masses_are_the_signal_s_energy_along_each_eigenvector(device):
    basis = torch.linalg.qr(symmetric(40)).Q
    matrix, amounts = basis @ torch.arange(40.0).diag() @ basis.T, symmetric(40, seed=1)[:, :5]
    _, masses = spectral_masses(matrix.to(device), (basis @ amounts).to(device))
    assert torch.allclose(masses.cpu(), amounts.square().sum(1), rtol=1e-3)


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(
    shapes=st.lists(
        st.tuples(st.lists(st.integers(1, 5), max_size=2), st.integers(1, 110)),
        min_size=1,
        max_size=6,
    ),
    exponent=st.integers(-25, 25),
)
def test_any_mix_of_shapes_is_solved_in_one_call(error, shapes, exponent):
    batches = [symmetric(*batch, n) * 10.0**exponent for batch, n in shapes]
    for values, batch in zip(eigvalsh(batches), batches, strict=True):
        assert values.shape == batch.shape[:-1]
        assert error(values, batch) < 1e-5


def test_sizes_and_dtypes_mix_on_any_device(error, device):
    batches = [symmetric(9, n).to(device) for n in (40, 3, 33, 150)]
    batches += [batches[0].half(), batches[0].bfloat16(), batches[0].double(), batches[0].long()]
    results = eigvalsh(batches)
    assert [r.dtype for r in results[4:]] == [torch.float32] * 2 + [torch.float64, torch.float32]
    assert max(map(error, results, batches)) < 1e-5


def test_views_are_read_in_place_and_left_unchanged(error, device):
    whole = symmetric(4, 6, 80).to(device)
    before = whole.clone()
    for view in (
        whole[1:, ::2, 7:50, 7:50],
        whole[..., ::2, ::2],
        whole.mT,
        whole[0, :1].expand(9, 80, 80),
    ):
        assert error(eigvalsh(view), view) < 1e-5
    assert torch.equal(whole, before)


@pytest.mark.parametrize("shape", [(0, 5, 5), (3, 0, 0), (2, 0, 40, 40)])
def test_empty_batches_give_empty_results(shape):
    assert eigvalsh(torch.empty(shape)).shape == shape[:-1]
    assert eigvalsh([torch.empty(shape), symmetric(20, 40)])[0].shape == shape[:-1]
    assert eigh(torch.empty(shape))[1].shape == shape


@pytest.mark.parametrize("solver", [eigvalsh, eigh])
@pytest.mark.parametrize("n", [3, 40, 150])
@pytest.mark.parametrize("fault", [math.nan, math.inf, -math.inf])
@pytest.mark.parametrize("at", [(0, 2), (2, 0), (1, 1)])
def test_nan_or_infinity_names_the_matrix(device, solver, n, fault, at):
    batch = symmetric(3, 4, n).to(device)
    batch[2, 1, *at] = fault
    with pytest.raises(NonFiniteError, match=r"matrix \[1, 2, 1\]") as raised:
        solver([batch[0], batch])
    assert raised.value.index == (1, 2, 1)
    with pytest.raises(NonFiniteError, match=r"matrix \[2, 1\]"):
        solver(batch)


@pytest.mark.parametrize("n", [3, 40, 150])
def test_a_matrix_that_is_not_symmetric_is_refused(device, n):
    batch = symmetric(12, n).to(device)
    batch[5, 0, 2] += 0.1
    with pytest.raises(ValueError, match=r"matrix \[5\] is not symmetric"):
        eigvalsh(batch)


@pytest.mark.parametrize(
    ("matrices", "cause"),
    [
        (torch.ones(2, 3), r"square.*\(2, 3\)"),
        (torch.eye(2).to_sparse(), "dense"),
        (torch.eye(2) * 1j, "complex"),
    ],
)
def test_bad_input_names_its_cause(matrices, cause):
    with pytest.raises(ValueError, match=cause):
        eigvalsh(matrices)


def test_gradients_flow_when_asked_for():
    matrices = symmetric(10, 20).requires_grad_()
    eigvalsh(matrices).sum().backward()
    assert torch.allclose(matrices.grad, torch.eye(20).expand(10, 20, 20), atol=1e-5)


@pytest.mark.parametrize("n", [30, 120])
def test_bits_do_not_depend_on_the_run_or_the_threads(device, n):
    matrices, threads = symmetric(100, n).to(device), torch.get_num_threads()
    first = eigvalsh(matrices)
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            assert torch.equal(eigvalsh(matrices), first)
    finally:
        torch.set_num_threads(threads)
    with ThreadPoolExecutor(3) as pool:
        assert all(torch.equal(again, first) for again in pool.map(eigvalsh, [matrices] * 6))


def test_the_caller_s_denormals_survive():
    eigvalsh(symmetric(100, 30))
    assert torch.tensor(1e-40) * 2 > 0


def test_the_usual_jobs_run_on_our_kernels():
    assert kernel_name("cpu", 400, 144) == "one_by_one"
    assert kernel_name("cpu", 400, 12, vectors=True) == "with_vectors"
    assert kernel_name("cpu", 4096, 2) == "through_a_band"
    assert kernel_name("cpu", 3, 1) == "torch"


@pytest.mark.parametrize("n", [7, 33, 300])
def test_a_one_off_job_is_as_accurate_and_leaves_no_setting_behind(hard_matrices, error, n):
    matrices = hard_matrices(n).float()
    with one_off():
        assert kernel_name("cpu", n, len(matrices)) == "torch"
        assert error(eigvalsh(matrices), matrices) < 1e-5
    assert kernel_name("cpu", n, len(matrices)) != "torch"


ELSEWHERE = """
import torch, spectral_core
a = torch.randn(20, 37, 37)
a = a + a.mT
expected = torch.linalg.eigvalsh(a.double())
assert (spectral_core.eigvalsh(a) - expected).abs().max() < 1e-5 * expected.abs().max()
"""


@pytest.mark.slow
@pytest.mark.skipif(torch.backends.cpu.get_cpu_capability() != "AVX512", reason="the native build")
def test_the_kernel_is_right_for_avx2_and_without_a_usable_cache(tmp_path):
    (tmp_path / "file").touch()
    settings = {
        "NUMBA_CPU_NAME": "haswell",
        "NUMBA_CPU_FEATURES": "+avx2,+fma",
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
        "NUMBA_CACHE_DIR": str(tmp_path / "file" / "cache"),
    }
    subprocess.run([sys.executable, "-c", ELSEWHERE], env=os.environ | settings, check=True)
