"""Loading the entailment model from the Hub or a folder, and telling it from any other."""

from pathlib import Path

import torch
from tokenizers import Tokenizer

from spectral_core import FixedPointLinear
from spectral_trust.entailment.deberta import Encoder
from spectral_trust.errors import InputError
from spectral_trust.fingerprints import digest
from spectral_trust.models.identity import ModelIdentity, model_name
from spectral_trust.models.loading import (
    ModelSource,
    as_settings,
    dtype_name,
    explained,
    resolve_device,
)
from spectral_trust.models.names import LOCAL_MODEL
from spectral_trust.models.settings import ModelSettings
from spectral_trust.precision import without_autocast

_FILES = ("config.json", "tokenizer.json", "model.safetensors")


def model_files(settings: ModelSettings) -> Path:
    """The folder that holds the model, which is downloaded if need be."""
    if Path(settings.name).is_dir():
        return Path(settings.name)
    from huggingface_hub import hf_hub_download

    options = {k: v for k, v in settings.options.items() if k in ("revision", "token", "cache_dir")}
    # At a pinned commit, a file that is in the cache costs no request.
    paths = [
        hf_hub_download(settings.name, name, local_files_only=settings.offline, **options)
        for name in _FILES
    ]
    return Path(paths[0]).parent


@without_autocast()
def load_encoder(source: ModelSource) -> tuple[Encoder, Tokenizer]:
    """The model and its tokenizer. It is small, so a ``device_map`` does not spread it."""
    settings = as_settings(source)
    device, asked = resolve_device(settings.device), dtype_name(settings.dtype)
    if asked == "float64":
        raise InputError("this detector runs in float32, bfloat16 or float16, and not in float64")
    dtype = _fastest_dtype(device) if asked == "auto" else getattr(torch, asked)
    with explained(settings):
        folder = model_files(settings)
        encoder = Encoder(folder, dtype, device)
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    if (asked, dtype, device.type) == (
        "auto",
        torch.float32,
        "cpu",
    ) and FixedPointLinear.is_fastest():
        encoder.use_fixed_point()
    tokenizer.no_truncation()
    tokenizer.no_padding()
    encoder.name_or_path = settings.name
    encoder.hub_name = None if Path(settings.name).is_dir() else settings.name
    return encoder, tokenizer


def _fastest_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware multiplies it; emulated, it is slower than float32."""
    if device.type == "cuda":
        is_native = torch.cuda.get_device_capability(device)[0] >= 8
    else:
        is_native = device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16", False)
    return torch.bfloat16 if is_native else torch.float32


def identify_encoder(encoder: Encoder, tokenizer: Tokenizer) -> ModelIdentity:
    """Its precision is ``auto``: one detector serves in all of them."""
    if not (isinstance(encoder, Encoder) and isinstance(tokenizer, Tokenizer)):
        raise InputError("this detector reads with a model of its own, which Scorer.load loads")
    tokens = [tokenizer.id_to_token(token) for token in range(0, len(encoder.words), 97)]
    identity = ModelIdentity(
        model_name(encoder), "auto", *encoder.fingerprints, digest(tokens), digest(None)
    )
    return (
        identity.in_folder(Path(encoder.name_or_path)) if identity.name == LOCAL_MODEL else identity
    )
