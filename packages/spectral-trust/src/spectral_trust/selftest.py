"""What this installation runs on, and whether it gets known answers right."""

from typing import Any

import torch

from spectral_core import kernel_name, laplacian_eigvalsh
from spectral_trust.analysis.measure import measure
from spectral_trust.analysis.results import versions
from spectral_trust.capture import (
    Example,
    LayerCapture,
    capture,
    context_limit,
    encode_text,
    load_model,
)
from spectral_trust.capture.loading import resolve_device
from spectral_trust.config import GSPConfig

_TOLERANCE = 1e-5
# (matrices, rows): GPT-2's heads on a sentence, on an answer and on a page.
_WORKLOADS = ((144, 16), (144, 64), (144, 512))


def diagnose(device: str = "auto", config: GSPConfig | None = None) -> dict[str, Any]:
    """Versions, the device, the eigensolver kernels in use, and a self-test. Needs no network.

    With ``config``, also what its model offers, found by analysing one sentence with it.
    """
    where = resolve_device(device)
    errors = {"ring spectrum": _ring_error(where), "captured attention": _capture_error(where)}
    return {
        "versions": versions(),
        "device": str(where),
        "hardware": torch.cuda.get_device_name(where)
        if where.type == "cuda"
        else f"{torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads",
        "kernels": {
            f"{count} matrices of {size} rows": kernel_name(where, size, count)
            for count, size in _WORKLOADS
        },
        **({} if config is None else {"model": _model_facts(config)}),
        "errors": errors,
        "passed": all(error <= _TOLERANCE for error in errors.values()),
    }


def _model_facts(config: GSPConfig) -> dict[str, Any]:
    model, tokenizer = load_model(config)
    example = encode_text(tokenizer, "The capital of France is Paris.")
    [measured] = measure(model, [example], config, layers=True, heads=True)
    return {
        "name": model.name_or_path,
        "architecture": type(model).__name__,
        "layers with attention": [layer.layer for layer in measured.heads],
        "heads": max(len(layer.values) for layer in measured.heads),
        "context": context_limit(model),
        "chat template": bool(tokenizer.chat_template),
    }


def _ring_error(device: torch.device) -> float:
    """The normalised Laplacian of a ring has the eigenvalues 1 - cos(2 pi k / n)."""
    count, size = _WORKLOADS[1]
    rings = torch.eye(size, device=device).roll(1, 0).repeat(count, 1, 1)
    expected = (1 - torch.cos(2 * torch.pi * torch.arange(size) / size)).sort().values
    return float((laplacian_eigvalsh(rings).cpu() - expected).abs().max())


def _capture_error(device: torch.device) -> float:
    """Captured rows beside transformers' eager attention, in a small random model."""
    from transformers import GPT2Config, GPT2Model

    sizes = {"n_embd": 16, "n_head": 2, "n_layer": 2, "vocab_size": 16, "initializer_range": 0.2}
    config = GPT2Config(**sizes, bos_token_id=0, eos_token_id=0, attn_implementation="eager")
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        model = GPT2Model(config).to(device).eval()
    layers: list[LayerCapture] = []
    capture(model, [Example(range(12), range(8, 12))], layers.append)
    with torch.no_grad():
        eager = model(torch.arange(12, device=device)[None], output_attentions=True).attentions
    return float((layers[-1].rows - eager[-1][:, :, 8:]).abs().max())
