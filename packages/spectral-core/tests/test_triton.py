"""The GPU kernels without a GPU: values in Triton's interpreter, and compilation for sm_90."""

import os
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file, save_file

from spectral_core import eigh, eigvalsh, kernel_name, laplacian, laplacian_eigvalsh
from spectral_core.kernels.cuda import trial
from spectral_core.kernels.problem import Problem

triton = pytest.importorskip("triton")

# The interpreter is chosen when Triton is imported, so it needs a process of its own.
INTERPRETED = """
import sys
from safetensors.torch import load_file, save_file
from spectral_core.kernels.cuda import programs, tuning
from spectral_core.kernels.problem import Problem

given, results = load_file(sys.argv[1]), {}

def run(names, problem=Problem.MATRIX, vectors=False):
    values, bases, solved = programs.solve([given[name] for name in names], problem, vectors)
    assert solved == (names != ["faulty"]), names
    results.update(zip(names, values))
    results.update(zip([f"{name} vectors" for name in names], bases))

run(["plain 1", "plain 5"])
run(["double"])
run(["graph 5", "graph 8"], Problem.NORMALIZED)
run(["faulty"], Problem.NORMALIZED)
run(["eigh"], vectors=True)
run(["staged"])
tuning.TILINGS[4][32] = tuning.Tiling(8, 16, 1, 8)
tuning.plan.cache_clear()
run(["tiled"])
save_file({name: values.contiguous().clone() for name, values in results.items()}, sys.argv[1])
"""


@pytest.mark.slow
@pytest.mark.skipif(
    tuple(map(int, triton.__version__.split(".")[:2])) < (3, 9),
    reason="this interpreter fails on run-time loop bounds",
)
def test_the_interpreter_agrees_with_lapack(tmp_path, hard_matrices, attention, error):
    given = {
        "plain 1": hard_matrices(1)[[0]].float(),
        "plain 5": hard_matrices(5)[[2, 6, 12]].float(),
        "double": hard_matrices(6)[[0]],
        "graph 5": attention(1, 5),
        "graph 8": attention(2, 8) + 0.01,
        "eigh": hard_matrices(7)[[0]].float(),
        "staged": hard_matrices(18)[[0]].float(),
        "tiled": hard_matrices(19)[[0]].float(),
    }
    faulty = torch.stack([torch.ones(4, 4), -torch.ones(4, 4), torch.eye(4)[[1, 0, 3, 2]]])
    file = tmp_path / "matrices.safetensors"
    save_file(given | {"faulty": faulty}, file)
    settings = os.environ | {"TRITON_INTERPRET": "1"}
    subprocess.run([sys.executable, "-c", INTERPRETED, file], env=settings, check=True)
    results = load_file(file)
    for name, matrices in given.items():
        if name.startswith("graph"):
            matrices = laplacian((matrices.double() + matrices.mT) / 2)
        assert error(results[name], matrices) < (1e-13 if name == "double" else 1e-5), name
    vectors = results["eigh vectors"]
    assert torch.allclose(vectors * results["eigh"] @ vectors.mT, given["eigh"], atol=1e-5)
    assert results["faulty"][:, 0].isnan().tolist() == [False, True, True]


@pytest.mark.slow
@pytest.mark.parametrize(("block", "item"), [(16, 4), (256, 8)])
def test_the_kernels_compile_for_sm_90(block, item):
    from triton.backends.compiler import GPUTarget

    from spectral_core.kernels.cuda.tuning import plan

    kinds = dict.fromkeys(["source", "workspace", "values", "vectors"], f"*fp{8 * item}")
    kinds |= {"between": "i64", "table": "*i64", "unsolved": "*i64", "ratios": "*fp64"}
    for launch in plan(block, item):
        kinds |= dict.fromkeys(launch.constants, "constexpr")
        if "ratios" in launch.kernel.arg_names:
            kinds["values"] = "*fp64"
        signature = {name: kinds.get(name, "i32") for name in launch.kernel.arg_names}
        source = triton.compiler.ASTSource(launch.kernel, signature, launch.constants)
        options = {"num_warps": launch.warps, "num_stages": 1}
        compiled = triton.compile(source, GPUTarget("cuda", 90, 32), options)
        assert ".target sm_90" in compiled.asm["ptx"]
        assert compiled.asm["cubin"]


