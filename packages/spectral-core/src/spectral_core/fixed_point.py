"""A linear layer in 16-bit integers, for processors that have AVX2 and no faster half precision."""

from collections.abc import Callable

import torch
from torch import Tensor, nn


class FixedPointLinear(nn.Module):
    """``inputs @ weight.T + bias`` on the CPU, ``(rows, n) -> (rows, m)``, without gradients.

    Each row of both factors is rounded to 16 bits, and the sums are exact. So a row's result
    depends on no other row, nor on the number of threads. Its error is a fraction of bfloat16's.
    ``n`` must be even, and ``m`` a multiple of 16. The processor must have AVX2.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        from spectral_core.kernels.cpu.integer_products import TILE_COLUMNS

        super().__init__()
        self.out_features, self.in_features = weight.shape
        if self.out_features % TILE_COLUMNS or self.in_features % 2:
            raise ValueError(f"the weight is {tuple(weight.shape)}; expected (16 i, 2 j)")
        if not torch.cpu.get_capabilities().get("avx2"):
            raise ValueError("this processor lacks AVX2")
        words, self._scales = _rounded(weight)
        self._panels = words.view(-1, TILE_COLUMNS, words.shape[1]).mT.contiguous()
        self._bias = torch.zeros_like(self._scales) if bias is None else bias.detach().float()

    @staticmethod
    def is_fastest() -> bool:
        """Whether it beats float32 on this processor. With AVX-512, float32 is as fast."""
        features = torch.cpu.get_capabilities()
        return bool(features.get("avx2") and not features.get("avx512_f"))

    def forward(self, inputs: Tensor) -> Tensor:
        """The product, in float32. A row that is not finite gives a row that is not."""
        from spectral_core.kernels.cpu.integer_products import TILE_ROWS, multiply

        if inputs.shape[1:] != (self.in_features,):
            raise ValueError(
                f"the input is {tuple(inputs.shape)}; expected (i, {self.in_features})"
            )
        out = self._scales.new_empty(len(inputs), self.out_features)
        words, scales = (tensor.numpy() for tensor in _rounded(inputs, TILE_ROWS))
        weights = self._panels.numpy(), self._scales.numpy(), self._bias.numpy()
        _share_out(
            lambda part: multiply(words, scales, *weights, out.numpy(), part.start, part.stop),
            len(self._panels),
        )
        return out


def _rounded(matrix: Tensor, spare_rows: int = 0) -> tuple[Tensor, Tensor]:
    """The rows as pairs of 16-bit integers, with ``spare_rows`` after them, and their scales."""
    from spectral_core.kernels.cpu.integer_products import round_rows

    matrix = matrix.detach().float().contiguous()
    rounded = matrix.new_empty(len(matrix) + spare_rows, matrix.shape[1], dtype=torch.int16)
    scales = matrix.new_empty(len(matrix))
    arrays = [tensor.numpy() for tensor in (matrix, rounded, scales)]
    _share_out(lambda part: round_rows(*(array[part] for array in arrays)), len(matrix))
    return rounded[: len(matrix)].view(torch.int32), scales


def _share_out(work: Callable[[slice], None], count: int) -> None:
    from spectral_core.kernels.cpu.threads import run_together

    threads = max(min(torch.get_num_threads(), count), 1)
    ends = [count * turn // threads for turn in range(threads + 1)]
    run_together(lambda turn: work(slice(ends[turn], ends[turn + 1])), threads)
