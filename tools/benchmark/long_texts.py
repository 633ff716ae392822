"""Per-head metrics of long texts, beside torch's float32 solver."""

from collections.abc import Iterator

import numpy as np
import torch

import spectral_core
from spectral_trust import per_head_metrics
from tools.benchmark.attention import CHAT_MODEL, TEXT
from tools.benchmark.measuring import Row, Setup, race, require_agreement

TOKENS_A_THREAD = 4096


def _first_layer(setup: Setup, tokens: int) -> torch.Tensor:
    """SmolLM2's first nine heads on the licence, ``(9, tokens, tokens)``."""
    import transformers

    if setup.random_weights:
        scores = 2 * torch.randn(9, tokens, tokens, generator=torch.Generator().manual_seed(0))
        return (scores + torch.full((tokens, tokens), -torch.inf).triu(1)).softmax(-1)
    options = {"attn_implementation": "eager", "num_hidden_layers": 1, "dtype": torch.float32}
    model = transformers.AutoModel.from_pretrained(CHAT_MODEL, **options)
    ids = transformers.AutoTokenizer.from_pretrained(CHAT_MODEL)(TEXT * 3, verbose=False).input_ids
    with torch.no_grad():
        return model(torch.tensor([ids[:tokens]]), output_attentions=True).attentions[0][0]


def long_texts(setup: Setup) -> Iterator[Row]:
    """torch is given the Laplacians ready made; our time includes forming them, and the metrics."""
    lengths = setup.cases([2048], 1024, 4096)
    layer = _first_layer(setup, max(lengths))
    for n in lengths:
        heads = layer[torch.arange(TOKENS_A_THREAD // n * setup.threads) % 9, :n, :n]
        case, found = f"{len(heads)} heads, {n:,} tokens", per_head_metrics(heads)
        exact = spectral_core.laplacian((heads.double() + heads.mT) / 2)
        expected, matrices = torch.linalg.eigvalsh(exact[0]).numpy(), exact.float()
        error = require_agreement(case, np.abs(found.eigenvalues[0] - expected).max(), 1e-5)
        ours, theirs = race(
            lambda heads=heads: per_head_metrics(heads),
            lambda matrices=matrices: torch.linalg.eigvalsh(matrices),
            rounds=3 if n < 4096 else 1,
        )
        yield Row("per_head_metrics", case, ours, "torch, float32", theirs, 5, f"{error:.0e}")
