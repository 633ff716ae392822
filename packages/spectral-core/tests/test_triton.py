"""The GPU kernels without a GPU: values in Triton's interpreter, and compilation for sm_90."""

import os
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file, save_file

from spectral_core import laplacian

triton = pytest.importorskip("triton")

# The interpreter is chosen when Triton is imported, so it needs a process of its own.
INTERPRETED = """
import sys
from safetensors.torch import load_file, save_file
from spectral_core import eigvalsh, laplacian_eigvalsh, solving
from spectral_core.kernels.cuda import launch

solving.kernel_name = lambda *args, **kwargs: "triton"
given, results = load_file(sys.argv[1]), {}
for solver in (eigvalsh, laplacian_eigvalsh):
    names = [name for name in given if name.startswith(solver.__name__)]
    results |= zip(names, solver([given[name] for name in names]))
launch.REGISTER_BYTES, launch.TILE_BYTES = 0, 1024
results["streamed"] = eigvalsh(given["streamed"])
save_file({name: values.clone() for name, values in results.items()}, sys.argv[1])
"""


@pytest.mark.slow
@pytest.mark.skipif(
    tuple(map(int, triton.__version__.split(".")[:2])) < (3, 9),
    reason="this interpreter fails on run-time loop bounds",
)
def test_the_interpreter_agrees_with_lapack(tmp_path, hard_matrices, attention, error):
    given = {f"eigvalsh {n}": hard_matrices(n).float() for n in (1, 2, 5)}
    given |= {
        "eigvalsh 7": hard_matrices(7)[[0, 6]].float(),
        "eigvalsh 33": hard_matrices(33)[[6]].float(),
        "eigvalsh double": hard_matrices(6)[[0]],
        "laplacian_eigvalsh 9": attention(2, 9),
        "laplacian_eigvalsh 12": attention(2, 12),
        "streamed": hard_matrices(19)[[0, 5]].float(),
    }
    file = tmp_path / "matrices.safetensors"
    save_file(given, file)
    settings = os.environ | {"TRITON_INTERPRET": "1"}
    subprocess.run([sys.executable, "-c", INTERPRETED, file], env=settings, check=True)
    results = load_file(file)
    for name, matrices in given.items():
        if name.startswith("laplacian"):
            matrices = laplacian((matrices.double() + matrices.mT) / 2)
        assert error(results[name], matrices) < (1e-13 if "double" in name else 1e-5), name


@pytest.mark.slow
@pytest.mark.parametrize(
    ("room", "dtype"),
    [(9, torch.float32), (128, torch.float32), (512, torch.float32), (100, torch.float64)],
)
def test_the_kernels_compile_for_sm_90(room, dtype):
    from triton.backends.compiler import GPUTarget

    from spectral_core.kernels.cuda.launch import plan

    for launch in plan(room, dtype):
        special = {"room": "i32", "sizes": "*i32"} | dict.fromkeys(launch.constants, "constexpr")
        pointer = f"*fp{8 * dtype.itemsize}"
        signature = {name: special.get(name, pointer) for name in launch.kernel.arg_names}
        source = triton.compiler.ASTSource(launch.kernel, signature, launch.constants)
        compiled = triton.compile(source, GPUTarget("cuda", 90, 32), launch.options)
        assert ".target sm_90" in compiled.asm["ptx"]
        assert compiled.asm["cubin"]
