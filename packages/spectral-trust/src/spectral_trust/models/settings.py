"""Which model to load, where, and in what precision."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class ModelSettings:
    """What ``load_model`` needs to know.

    Attributes:
        name: A Hugging Face name, a folder, a short name, or the name in a ``ModelIdentity``.
        device: ``auto`` for CUDA where there is a card and otherwise the CPU, or a torch device.
        dtype: ``float32``, ``bfloat16``, ``float16``, or ``auto`` for the checkpoint's.
        device_map: Accelerate's placement, such as ``auto``, for a model too large for one
            device. It takes the place of ``device``.
        offline: Use cached files only.
        trust_remote_code: Let the model's repository run its own code.
        options: Further arguments of transformers' ``from_pretrained``. They may hold a token.
    """

    name: str
    device: str = "auto"
    dtype: Any = "float32"
    device_map: Any = None
    offline: bool = False
    trust_remote_code: bool = False
    options: Mapping[str, Any] = field(default_factory=dict, repr=False)
