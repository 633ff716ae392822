"""What this installation runs on, and whether it gets known answers right."""

from typing import Any

import torch

from spectral_core import kernel_name, laplacian_eigvalsh
from spectral_trust.analysis.measure import measure
from spectral_trust.analysis.results import versions
from spectral_trust.attention import LayerCapture, capture
from spectral_trust.models import Example, context_limit, encode_text, load_model
from spectral_trust.models.loading import ModelSource, resolve_device
from spectral_trust.settings import AnalysisSettings

_TOLERANCE = 1e-5
# (matrices, rows): GPT-2's heads on a sentence, on an answer and on a page.
_WORKLOADS = ((144, 16), (144, 64), (144, 512))


def diagnose(device: str = "auto", config: ModelSource | None = None) -> dict[str, Any]:
    """Describe this installation and test it against known answers. It needs no network.

    Args:
        device: ``cpu``, ``cuda``, ``cuda:1`` and so on; ``auto`` takes a GPU if there is one.
        config: A model's name or settings. If given, it is loaded too, and analyses one sentence.

    Returns:
        JSON values: the library ``versions``, the ``device`` and its ``hardware``, the eigensolver
        ``kernels`` for three usual jobs, each test's largest error in ``errors``, whether all
        ``passed`` and, with ``config``, what its ``model`` offers.
    """
    where = resolve_device(device)
    # A GPU has a kernel for each size, and shows only on first use whether that one works.
    rings = _WORKLOADS if where.type == "cuda" else _WORKLOADS[1:2]
    ring_errors = torch.stack([_ring_error(where, *workload) for workload in rings])
    errors = {
        "ring spectrum": float(ring_errors.max()),
        "captured attention": _capture_error(where),
    }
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


def _model_facts(config: ModelSource) -> dict[str, Any]:
    model, tokenizer = load_model(config)
    example = encode_text(tokenizer, "The capital of France is Paris.")
    [measured] = measure(model, [example], AnalysisSettings(per_head=True))
    return {
        "name": model.name_or_path,
        "architecture": type(model).__name__,
        "layers with attention": [layer.layer for layer in measured.heads],
        "heads": max(len(layer.values) for layer in measured.heads),
        "context": context_limit(model),
        "chat template": bool(tokenizer.chat_template),
    }


def _ring_error(device: torch.device, count: int, size: int) -> torch.Tensor:
    """The normalised Laplacian of a ring has the eigenvalues 1 - cos(2 pi k / n)."""
    rings = torch.eye(size, device=device).roll(1, 0).repeat(count, 1, 1)
    expected = (1 - torch.cos(2 * torch.pi * torch.arange(size) / size)).sort().values
    return (laplacian_eigvalsh(rings).cpu() - expected).abs().max()


def _capture_error(device: torch.device) -> float:
    """Captured rows beside float64 attention from the queries and keys of a small random model.

    The model's own attention would be no reference where the user has allowed TF32.
    """
    from transformers import GPT2Config, GPT2Model

    sizes = {"n_embd": 16, "n_head": 2, "n_layer": 2, "vocab_size": 16, "initializer_range": 0.2}
    config = GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        model = GPT2Model(config).to(device).eval()
    layers: list[LayerCapture] = []
    projected: list[torch.Tensor] = []
    model.h[-1].attn.c_attn.register_forward_hook(lambda _, __, output: projected.append(output))
    capture(model, [Example(range(12), range(8, 12))], layers.append)
    queries, keys, _ = projected[0].cpu().double().view(12, 3, 2, 8).permute(1, 2, 0, 3)
    future = torch.full((12, 12), -torch.inf).triu(1)
    expected = (queries @ keys.mT / 8**0.5 + future).softmax(-1)
    return float((layers[-1].rows.cpu() - expected[:, 8:]).abs().max())
