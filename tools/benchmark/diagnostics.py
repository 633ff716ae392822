"""spectral-trust beside the published 0.3.0, and beside the model's own forward pass."""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch

from tools.benchmark.attention import CHAT_MODEL, MODEL, TEXT, layers
from tools.benchmark.measuring import Row, Setup, race, require_agreement
from tools.published_env import run_published


def _both_tools(setup: Setup, job: str, given: dict, goals: dict[int, float], limit: float):
    if setup.published is None:
        return
    np.savez(setup.scratch / "input.npz", **given)
    script = Path(__file__).with_name("either_tool.py")
    arguments = [job, setup.device, str(setup.threads), setup.scratch]
    subprocess.run([sys.executable, script, *arguments], check=True)
    ours = dict(np.load(setup.scratch / "output.npz"))
    run_published(setup.published, script, *arguments)
    theirs = dict(np.load(setup.scratch / "output.npz"))
    for tokens, goal in goals.items():
        error = np.abs(ours[str(tokens)] - theirs[str(tokens)]).max()
        require_agreement(f"{job}, {tokens} tokens", error, limit)
        mine, other = (float(result[f"{tokens} seconds"]) for result in (ours, theirs))
        yield f"{tokens} tokens", mine, "0.3.0", other, goal, f"{error:.0e}"


def per_head(setup: Setup) -> Iterator[Row]:
    lengths = setup.cases([16, 128, 512], 7, 32, 50, 64, 100, 256, 333)
    goals = {n: 8 if n <= 64 else 5 for n in lengths}
    if setup.device != "cpu":
        goals = dict.fromkeys((16, 32, 50, 64, 100, 128, 256), 10)
    given = {str(n): torch.stack(layers(n, setup.random_weights)).numpy() for n in goals}
    # On a GPU, torch's float32 solver, and so the published tool, is itself off by 1e-4.
    limit = 1e-4 if setup.device == "cpu" else 1e-3
    for row in _both_tools(setup, "per_head", given, goals, limit):
        yield Row("per_head_metrics_all_layers", *row)


def analyze_text(setup: Setup) -> Iterator[Row]:
    if setup.random_weights:
        return
    goals = dict.fromkeys(setup.cases([256], 32, 100, 512), 5)
    given = {"model": MODEL, "text": TEXT, "lengths": list(goals)}
    for row in _both_tools(setup, "analyze_text", given, goals, 1e-4):
        yield Row("analyze_text, less the forward pass", *row)


def _exchanges(tokenizer, asked: int, answered: int) -> list[tuple[str, str]]:
    ids = tokenizer(TEXT, verbose=False).input_ids
    spans = [(ids[k : k + asked], ids[k + asked :][:answered]) for k in range(0, 8 * 150, 150)]
    return [(tokenizer.decode(prompt), tokenizer.decode(answer)) for prompt, answer in spans]


def _beside_forward(name: str, setup: Setup) -> Iterator[Row]:
    from spectral_trust import DEFAULT_FAMILIES, GSPConfig, GSPDiagnosticsFramework, load_model
    from spectral_trust.features.extraction import Extractor
    from spectral_trust.models import encode_exchange
    from spectral_trust.tables import rows

    config = GSPConfig(model_name=name, device=setup.device)
    model, tokenizer = load_model(config)
    extract = Extractor(model, tokenizer, DEFAULT_FAMILIES)
    framework = GSPDiagnosticsFramework(config, model=model, tokenizer=tokenizer)

    def measure(asked: int, answered: int) -> Iterator[Row]:
        pairs = _exchanges(tokenizer, asked, answered)
        prompts, responses = zip(*pairs, strict=True)
        table = [rows.Row(k, str(k), prompt=p, response=r) for k, (p, r) in enumerate(pairs)]
        ids = [torch.tensor(encode_exchange(tokenizer, *pair).ids) for pair in pairs]
        batch = torch.nn.utils.rnn.pad_sequence(ids, batch_first=True).to(setup.device)
        plain = torch.inference_mode()(lambda: model.base_model(batch, use_cache=False))
        works = {"features, every family": (lambda: extract(table), 1 / 1.3)}
        if not setup.for_page:
            heads = partial(framework.analyze_heads, prompts=prompts, responses=responses)
            works["per-head metrics from text"] = heads, 1 / 1.15
        forward, *times = race(plain, *(call for call, _ in works.values()))
        case = f"{name.split('/')[1][:7]}, 8 x ({asked} + {answered}) tokens"
        for (work, (_, goal)), seconds in zip(works.items(), times, strict=True):
            yield Row(work, case, seconds, "forward pass", forward, goal)

    yield from measure(16, 64)
    yield from measure(200, 30)


def answers(setup: Setup) -> Iterator[Row]:
    """Per-head metrics, and all detector features, of answers given as text."""
    for name in () if setup.random_weights else setup.cases([CHAT_MODEL], MODEL):
        yield from _beside_forward(name, setup)
