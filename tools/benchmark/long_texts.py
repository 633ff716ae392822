"""Per-head metrics of long texts, beside torch's float32 solver and the first release."""

from collections.abc import Iterator

import numpy as np
import torch

import spectral_core
from spectral_trust import per_head_metrics
from tools.benchmark.attention import TEXT
from tools.benchmark.diagnostics import CHAT_MODEL
from tools.benchmark.measuring import Row, Setup, race, require_agreement
from tools.benchmark.released import RELEASE, run_code

# Tokens, and heads for each thread.
CASES = {1024: 4, 2048: 2, 4096: 1}

RELEASED = """
import json, sys, time, torch
from safetensors.torch import load_file
from spectral_trust import per_head_metrics
torch.set_num_threads(int(sys.argv[2]))
per_head_metrics(torch.rand(1, 600, 600))  # loads its kernel
results = {}
for tokens, heads in load_file(sys.argv[1]).items():
    start = time.perf_counter()
    values = per_head_metrics(heads).values
    results[tokens] = time.perf_counter() - start, values.tolist()
print(json.dumps(results))
"""


def _first_layer(setup: Setup) -> torch.Tensor:
    """SmolLM2's first nine heads on the licence, ``(9, 4096, 4096)``."""
    import transformers

    if setup.random_weights:
        scores = 2 * torch.randn(9, 4096, 4096, generator=torch.Generator().manual_seed(0))
        return (scores + torch.full((4096, 4096), -torch.inf).triu(1)).softmax(-1)
    options = {"attn_implementation": "eager", "num_hidden_layers": 1, "dtype": torch.float32}
    model = transformers.AutoModel.from_pretrained(CHAT_MODEL, **options)
    ids = transformers.AutoTokenizer.from_pretrained(CHAT_MODEL)(TEXT * 3, verbose=False).input_ids
    with torch.no_grad():
        return model(torch.tensor([ids[:4096]]), output_attentions=True).attentions[0][0]


def long_texts(setup: Setup) -> Iterator[Row]:
    """torch is given the Laplacians ready made; our time includes forming them, and the metrics."""
    from safetensors.torch import save_file

    layer = _first_layer(setup)
    cases = {n: layer[torch.arange(k * setup.threads) % 9, :n, :n] for n, k in CASES.items()}
    save_file({str(n): heads for n, heads in cases.items()}, file := setup.scratch / "heads")
    released = run_code(RELEASED, file, setup.threads, released=True)
    for n, heads in cases.items():
        case, found = f"{len(heads)} heads, {n:,} tokens", per_head_metrics(heads)
        before, values = released[str(n)]
        require_agreement(case, np.abs(found.values - values).max(), 2e-5)
        exact = spectral_core.laplacian((heads.double() + heads.mT) / 2)
        expected, matrices = torch.linalg.eigvalsh(exact[0]).numpy(), exact.float()
        error = require_agreement(case, np.abs(found.eigenvalues[0] - expected).max(), 1e-5)
        ours, theirs = race(
            lambda heads=heads: per_head_metrics(heads),
            lambda matrices=matrices: torch.linalg.eigvalsh(matrices),
            rounds=3 if n < 4096 else 1,
        )
        yield Row("per_head_metrics", case, ours, "torch, float32", theirs, 5, f"{error:.0e}")
        yield Row("per_head_metrics", case, ours, RELEASE, before, 1)
