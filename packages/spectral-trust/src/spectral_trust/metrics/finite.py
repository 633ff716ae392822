"""Refusing attention that holds NaN or infinity, and saying where."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from spectral_trust.errors import NonFiniteAttentionError


def assert_finite_attention(
    attentions: Iterable[Tensor | None],
    model_name: str | None = None,
    dtype: object = None,
    *,
    layers: Sequence[int] | None = None,
) -> None:
    """Raise ``NonFiniteAttentionError`` for the first layer and head that is not finite.

    Each of the ``attentions`` is ``(..., heads, rows, keys)`` or ``None``. ``model_name`` and
    ``dtype`` go into the message, and ``layers`` gives the layers' numbers, if not 0, 1, ...
    """
    for position, attention in enumerate(
        [attentions] if isinstance(attentions, Tensor) else attentions
    ):
        if attention is None or (finite := torch.as_tensor(attention).isfinite()).all():
            continue
        broken = (~finite).flatten(-2).any(-1).nonzero()[0].tolist()
        place = f"layer {layers[position] if layers else position}"
        place += f", head {broken[-1]}" if broken else ""
        place += f" of {model_name}" if model_name else ""
        precision = str(dtype or attention.dtype).removeprefix("torch.")
        advice = "load it as float32 or bfloat16" if precision == "float16" else "check its weights"
        raise NonFiniteAttentionError(
            f"attention is NaN or infinite in {place} ({precision}); the model overflowed or is "
            f"damaged: {advice}"
        )
