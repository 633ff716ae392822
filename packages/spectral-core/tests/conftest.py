import pytest
import torch


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    return request.param


def _hard_matrices(n):
    generator = torch.Generator().manual_seed(n)
    noise = torch.randn(n, n, generator=generator, dtype=torch.float64)
    dense, basis = noise + noise.T, torch.linalg.qr(noise).Q
    index = torch.arange(n, dtype=torch.float64)
    steps = torch.ones(n - 1).diag(1).double()
    grades = 10 ** (-12 * index / n)
    cases = {
        "dense": dense,
        "zero": 0 * dense,
        "identity": torch.eye(n),
        "diagonal": noise[0].diag(),
        "constant": torch.full((n, n), 0.1),
        "disconnected": dense * (index[:, None] % 3 == index % 3),
        "repeated": basis @ (index % 3).diag() @ basis.T,
        "clustered": torch.eye(n) + 1e-6 * dense,
        "wilkinson": (index - n // 2).abs().diag() + steps + steps.T,
        "path": steps + steps.T,
        "graded": dense * grades * grades[:, None],
        "tiny": 1e-20 * dense,
        "huge": 1e20 * dense,
        "tinier": 1e-36 * dense,
        "huger": 1e33 * dense,
    }
    return torch.stack([(case + case.T) / 2 for case in cases.values()]).double()


@pytest.fixture(scope="session")
def hard_matrices():
    """``n`` -> float64 matrices that trouble eigensolvers."""
    return _hard_matrices


@pytest.fixture(scope="session")
def error():
    """The worst error against float64 LAPACK, as a share of each matrix's largest eigenvalue."""

    def worst(values, matrices):
        expected = torch.linalg.eigvalsh(matrices.cpu().double())
        scale = expected.abs().amax(-1, keepdim=True).clamp(min=1e-300)
        return float(((values.cpu() - expected).abs() / scale).max())

    return worst


@pytest.fixture(scope="session")
def attention():
    """``(count, n)`` -> causal attention with a sink, from diffuse to sharp."""

    def make(count, n):
        scores = torch.randn(count, n, n, generator=torch.Generator().manual_seed(n))
        scores *= torch.logspace(-2, 1.3, count)[:, None, None]
        scores[..., 0] += 4
        return scores.masked_fill(torch.ones(n, n).triu(1) > 0, -torch.inf).softmax(-1)

    return make
