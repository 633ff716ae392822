"""`eigvalsh` and `eigh` beside torch, NumPy and CuPy, on Laplacians of attention."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from importlib.util import find_spec

import numpy as np
import torch

import spectral_core
from tools.benchmark.attention import heads
from tools.benchmark.measuring import Row, Setup, race, require_agreement, threads

# (matrices, rows)
PAGE_BATCHES = [(20_000, 13), (144, 64), (64, 512)]
BATCHES = [(64, 8), (144, 16), (144, 33), (2_000, 50), (144, 100), (144, 128), (64, 200), (64, 333)]
FEW = [(12, 8), (1, 40), (12, 33), (12, 128), (1, 512), (12, 512)]
GPU_BATCHES = [(256, n) for n in (16, 33, 64, 100, 128, 200, 512)] + [(20_000, 13), (2_000, 50)]


def _laplacians(setup: Setup, count: int, n: int, dtype=torch.float32) -> torch.Tensor:
    return spectral_core.laplacian(heads(count, n, setup.random_weights).to(setup.device, dtype))


def _error(values: torch.Tensor, matrices: torch.Tensor) -> float:
    expected = torch.linalg.eigvalsh(matrices.cpu().double())
    return float(((values.cpu() - expected).abs() / expected.abs().amax(-1, keepdim=True)).max())


def _rivals(name: str, matrices: torch.Tensor) -> dict:
    solver = getattr(torch.linalg, name)

    def on_one_thread() -> None:
        with threads(1):
            solver(matrices)

    rivals = {"torch": lambda: solver(matrices)}
    if matrices.is_cpu:
        rivals["torch, 1 thread"] = on_one_thread
    elif find_spec("cupy"):
        import cupy

        shared = cupy.from_dlpack(matrices)
        rivals["CuPy"] = lambda: getattr(cupy.linalg, name)(shared)
    return rivals


def _row(setup: Setup, name: str, count: int, n: int, goal: float, dtype=torch.float32) -> Row:
    matrices, solver = _laplacians(setup, count, n, dtype), getattr(spectral_core, name)
    case, result = f"{count:,} x {n}", solver(matrices)
    error = _error(result[0] if name == "eigh" else result, matrices)
    if name == "eigh":
        values, vectors = (part.double() for part in result)
        error = max(error, float((vectors * values[:, None] @ vectors.mT - matrices).abs().max()))
    require_agreement(f"{name}, {case}", error, 1e-5)
    rivals = _rivals(name, matrices)
    ours, *others = race(lambda: solver(matrices), *rivals.values())
    times = dict(zip(rivals, others, strict=True))
    if matrices.is_cpu and goal > 1:  # Apart, since OpenBLAS's threads spin on after a call.
        (times["NumPy"],) = race(lambda: np.linalg.eigvalsh(matrices.numpy()), rounds=1)
    best, precision = min(times, key=times.get), str(dtype).removeprefix("torch.")
    facts = {"count": count, "rows": n, "error": error, "dtype": precision}
    facts["torch_error"] = _error(torch.linalg.eigvalsh(matrices[:144]), matrices[:144])
    return Row(f"{name}, {precision}", case, ours, best, times[best], goal, f"{error:.0e}", facts)


def eigvalsh(setup: Setup) -> Iterator[Row]:
    cpu = setup.device == "cpu"
    for count, n in setup.cases(PAGE_BATCHES, *BATCHES) if cpu else GPU_BATCHES:
        yield _row(setup, "eigvalsh", count, n, 3 if cpu else 5 if 33 <= n <= 128 else 2)
    for count, n in setup.cases([(1, 4)], *FEW):
        yield _row(setup, "eigvalsh", count, n, 1)
    for count, n in setup.cases([], (144, 16), (144, 64), (144, 128), (64, 512)):
        yield _row(setup, "eigvalsh", count, n, 3 if cpu else 1, torch.float64)


def eigh(setup: Setup) -> Iterator[Row]:
    others = (1, 4), (2_000, 13), (12, 33), (12, 200), (1, 512), (12, 512)
    for count, n in setup.cases([(144, 64)], *others):
        yield _row(setup, "eigh", count, n, 1)
    for count, n in setup.cases([], (144, 64), (12, 512)):
        yield _row(setup, "eigh", count, n, 1, torch.float64)


def scaling(setup: Setup) -> Iterator[Row]:
    """Two threads beside one."""
    for count, n in [(2_000, 50), (144, 128), (64, 512)] if setup.device == "cpu" else []:
        matrices = _laplacians(setup, count, n)

        def on(number: int, matrices: torch.Tensor = matrices) -> None:
            with threads(number):
                spectral_core.eigvalsh(matrices)

        two, one = race(lambda: on(2), lambda: on(1))
        yield Row("eigvalsh, 2 threads", f"{count:,} x {n}", two, "1 thread", one, 1.7)


def avx2(setup: Setup) -> Iterator[Row]:
    """Our kernels held to AVX2, beside a torch that may use all the CPU has."""
    if setup.device == "cpu" and torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        settings = os.environ | {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"}
        command = [
            sys.executable,
            "-m",
            __name__,
            str(setup.threads),
            str(int(setup.random_weights)),
        ]
        for line in subprocess.check_output(command, env=settings, text=True).splitlines():
            yield Row(**json.loads(line) | {"work": "eigvalsh for AVX2", "facts": {}})


if __name__ == "__main__":
    torch.set_num_threads(int(sys.argv[1]))
    for shape in [(144, 33), (144, 128), (12, 512)]:
        cpu_only = Setup("cpu", int(sys.argv[1]), None, sys.argv[2] == "1")
        print(json.dumps(vars(_row(cpu_only, "eigvalsh", *shape, 1))))
