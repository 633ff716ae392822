"""Matrix products that keep float32's digits, whatever the caller has allowed torch to drop."""

import torch
from torch import Tensor


def full_matmul(left: Tensor, right: Tensor) -> Tensor:
    """``left @ right``, in the operands' own precision even under TF32 or autocast.

    Many programs allow those for speed, and they keep about 3 of float32's 7 digits. Turning
    them off would affect other threads, so while they are on the product is formed in float64.

    Args:
        left: ``(..., m, k)``.
        right: ``(..., k, n)``, of the same dtype and on the same device.

    Returns:
        The product, ``(..., m, n)``, in that dtype.

    >>> with torch.autocast("cpu"):
    ...     full_matmul(torch.tensor([[1.001]]), torch.tensor([[2.0]]))
    tensor([[2.0020]])
    """
    if left.dtype is torch.float32 and _rounds_operands(left.device.type):
        return (left.double() @ right.double()).float()
    return left @ right


def _rounds_operands(device: str) -> bool:
    backend = {"cuda": torch.backends.cuda, "cpu": torch.backends.mkldnn}.get(device)
    if backend is None:  # Other devices may have no float64.
        return False
    return backend.matmul.fp32_precision in ("tf32", "bf16") or torch.is_autocast_enabled(device)
