"""Analysing a text and writing its report, beside the first release, whose page drew no graphs."""

from collections.abc import Iterator

import numpy as np

from tools.benchmark.attention import TEXT
from tools.benchmark.measuring import Row, Setup, require_agreement
from tools.benchmark.released import RELEASE, run_code

TOKENS = (20, 600)
# What a user waits for, less imports and loading. The first call loads the kernels.
CODE = """
import json, sys, time
from spectral_trust import GSPConfig, GSPDiagnosticsFramework, stack_feature_vector

device, folder, text, *lengths = sys.argv[1:]
config = GSPConfig(model_name="distilgpt2", device=device, per_head=True, output_dir=folder)
framework = GSPDiagnosticsFramework(config)
ids = framework.instrumenter.loaded()[1](text).input_ids
framework.analyze_text(ids[:20], save_results=True)
framework.analyze_text(ids[:200])
found = []
for tokens in map(int, lengths):
    seconds = []
    for save in (False, True):
        start = time.perf_counter()
        result = framework.analyze_text(ids[:tokens], save_results=save)
        seconds.append(time.perf_counter() - start)
    found.append([seconds, stack_feature_vector(result["head_diagnostics"]).tolist()])
print(json.dumps(found))
"""


def reports(setup: Setup) -> Iterator[Row]:
    """``analyze_text`` with per-head metrics, without and with its report."""
    if setup.random_weights:
        return
    ours, theirs = (
        run_code(CODE, setup.device, setup.scratch / name, TEXT[:6000], *TOKENS, released=released)
        for name, released in (("report", False), ("released report", True))
    )
    for tokens, (mine, values), (other, expected) in zip(TOKENS, ours, theirs, strict=True):
        error = np.abs(np.subtract(values, expected)).max()
        require_agreement(f"per-head metrics, {tokens} tokens", error, 1e-4)
        case = f"DistilGPT-2, {tokens} tokens"
        yield Row("analyze_text, per head", case, mine[0], RELEASE, other[0], 0.9, f"{error:.0e}")
        yield Row("the same, with its report", case, mine[1], RELEASE, other[1], 1 / 1.5)
