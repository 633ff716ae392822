"""Loading a language model and its tokenizer, for tracing and for naming groups."""

import textwrap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from safetensors import SafetensorError
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoTokenizer,
    PreTrainedConfig,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)

from graph_skel.errors import OptionError, SetupError
from graph_skel.files import check_model_folder
from graph_skel.models.layouts import wants_float32

DEVICE_MAPS = "auto", "balanced", "balanced_low_0", "sequential"


@contextmanager
def memory_errors() -> Iterator[None]:
    """Raise torch's failures to allocate, on any device, as `MemoryError`."""
    try:
        yield
    except RuntimeError as error:
        if isinstance(error, torch.OutOfMemoryError) or "allocate memory" in str(error):
            raise MemoryError(str(error)) from error
        raise


@memory_errors()
def load_pretrained(
    name: str,
    device: str | None = None,
    device_map: str | None = None,
    *,
    check: Callable[[PreTrainedConfig, PreTrainedTokenizerBase], None] | None = None,
    **options: Any,
) -> tuple[PreTrainedModel, PreTrainedTokenizerBase]:
    """Load safetensors weights straight to their device, and run no remote code.

    Weights keep their stored type, except that a small model on the CPU becomes float32.

    Args:
        name: A Hugging Face name or a folder.
        device: By default the accelerator if there is one, else the CPU.
        device_map: One of `DEVICE_MAPS`, to spread the model over several GPUs.
        check: Sees the config and the tokenizer, and may raise before any weights are fetched.
        options: For ``from_pretrained``.

    Returns:
        The model, in evaluation mode, and its tokenizer.
    """
    if device and device_map:
        raise OptionError("give `device` or `device_map`, not both")
    if device_map in DEVICE_MAPS:
        _usable_device(None)
    place = device_map if device_map in DEVICE_MAPS else _usable_device(device_map or device)
    try:
        check_model_folder(name)
        config = AutoConfig.from_pretrained(name, trust_remote_code=False)
        tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        if check:
            check(config, tokenizer)
        # Mistral 3 wraps its language model, and is listed only among the models that take images.
        is_wrapped = type(config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
        is_wrapped &= type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING
        loader = AutoModelForImageTextToText if is_wrapped else AutoModelForCausalLM
        model, report = loader.from_pretrained(
            name,
            config=config,
            dtype="auto",
            device_map=place,
            use_safetensors=True,
            output_loading_info=True,
            trust_remote_code=False,
            **options,
        )
    # An ImportError names the quantisation library that the weights need.
    except (OSError, ValueError, ImportError, SafetensorError) as error:
        raise SetupError(f"cannot load the model {name}: {_reason(error)}") from error
    if missing := report["missing_keys"]:  # transformers would fill them with noise
        raise SetupError(f"cannot load the model {name}: it has no weights for {min(missing)}")
    if wants_float32(model) and not getattr(model, "is_quantized", False):
        model.float()
    return model.eval().requires_grad_(False), tokenizer


def _usable_device(name: str | None) -> torch.device:
    chosen = name or torch.accelerator.current_accelerator(check_available=True) or "cpu"
    try:
        # A card that this build of torch has no kernels for fails only when it computes.
        probe = torch.ones(1, device=chosen)
        probe.add(1).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise OptionError(
            f'cannot use the device "{chosen}" (try `device="cpu"`): {_reason(error)}'
        ) from error
    return probe.device


def _reason(error: Exception) -> str:
    return textwrap.shorten(str(error).strip().partition("\n")[0], 300)
