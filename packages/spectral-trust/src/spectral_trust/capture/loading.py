"""Loading a causal model and its tokenizer, with errors that say what to do."""

import importlib.util
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from spectral_trust.capture.anatomy import Model
from spectral_trust.capture.encoding import Tokenizer
from spectral_trust.config import GSPConfig
from spectral_trust.errors import InputError, ModelError, SpectralTrustError, first_line
from spectral_trust.model_names import model_folder, resolve_model_name

_DTYPES = ("auto", "float32", "bfloat16", "float16", "float64")
_SHORT_DTYPES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}


def resolve_device(name: str | torch.device) -> torch.device:
    """The device called ``name``; ``auto`` is CUDA where there is one, otherwise the CPU."""
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        probe = torch.zeros(1, device=name)
        probe.item()  # "meta" makes tensors too, but holds no numbers
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"device {name!r} is not available here; try auto or cpu") from error
    return probe.device


def load_model(config: GSPConfig) -> tuple[Model, Tokenizer]:
    """Load the model that ``config`` names, in evaluation mode, and its tokenizer."""
    options = {"device_map": config.device_map, **_hub_options(config), **config.model_kwargs}
    # transformers has two names for this, and would drop the older one without a word.
    asked = options.pop("dtype", options.pop("torch_dtype", config.torch_dtype))
    dtype = str(asked or "auto").removeprefix("torch.")
    dtype = _SHORT_DTYPES.get(dtype, dtype)
    if dtype not in _DTYPES:
        raise InputError(f"dtype is {dtype!r}; expected one of {', '.join(_DTYPES)}")
    if options["device_map"] is not None and importlib.util.find_spec("accelerate") is None:
        raise InputError("device_map needs the accelerate package; install it, or give a device")
    device = resolve_device(config.device)
    tokenizer = load_tokenizer(config)

    from transformers import AutoModelForCausalLM

    with _explained(config):
        model, report = AutoModelForCausalLM.from_pretrained(
            _source(config), **options, dtype=dtype, output_loading_info=True
        )
    if missing := report["missing_keys"]:  # transformers would carry on with random ones
        raise ModelError(
            f"{_source(config)} is not a whole causal model: "
            f"it lacks {len(missing)} weights, such as {min(missing)}"
        )
    if getattr(model, "hf_device_map", None) is None and options["device_map"] is None:
        model.to(device)
    model.name_or_path = _source(config)  # an adapter would go by the name of its base model
    return model.eval(), tokenizer


def load_tokenizer(config: GSPConfig) -> Tokenizer:
    """Load only the tokenizer of the model that ``config`` names."""
    from transformers import AutoConfig, AutoTokenizer

    source, options = _source(config), _hub_options(config)
    with _explained(config):
        # The tokenizer's loader hides why a model could not be found; the config's does not.
        known = {}
        if not (Path(source) / "adapter_config.json").exists():
            known["config"] = AutoConfig.from_pretrained(source, **options)
        tokenizer = AutoTokenizer.from_pretrained(source, **known, **options)
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:  # what transformers makes of no files
        raise ModelError(f"{source} has no tokenizer; save the model's tokenizer into it")
    return tokenizer


def _source(config: GSPConfig) -> str:
    name = os.fspath(config.model_name)
    return str(model_folder(name) or resolve_model_name(name))


def _hub_options(config: GSPConfig) -> dict[str, Any]:
    shared = ("revision", "token", "cache_dir", "subfolder", "gguf_file")
    return {
        "trust_remote_code": config.trust_remote_code,
        "local_files_only": config.local_files_only,
        **{key: config.model_kwargs[key] for key in shared if key in config.model_kwargs},
    }


@contextmanager
def _explained(config: GSPConfig) -> Iterator[None]:
    try:
        yield
    except (SpectralTrustError, MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:  # the hub, safetensors and tokenizers each have their own types
        raise ModelError(f"cannot load {_source(config)}: {_advice(error, config)}") from error


def _advice(error: BaseException, config: GSPConfig) -> str:
    from huggingface_hub import errors, is_offline_mode

    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, errors.GatedRepoError):
            page = f"https://huggingface.co/{_source(config)}"
            return f"it is gated; accept its terms at {page}, then run `hf auth login`"
        if isinstance(cause, errors.RepositoryNotFoundError | errors.HFValidationError):
            return (
                "there is no such folder or public model; check the name "
                "(`gsp-cli list-models`), or run `hf auth login` if it is private"
            )
        if isinstance(cause, errors.LocalEntryNotFoundError):
            if config.local_files_only or is_offline_mode():
                return "it is not in the local cache; load it once while online, or give a folder"
            return "it is not cached and the hub did not serve it; check the name and the network"
        cause = cause.__cause__
    if "trust_remote_code" in str(error):
        return "it runs its own code; if you trust its author, pass --trust_remote_code"
    return first_line(error)
