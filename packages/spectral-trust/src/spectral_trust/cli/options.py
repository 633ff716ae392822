"""Flags that several commands share, and where commands print."""

import os
import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

from spectral_trust.published.config import GSPConfig

if TYPE_CHECKING:
    from spectral_trust.protocols import AnyDetector

ModelName = Annotated[
    str, typer.Option("--model", help="A Hugging Face name, a folder, or a name from list-models.")
]
Device = Annotated[str, typer.Option("--device", help="auto, cpu, cuda, cuda:1, ...")]
DeviceMap = Annotated[
    str | None,
    typer.Option(
        "--device-map", help="auto, balanced or sequential: spread a model over GPUs and memory."
    ),
]
Dtype = Annotated[
    str, typer.Option("--dtype", help="float32, bfloat16, float16, or auto for the checkpoint's.")
]
Offline = Annotated[bool, typer.Option("--offline", help="Use cached files only; no network.")]
TrustRemoteCode = Annotated[
    bool, typer.Option("--trust-remote-code", help="Let the model's repository run its own code.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")]


def model_config(
    model: str,
    device: str = "auto",
    dtype: str = "float32",
    offline: bool = False,
    trust_remote_code: bool = False,
    **settings: Any,
) -> GSPConfig:
    """The config that the flags above describe. Call it before transformers is imported."""
    if offline:
        os.environ["HF_HUB_OFFLINE"] = "1"
    if not settings.get("verbose"):
        os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
        os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    # On an H100 torch prefers cuDNN's attention, which plans anew for every length that it meets.
    os.environ.setdefault("TORCH_CUDNN_SDPA_DEPRIORITIZED", "1")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    return GSPConfig(
        model_name=model,
        device=device,
        torch_dtype=dtype,
        local_files_only=offline,
        trust_remote_code=trust_remote_code,
        **settings,
    )


def detector_config(
    detector: "AnyDetector",
    model: str | None,
    device: str,
    dtype: str | None,
    offline: bool,
    trust_remote_code: bool,
    **settings: Any,
) -> GSPConfig:
    """``model_config`` for a detector's model; ``model`` and ``dtype`` default to its own."""
    usual = detector.model_settings(model)
    dtype = dtype or usual.dtype
    return model_config(usual.name, device, dtype, offline, trust_remote_code, **settings)


def note(message: str) -> None:
    """Tell the user something, on standard error, leaving standard output to results."""
    typer.echo(message, err=True)
