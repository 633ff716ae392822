"""Real attention to work on: GPT-2 reading the licence."""

from functools import cache
from pathlib import Path

import torch

MODEL, CHAT_MODEL = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = " ".join((Path(__file__).parents[2] / "LICENSE").read_text().split())


@cache
def _model_and_ids(random_weights: bool):
    import transformers

    if random_weights:
        torch.manual_seed(0)
        config = transformers.GPT2Config(initializer_range=0.05, attn_implementation="eager")
        return transformers.GPT2Model(config).eval(), list(TEXT.encode())
    model = transformers.AutoModel.from_pretrained(MODEL, attn_implementation="eager")
    return model, transformers.AutoTokenizer.from_pretrained(MODEL)(TEXT, verbose=False).input_ids


@cache
def layers(tokens: int, random_weights: bool, start: int = 0) -> tuple[torch.Tensor, ...]:
    """12 layers of ``(1, 12, tokens, tokens)``."""
    model, ids = _model_and_ids(random_weights)
    with torch.no_grad():
        return model(torch.tensor([ids[start : start + tokens]]), output_attentions=True).attentions


def heads(count: int, tokens: int, random_weights: bool) -> torch.Tensor:
    """``count`` different heads' graphs: windows along the diagonal of one long text."""
    whole = torch.cat(layers(max(tokens, 512), random_weights)).flatten(0, 1)
    order = torch.randperm(len(whole), generator=torch.Generator().manual_seed(0)).tolist()
    starts = whole.shape[-1] - tokens + 1
    windows = []
    for k in range(count):
        span = slice(start := k // len(whole) * 3 % starts, start + tokens)
        windows.append(whole[order[k % len(whole)], span, span])
    weights = torch.stack(windows)
    return (weights + weights.mT) / 2
