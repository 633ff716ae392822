"""torch's own solver, for what our kernels do not take."""

import torch
from torch import Tensor

from spectral_core.kernels.cpu.threads import run_together

# Past these sizes its float32 results can be off by more than 1e-5. On the CPU that is 2e-5 at
# 1,000 rows. On a GPU it is 5e-5 at 128, and float64 is faster too.
FLOAT32_ROWS, GPU_FLOAT32_ROWS = 512, 32
# torch solves a batch one matrix at a time. From this many entries, sharing it out pays.
ENTRIES_FOR_THREADS = 20_000
# cuSOLVER's batched solver takes up to a megabyte of workspace a matrix, and counts in 32 bits.
GPU_MATRICES_AT_ONCE, GPU_ENTRIES_AT_ONCE = 1024, 2**25


def solve(stack: Tensor, vectors: bool) -> tuple[Tensor, ...]:
    """Eigenvalues of symmetric matrices ``(..., n, n)``, then eigenvectors if ``vectors``."""
    n = stack.shape[-1]
    at_once = min(GPU_MATRICES_AT_ONCE, max(1, GPU_ENTRIES_AT_ONCE // max(1, n * n)))
    if stack.is_cuda and stack.numel() > at_once * n * n:
        chunks = [solve(chunk, vectors) for chunk in stack.flatten(0, -3).split(at_once)]
        return tuple(torch.cat(x).unflatten(0, stack.shape[:-2]) for x in zip(*chunks, strict=True))
    if n > (GPU_FLOAT32_ROWS if stack.is_cuda else FLOAT32_ROWS) and stack.dtype is torch.float32:
        return tuple(part.float() for part in solve(stack.double(), vectors))
    threads = torch.get_num_threads()
    shared = stack.numel() >= ENTRIES_FOR_THREADS and stack.ndim > 2 and len(stack) >= threads > 1
    if not (shared and stack.is_cpu) or stack.requires_grad:
        return _solve(stack, vectors)
    shares = stack.tensor_split(threads)
    results: dict[int, tuple[Tensor, ...]] = {}
    run_together(lambda turn: results.update({turn: _solve(shares[turn], vectors)}), threads)
    return tuple(map(torch.cat, zip(*(results[turn] for turn in range(threads)), strict=True)))


def _solve(stack: Tensor, vectors: bool) -> tuple[Tensor, ...]:
    return tuple(torch.linalg.eigh(stack)) if vectors else (torch.linalg.eigvalsh(stack),)
