"""Loading a causal model and its tokenizer, with errors that say what to do."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol, TypeAlias, runtime_checkable

import torch

from spectral_trust.errors import (
    InputError,
    ModelError,
    SpectralTrustError,
    first_line,
    is_out_of_memory,
)
from spectral_trust.models.anatomy import Model, require_plain_adapters
from spectral_trust.models.names import find_folder, is_local_name, model_folder, resolve_model_name
from spectral_trust.models.settings import ModelSettings
from spectral_trust.models.tokens import Tokenizer


@runtime_checkable
class NamesModel(Protocol):
    """Settings that include a model's, such as a ``GSPConfig``."""

    def model_settings(self) -> ModelSettings:
        """Which model to load, and how."""


# The ways to say which model to load.
ModelSource: TypeAlias = ModelSettings | NamesModel | str | os.PathLike[str]

_DTYPES = ("auto", "float32", "bfloat16", "float16", "float64")
_SHORT_DTYPES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}


def resolve_device(name: str | torch.device) -> torch.device:
    """The device called ``name``, once it has run a kernel. ``auto`` prefers CUDA to the CPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        probe = torch.ones(1, device=name)
        (probe + probe).item()  # "meta" makes tensors too, but holds no numbers
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(
            f"device {str(name)!r} is not available to this build of torch "
            f"({first_line(error).rstrip('.')}); set device to cpu, or install a build that fits"
        ) from error
    return probe.device


def as_settings(source: ModelSource) -> ModelSettings:
    """The settings of ``source``, named by the full path of a folder or by the hub's full name."""
    if isinstance(source, NamesModel):
        source = source.model_settings()
    elif isinstance(source, str | os.PathLike):
        source = ModelSettings(os.fspath(source))
    elif not isinstance(source, ModelSettings):
        raise InputError(f"expected a model's name or ModelSettings, not {type(source).__name__}")
    name = os.fspath(source.name)
    folder = find_folder(name) if is_local_name(name) else model_folder(name)
    return replace(source, name=str(folder.resolve()) if folder else resolve_model_name(name))


def load_model(source: ModelSource) -> tuple[Model, Tokenizer]:
    """Load a causal model, in evaluation mode, and its tokenizer.

    ``source`` is a name, a folder, ``ModelSettings`` or a ``GSPConfig``. The weights go straight
    to the device, one at a time, so host memory never holds the whole model.
    """
    settings = as_settings(source)
    options = {"device_map": settings.device_map, **_hub_options(settings), **settings.options}
    # transformers has two names for this, and would drop the older one without a word.
    dtype = dtype_name(options.pop("dtype", options.pop("torch_dtype", settings.dtype)))
    device = resolve_device(settings.device)
    if options["device_map"] is None and device.type != "cpu":
        options["device_map"] = {"": device}
    config = _config(settings)
    tokenizer = _tokenizer(settings, config)
    with explained(settings):
        model, report = _model_class(config).from_pretrained(
            settings.name, **options, dtype=dtype, output_loading_info=True
        )
    if missing := report["missing_keys"]:  # transformers would carry on with random ones
        raise ModelError(
            f"{settings.name} is not a whole causal model: "
            f"it lacks {len(missing)} weights, such as {min(missing)}"
        )
    require_plain_adapters(model)
    model.name_or_path = settings.name  # an adapter would go by the name of its base model
    model.hub_name = None if Path(settings.name).is_dir() else settings.name
    return model.eval(), tokenizer


def load_tokenizer(source: ModelSource) -> Tokenizer:
    """Load only the tokenizer of the model that ``source`` names."""
    settings = as_settings(source)
    # The tokenizer's loader hides why a model could not be found; the config's does not.
    return _tokenizer(settings, _config(settings))


def _tokenizer(settings: ModelSettings, config: Any) -> Tokenizer:
    from transformers import AutoTokenizer

    with explained(settings):
        known = {} if _adapter_base(settings) else {"config": config}
        tokenizer = AutoTokenizer.from_pretrained(settings.name, **known, **_hub_options(settings))
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:  # what transformers makes of no files
        raise ModelError(f"{settings.name} has no tokenizer; save the model's tokenizer into it")
    return tokenizer


def dtype_name(asked: Any) -> str:
    """The full name of the precision that a user ``asked`` for, or ``auto``."""
    name = str(asked or "auto").removeprefix("torch.")
    name = _SHORT_DTYPES.get(name, name)
    if name not in _DTYPES:
        raise InputError(f"dtype is {name!r}; expected one of {', '.join(_DTYPES)}")
    return name


def _model_class(config: Any) -> Any:
    """The causal class, or the image-and-text one for a wrapper that has no other, as Mistral 3."""
    import transformers

    kind = type(config)
    is_wrapper = kind in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    if is_wrapper and kind not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        return transformers.AutoModelForImageTextToText
    return transformers.AutoModelForCausalLM


def _config(settings: ModelSettings) -> Any:
    from transformers import AutoConfig

    with explained(settings):
        name = _adapter_base(settings) or settings.name
        return AutoConfig.from_pretrained(name, **_hub_options(settings))


def _adapter_base(settings: ModelSettings) -> str | None:
    """The model that a PEFT adapter's folder builds on."""
    described = Path(settings.name) / "adapter_config.json"
    if not described.exists() or described.with_name("config.json").exists():
        return None
    return str(json.loads(described.read_bytes())["base_model_name_or_path"])


def _hub_options(settings: ModelSettings) -> dict[str, Any]:
    shared = ("revision", "token", "cache_dir", "subfolder", "gguf_file")
    return {
        "trust_remote_code": settings.trust_remote_code,
        "local_files_only": settings.offline,
        **{key: settings.options[key] for key in shared if key in settings.options},
    }


@contextmanager
def explained(settings: ModelSettings) -> Iterator[None]:
    """Turn whatever a loader raises into a ``ModelError`` that says what to do."""
    try:
        yield
    except SpectralTrustError:
        raise
    except Exception as error:  # the hub, safetensors and tokenizers each have their own types
        raise ModelError(f"cannot load {settings.name}: {_advice(error, settings)}") from error


def _advice(error: BaseException, settings: ModelSettings) -> str:
    from huggingface_hub import errors, is_offline_mode

    if is_out_of_memory(error):
        return "out of memory; set dtype to bfloat16, or device_map to auto to spread it out"
    if isinstance(error, ImportError):  # a quantised checkpoint's error names what to install
        return f"it needs a library that is not installed ({' '.join(str(error).split())})"
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, errors.GatedRepoError):
            page = f"https://huggingface.co/{settings.name}"
            return f"it is gated; accept its terms at {page}, then run `hf auth login`"
        if isinstance(cause, errors.RepositoryNotFoundError | errors.HFValidationError):
            return (
                "there is no such folder or public model; check the name "
                "(`gsp-cli list-models`), or run `hf auth login` if it is private"
            )
        if isinstance(cause, errors.LocalEntryNotFoundError):
            if settings.offline or is_offline_mode():
                return "it is not in the local cache; load it once while online, or give a folder"
            return "it is not cached and the hub did not serve it; check the name and the network"
        cause = cause.__cause__
    if "trust_remote_code" in str(error):
        return "it runs its own code; if you trust its author, set trust_remote_code"
    return first_line(error)
