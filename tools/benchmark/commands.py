"""What a user at the shell waits for: imports, compilation and model loading included."""

import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

import graph_skel as skel
import spectral_trust as trust
from tools.benchmark.attention import MODEL
from tools.benchmark.measuring import Row, Setup

BIN = Path(sys.executable).parent
SENTENCES = {
    7: "The capital of France is Paris.",
    26: "The lighthouse keeper climbed the stairs at dusk, trimmed the wick and wrote the weather "
    "into a ledger that nobody read.",
}
# A child's peak memory starts from its parent's, so a small process does the watching.
WATCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - start, used.ru_utime + used.ru_stime, used.ru_maxrss)
"""
BARE_SCRIPT = """
import sys, transformers
kind, name = sys.argv[1:]
getattr(transformers, kind).from_pretrained(name), transformers.AutoTokenizer.from_pretrained(name)
"""


class Usage(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak: float  # bytes of memory


def run(*command: object, piped: str = "", **variables: str) -> Usage:
    """Run ``command`` with the text ``piped`` to it, and these environment ``variables``."""
    arguments = [str(part) for part in command]
    options = {"input": piped, "env": os.environ | variables, "capture_output": True, "text": True}
    done = subprocess.run([sys.executable, "-c", WATCHER, *arguments], **options)
    if done.returncode:
        raise SystemExit(f"failed: {' '.join(arguments)}\n{done.stderr}")
    seconds, cpu_seconds, peak = map(float, done.stdout.split())
    return Usage(seconds, cpu_seconds, peak * (1 if sys.platform == "darwin" else 1024))


def _medians(*commands: list) -> list[Usage]:
    """Of three runs of each, which take turns. The median drops a first run with cold caches."""
    rounds = [[run(*command) for command in commands] for _ in range(3)]
    return [Usage(*map(float, usage)) for usage in np.median(rounds, 0)]


def start_up(setup: Setup) -> Iterator[Row]:
    for tool in ("gsp-cli", "graph-skel"):
        [ours] = _medians([BIN / tool, "--help"])
        yield Row(f"{tool} --help", "", ours.seconds, "the goal", 0.4, 1)
    for tokens, text in SENTENCES.items() if setup.published else []:
        job = ["analyze", "--text", text, "--model", MODEL, "--device", setup.device]
        job += ["--output_dir", setup.scratch / "analysis"]
        published = ["env", "-u", "PYTHONPATH", setup.published.with_name("gsp-cli"), *job]
        theirs, later = _medians(published, [BIN / "gsp-cli", *job])
        first = run(BIN / "gsp-cli", *job, NUMBA_CACHE_DIR=str(setup.scratch / f"cache {tokens}"))
        for when, ours in (("first run", first), ("later", later)):
            case = f"{tokens} tokens, {when}"
            yield Row("gsp-cli analyze", case, ours.seconds, "0.3.0", theirs.seconds, 1)


def one_answer(setup: Setup) -> Iterator[Row]:
    """Commands on one short input. Each should end within a second of a bare script."""
    rows = [
        {"prompt": f"Say {n}.", "response": "Not now." if n % 2 else f"{n}.", "label": n % 2}
        for n in range(30)
    ]
    features = trust.extract_features(rows, MODEL, setup.scratch / "few features").path
    own = trust.fit_detector(features).save(setup.scratch / "own.safetensors")
    prompt, out = "The capital of France is", setup.scratch / "one prompt"
    skel.skeletonize_file(skel.Tracer(MODEL).trace(prompt), out)
    [skeleton] = out.glob("*_skeleton.json")

    score = [BIN / "gsp-cli", "score", "--context", SENTENCES[26], "--response", SENTENCES[7]]
    trace = [BIN / "graph-skel", "run", "--prompt", prompt, "--output_dir", out / "again"]
    by_model = {
        ("AutoModelForSequenceClassification", trust.Detector.load().model.name): {
            ("gsp-cli score", "shipped detector"): score
        },
        ("AutoModelForCausalLM", MODEL): {
            ("gsp-cli score", "probes on gpt2"): [*score, "--detector", own],
            ("graph-skel run --prompt", "5 words, gpt2"): trace,
            ("graph-skel verify", "5 words, gpt2"): [BIN / "graph-skel", "verify", skeleton],
        },
    }
    for model, cases in by_model.items():
        bare, *results = _medians([sys.executable, "-c", BARE_SCRIPT, *model], *cases.values())
        for case, ours in zip(cases, results, strict=True):
            goal = bare.seconds / (bare.seconds + 1)
            note = f"{ours.cpu_seconds:.1f} s of CPU beside {bare.cpu_seconds:.1f}"
            yield Row(*case, ours.seconds, "a bare script", bare.seconds, goal, note)
