"""Tries the Triton kernels on a small batch before they are trusted with the caller's.

Triton compiles on the user's machine, which takes a C compiler, Python's headers and a GPU that
it supports. Where any of that fails, torch's solver takes over.
"""

import logging
import threading

import torch
from torch import Tensor

from spectral_core.kernels.problem import Problem

TOLERANCES = {torch.float32: 1e-5, torch.float64: 1e-11}

_passed: set[tuple[torch.device, torch.dtype, int, bool]] = set()
_failed: set[torch.device] = set()
_lock = threading.Lock()


def has_failed(device: torch.device) -> bool:
    """Whether a trial has failed on ``device``, which then stays with torch."""
    if _failed and device.type == "cuda" and device.index is None:
        device = torch.device("cuda", torch.cuda.current_device())
    return device in _failed


def passes(device: torch.device, dtype: torch.dtype, block: int, vectors: bool) -> bool:
    """Whether the kernels for such matrices work. A device's first failure is logged."""
    if (key := (device, dtype, block, vectors)) in _passed:
        return True
    with _lock:
        if device not in _failed and key not in _passed:
            try:
                _try_kernels(*key)
                _passed.add(key)
            except torch.OutOfMemoryError:
                raise  # That says nothing about the kernels.
            except Exception as error:
                _failed.add(device)
                cause = f"{type(error).__name__}: {error}".strip().splitlines()[0][:200]
                message = "The Triton eigensolver does not work on %s (%s); using torch's instead."
                logging.getLogger("spectral_core").warning(message, device, cause)
    return key in _passed


def _try_kernels(device: torch.device, dtype: torch.dtype, block: int, vectors: bool) -> None:
    """Raise unless they agree with torch on the CPU, for two sizes that leave a tile part empty."""
    from spectral_core.kernels.cuda import programs

    generator = torch.Generator().manual_seed(0)
    sizes = (block // 2 + 3, 5)
    noise = [torch.rand(n, n, generator=generator, dtype=dtype, device="cpu") for n in sizes]
    graphs = [weights + weights.mT for weights in noise]
    problem = Problem.MATRIX if vectors else Problem.NORMALIZED
    values, bases, solved = programs.solve([g.to(device) for g in graphs], problem, vectors)
    for k, graph in enumerate(graphs):
        matrix, found = graph.double(), values[k].cpu().double()
        if vectors:
            basis = bases[k].cpu().double()
            _require_near(basis * found @ basis.mT, matrix, found[-1] * TOLERANCES[dtype])
        else:
            scale = matrix.sum(1).rsqrt()
            matrix = (matrix.sum(1).diag() - matrix) * scale * scale[:, None]
        expected = torch.linalg.eigvalsh(matrix)
        _require_near(found, expected, expected[-1] * TOLERANCES[dtype])
    if not solved or programs.solve([noise[1].to(device)], Problem.MATRIX, False)[2]:
        raise ArithmeticError("it does not tell sound matrices from faulty ones")


def _require_near(found: Tensor, expected: Tensor, limit: Tensor) -> None:
    if not (error := (found - expected).abs().max()) <= limit:
        raise ArithmeticError(f"its results differ from torch's by {error:.1e}")
