"""What a user at the shell waits for: imports, compilation and model loading included."""

import os
import statistics
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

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
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


BARE_SCRIPT = """
import sys, transformers
kind, name = sys.argv[1:]
getattr(transformers, kind).from_pretrained(name), transformers.AutoTokenizer.from_pretrained(name)
"""


def run(*command: object, **variables: str) -> tuple[float, int]:
    """Seconds, and peak memory in bytes."""
    arguments = [str(part) for part in command]
    done = subprocess.run(
        [sys.executable, "-c", WATCHER, *arguments], env=os.environ | variables, capture_output=True
    )
    if done.returncode:
        raise SystemExit(f"failed: {' '.join(arguments)}")
    seconds, peak = done.stdout.split()
    return float(seconds), int(peak) * (1 if sys.platform == "darwin" else 1024)


def _median(*command: object) -> float:
    run(*command)  # writes the bytecode of what it imports
    return statistics.median(run(*command)[0] for _ in range(3))


def start_up(setup: Setup) -> Iterator[Row]:
    for tool in ("gsp-cli", "graph-skel"):
        yield Row(f"{tool} --help", "", _median(BIN / tool, "--help"), "the goal", 0.4, 1)
    for tokens, text in SENTENCES.items() if setup.published else []:
        job = ["analyze", "--text", text, "--model", MODEL, "--device", setup.device]
        job += ["--output_dir", setup.scratch / "analysis"]
        theirs = _median(setup.published.with_name("gsp-cli"), *job)
        later = _median(BIN / "gsp-cli", *job)
        caches = (str(setup.scratch / f"cache {tokens} {k}") for k in range(3))
        first = statistics.median(run(BIN / "gsp-cli", *job, NUMBA_CACHE_DIR=c)[0] for c in caches)
        for case, ours in (("first run", first), ("later", later)):
            yield Row("gsp-cli analyze", f"{tokens} tokens, {case}", ours, "0.3.0", theirs, 1)
    out = ["--output_dir", setup.scratch / "skeletons"]
    prompt = "On Monday we left Paris by train, and on Tuesday we reached"
    run(*(trace := [BIN / "graph-skel", "run", "--prompt", prompt, *out]))
    seconds, peak = run(*trace)
    yield Row(
        "graph-skel run --prompt", "12 tokens", seconds, "the goal", 30, 1, f"{peak / 1e9:.1f} GB"
    )


def one_answer(setup: Setup) -> Iterator[Row]:
    """Commands on one short input, beside a script that only loads the same model."""
    shipped, causal = trust.Detector.load(), "AutoModelForCausalLM"
    kind = "AutoModelForSequenceClassification" if shipped.head.kind == "entailment" else causal
    rows = [
        {"prompt": f"Say {n}.", "response": "Not now." if n % 2 else f"{n}.", "label": n % 2}
        for n in range(30)
    ]
    features = trust.extract_features(rows, MODEL, setup.scratch / "few features").path
    own = trust.fit_detector(features).save(setup.scratch / "own.safetensors")
    score = [BIN / "gsp-cli", "score", "--context", SENTENCES[26], "--response", SENTENCES[7]]
    graph, out = [BIN / "graph-skel"], setup.scratch / "one prompt"
    trace = [*graph, "run", "--prompt", "The capital of France is", "--output_dir", out]
    run(*trace)
    cases = [
        ("`score`", "shipped detector", score, kind, shipped.model.name),
        ("`score`", "probes on GPT-2", [*score, "--detector", own], causal, MODEL),
        ("`graph-skel run --prompt`", "5 words", trace, causal, MODEL),
        (
            "`graph-skel verify`",
            "5 words",
            [*graph, "verify", next(out.glob("*_skeleton.json"))],
            causal,
            MODEL,
        ),
    ]
    for work, case, command, *model in cases:
        ours, bare = _median(*command), _median(sys.executable, "-c", BARE_SCRIPT, *model)
        yield Row(work, case, ours, "loading alone, plus 1 s", bare + 1, 1)