def cannot_build(batches, problem, vectors):
    raise RuntimeError("Failed to find C compiler.\nPlease specify via CC environment variable.")


def disagrees(batches, problem, vectors):
    return [batch[0] for batch in batches], batches, True


@pytest.mark.parametrize(("fault", "cause"), [(cannot_build, "C compiler"), (disagrees, "differ")])
def test_torch_takes_over_from_a_kernel_that_fails(monkeypatch, caplog, attention, fault, cause):
    batches = [attention(3, n) for n in (5, 9, 40)]
    matrices = [laplacian((batch.double() + batch.mT) / 2) for batch in batches]
    monkeypatch.setattr("spectral_core.solving.kernel_name", lambda *_, **__: "triton")
    monkeypatch.setattr("spectral_core.kernels.cuda.programs.solve", fault)
    monkeypatch.setattr(trial, "_failed", set())
    for spectra in laplacian_eigvalsh(batches), eigvalsh(matrices), [v for v, _ in eigh(matrices)]:
        for values, matrix in zip(spectra, matrices, strict=True):
            assert torch.allclose(values.double(), torch.linalg.eigvalsh(matrix), atol=1e-5)
    (message,) = caplog.messages
    assert cause in message
    assert "\n" not in message


gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@gpu
@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("n", [9, 32, 50, 100, 129, 500, 600, 1100])
def test_the_gpu_kernels_solve_ordinary_batches_themselves(monkeypatch, attention, error, dtype, n):
    from spectral_core.kernels.cuda import programs

    monkeypatch.setattr(programs, "WORKSPACE_BYTES", 100 * n * n)  # A batch takes several turns.
    weights = (attention(18, n) + 1e-3).to("cuda", dtype)
    matrices = laplacian((weights.double() + weights.mT) / 2)
    for batches in [weights], list(weights.split(7)):
        values, _, solved = programs.solve(batches, Problem.NORMALIZED, False)
        assert solved
        assert error(torch.cat(values), matrices) < (1e-5 if dtype is torch.float32 else 1e-13)
    laplacian_eigvalsh(weights)
    assert kernel_name("cuda", n, 100) == "triton"


WITHOUT_A_COMPILER = """
import torch, spectral_core
for n in (20, 40):
    values = spectral_core.laplacian_eigvalsh(torch.ones(50, n, n, device="cuda"))
    assert (values[:, 1:] - 1).abs().max() < 1e-5
assert spectral_core.kernel_name("cuda", 20, 50) == "torch"
"""


@gpu
@pytest.mark.gpu
def test_a_machine_without_a_c_compiler_gets_one_line_and_right_values(tmp_path):
    settings = os.environ | {"CC": str(tmp_path / "gcc"), "TRITON_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-c", WITHOUT_A_COMPILER]
    done = subprocess.run(command, env=settings, check=True, capture_output=True, text=True)
    assert len(done.stderr.splitlines()) == 1
    assert "using torch's instead" in done.stderr


@gpu
@pytest.mark.gpu
def test_torch_s_solver_gets_a_huge_batch_in_chunks():
    matrices = torch.arange(70_000.0, device="cuda").view(7, -1, 1, 1) * torch.eye(3, device="cuda")
    torch.cuda.reset_peak_memory_stats()
    values = eigvalsh(matrices.requires_grad_())  # Gradients choose torch.
    assert torch.allclose(values, matrices.diagonal(0, -2, -1))
    assert torch.cuda.max_memory_allocated() < 2**31
