"""spectral-trust beside the published 0.3.0, and beside the model's own forward pass."""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from tools.benchmark.attention import MODEL, TEXT, layers
from tools.benchmark.measuring import Row, Setup, race, require_agreement
from tools.published_env import run_published

CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def _both_tools(setup: Setup, job: str, given: dict, goals: dict[int, float], limit: float):
    if setup.published is None:
        return
    np.savez(setup.scratch / "input.npz", **given)
    results = []
    for python in (Path(sys.executable), setup.published):
        script = Path(__file__).with_name("either_tool.py")
        run_published(python, script, job, setup.device, setup.threads, setup.scratch)
        results.append(dict(np.load(setup.scratch / "output.npz")))
    ours, theirs = results
    for tokens, goal in goals.items():
        error = np.abs(ours[str(tokens)] - theirs[str(tokens)]).max()
        require_agreement(f"{job}, {tokens} tokens", error, limit)
        mine, other = (float(result[f"{tokens} seconds"]) for result in results)
        yield f"{tokens} tokens", mine, "0.3.0", other, goal, f"{error:.0e}"


def per_head(setup: Setup) -> Iterator[Row]:
    goals = {n: 8 if n <= 64 else 5 for n in (7, 16, 32, 50, 64, 100, 128, 256, 333, 512)}
    if setup.device != "cpu":
        goals = dict.fromkeys((16, 32, 50, 64, 100, 128, 256), 10)
    given = {str(n): torch.stack(layers(n, setup.random_weights)).numpy() for n in goals}
    for row in _both_tools(setup, "per_head", given, goals, 1e-4):
        yield Row("per_head_metrics_all_layers", *row)


def analyze_text(setup: Setup) -> Iterator[Row]:
    goals = dict.fromkeys((32, 100, 256, 512), 5)
    given = {"model": MODEL, "text": TEXT, "lengths": list(goals)}
    for row in _both_tools(setup, "analyze_text", given, goals, 1e-4):
        yield Row("analyze_text, less the forward pass", *row)


def answers(setup: Setup) -> Iterator[Row]:
    """Per-head metrics, and all detector features, of answers given as text."""
    if setup.random_weights:
        return
    from spectral_trust import GSPConfig, GSPDiagnosticsFramework
    from spectral_trust.capture import encode_exchange, load_model

    for name in (MODEL, CHAT_MODEL):
        config = GSPConfig(model_name=name, device=setup.device)
        model, tokenizer = load_model(config)
        framework = GSPDiagnosticsFramework(config, model=model, tokenizer=tokenizer)
        ids = tokenizer(TEXT, verbose=False).input_ids
        for asked, answered in [(16, 64), (200, 30)]:
            starts = range(0, 8 * 150, 150)
            prompts = [tokenizer.decode(ids[k : k + asked]) for k in starts]
            responses = [tokenizer.decode(ids[k + asked :][:answered]) for k in starts]
            pairs = list(zip(prompts, responses, strict=True))
            rows = [torch.tensor(encode_exchange(tokenizer, *pair).ids) for pair in pairs]
            batch = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True).to(setup.device)

            @torch.inference_mode()
            def forward(model=model, batch=batch) -> None:
                model.base_model(batch, use_cache=False)

            def heads(framework=framework, prompts=prompts, responses=responses) -> None:
                framework.analyze_heads(prompts=prompts, responses=responses)

            heads()
            case = f"{name.split('/')[1][:7]}, 8 x ({asked} + {answered})"
            ours, theirs = race(heads, forward, rounds=5)
            yield Row("per-head metrics from text", case, ours, "forward pass", theirs, 1 / 1.15)
