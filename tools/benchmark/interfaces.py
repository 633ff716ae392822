"""Print how long each job takes from the command line, from Python and through the server.

python -m tools.benchmark.interfaces [PART ...]

A command's time holds its imports and the loading of its model. Python and the server have both
behind them. The inputs are ones that no setting was chosen on.
"""

import argparse
import json
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import chdir
from functools import partial
from pathlib import Path
from typing import NamedTuple

import graph_skel as skel
import spectral_trust as trust
from tools.benchmark.attention import TEXT
from tools.benchmark.commands import BIN, run
from tools.benchmark.large_features import write_folder
from tools.benchmark.measuring import duration
from tools.benchmark.serving import post, served
from tools.benchmark.shared_prefixes import ANSWERS, MODEL

SMALL, LARGE, WIDE_ROWS = 32, 128, 1000
STORY = (
    "The museum opened late on Friday, and the hall was full of people who came for the maps. "
    "When the lights were dimmed, Laura and Peter went to the counter, where {} handed a ticket to"
)
# Each prompt's baseline, target and the token that the target is weighed against.
PAIRS = {
    "The author of these books": ("The authors of these books", "is", "are"),
    STORY.format("Peter"): (STORY.format("Laura"), "Laura", "Peter"),
}


class Job(NamedTuple):
    """One thing that a user does, in each interface that has it."""

    name: str
    size: str
    command: list[object]
    python: Callable[[], object] | None = None
    server: Callable[[], object] | None = None


def _table(count: int, change: Callable[[dict], dict] = dict, step: int = 1) -> tuple:
    """``count`` rows from the end of HaluEval's QA set, ``step`` apart, and a file of them."""
    lines = (ANSWERS / "halueval_qa.jsonl").read_bytes().splitlines()[-count * step :: step]
    rows, path = [change(json.loads(line)) for line in lines], Path(f"rows-{count}.jsonl")
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return rows, path


def _scoring(name: str, score: Callable[[list], object], *flags: object) -> Iterator[Job]:
    with served("cpu", *flags) as address:
        for warm_up in (score, partial(post, address)):
            warm_up([{"prompt": "The gate is red. What colour is it?", "response": "It is red."}])
        for count in (1, LARGE):
            rows, path = _table(count)
            command = ["gsp-cli", "score", path, "--out", "scores.jsonl", *flags]
            python, server = partial(score, rows), partial(post, address, rows)
            yield Job(name, f"{count} row{'s' * (count > 1)}", command, python, server)


def _learning(kind: str, size: str, folder: object, fit: Callable, evaluate: Callable) -> list[Job]:
    fitting = ["gsp-cli", "fit", folder, "--out", f"{folder}.safetensors", "--force"]
    return [
        Job(f"`fit`{kind}", size, fitting, partial(fit, folder, force=True)),
        Job(f"`evaluate`{kind}", size, ["gsp-cli", "evaluate", folder], partial(evaluate, folder)),
    ]


def words() -> Iterator[Job]:
    def marked(row: dict) -> dict:
        spans = [{"start": 0, "end": len(row["response"])}] * row["label"]
        return {"context": row.pop("prompt"), **row, "spans": spans}

    yield from _scoring("`score`, shipped detector", trust.Checker.load().check_batch)
    rows, path = _table(64)
    command = ["gsp-cli", "calibrate", path, "--out", "calibrated.safetensors"]
    yield Job("`calibrate`", "64 rows", command, partial(trust.calibrate, rows))
    model, tokenizer = trust.load_model(MODEL)
    for count in (SMALL, LARGE):
        (rows, path), size, out = _table(count, marked), f"{count} rows", f"words-{count}"
        command = ["gsp-cli", "features", path, "--model", MODEL, "--out", out]
        python = partial(trust.extract_word_features, rows, model, f"{out}b", tokenizer=tokenizer)
        yield Job("`features` of words", size, command, python)
        yield from _learning(" of words", size, out, trust.fit_word_detector, trust.evaluate_words)


def detectors() -> Iterator[Job]:
    def relabelled(row: dict) -> dict:
        return row | {"label": 1 - row["label"]}

    model, tokenizer = trust.load_model(MODEL)
    extract = partial(trust.extract_features, config=model, tokenizer=tokenizer)
    extract([{"prompt": "Say yes.", "response": "Yes, I do."}], out="warm-up")
    for count in (SMALL, LARGE):
        size, flags = f"{count} rows", ["--model", MODEL, "--out", f"features-{count}"]
        for name, change in (("`features`", relabelled), ("`features`, labels corrected", dict)):
            rows, path = _table(count, change)
            python = partial(extract, rows, out=f"again-{count}")
            yield Job(name, size, ["gsp-cli", "features", path, *flags], python)
        on_ray = ["gsp-cli", "features", path, "--model", MODEL, "--out", f"ray-{count}"]
        yield Job("`features --engine ray`", size, [*on_ray, "--engine", "ray"])
    wide = write_folder(Path("wide"), WIDE_ROWS, seed=3)
    sizes = {f"features-{LARGE}": f"{LARGE} rows", wide: f"{WIDE_ROWS:,} rows of 32 x 32 heads"}
    for folder, size in sizes.items():
        yield from _learning("", size, folder, trust.fit_detector, trust.evaluate)
        yield Job("`heads`", size, ["gsp-cli", "heads", folder], partial(trust.rank_heads, folder))
    scorer = trust.Scorer(file := f"features-{LARGE}.safetensors", model, tokenizer)
    yield from _scoring("`score`, own detector", scorer.score_batch, "--detector", file)


def texts() -> Iterator[Job]:
    for count in (1, SMALL):
        _, path = _table(count, lambda row: {"prompt": row["prompt"]}, step=2)  # two rows a prompt
        command = ["gsp-cli", "answer", path, "--model", MODEL, "--max-new-tokens", 40]
        python = partial(trust.generate_answers, path, MODEL, "b.jsonl", max_new_tokens=40)
        size = f"{count} question{'s' * (count > 1)}"
        yield Job("`answer`", size, [*command, "--out", "a.jsonl"], python)
    config = trust.GSPConfig(model_name="gpt2", per_head=True, output_dir="analysis")
    framework = trust.GSPDiagnosticsFramework(config)
    framework.analyze_text(TEXT[:200], save_results=True)
    for count in (15, 450):
        text = " ".join(TEXT.split()[-count:])
        command = ["gsp-cli", "analyze", "--text", text, "--model", "gpt2", "--per_head"]
        python = partial(framework.analyze_text, text, save_results=True)
        yield Job("`analyze`, per head, with its report", f"{count} words", command, python)


def circuits() -> Iterator[Job]:
    tracer, files = skel.Tracer(), []
    tracer.trace("One for the imports")
    for number, (prompt, (baseline, target, against)) in enumerate(PAIRS.items()):
        size, pair = f"{len(prompt.split())} words", {"target": target, "against": against}
        for name, options in (("--prompt", {}), ("--baseline", pair | {"baseline": baseline})):
            out = Path(f"{number}{name}")
            flags = [part for key, value in options.items() for part in (f"--{key}", value)]

            def python(prompt=prompt, options=options) -> None:
                skel.skeletonize_file(tracer.trace(prompt, **options), "from-python")

            command = ["graph-skel", "run", "--prompt", prompt, *flags, "--output_dir", out]
            yield Job(f"`run {name}`", size, command, python)
        files.append(file := next(out.glob("*_skeleton.json")))
        command = ["graph-skel", "verify", file]
        yield Job("`verify`", size, command, partial(skel.verify, file, tracer))
        group, _ = max(skel.as_skeleton(file).groups, key=lambda group: len(group[1]))
        python = partial(skel.steer, file, skel.Intervention(group, scale=0), tracer)
        yield Job("`steer`", size, ["graph-skel", "steer", file, "--ablate", group], python)
        command = ["graph-skel", "run", "--graph", file, "--like", files[0], "--output_dir", "like"]
        python = partial(skel.skeletonize_file, file, "like", like=files[0])
        yield Job("`run --like`", size, command, python)
    for count in (2, 20):
        some = files * (count // 2)
        command = ["graph-skel", "compare", *some]
        yield Job("`compare`", f"{count} circuits", command, partial(skel.compare_files, some))


PARTS = {part.__name__: part for part in (words, detectors, texts, circuits)}


def _timed(call: Callable[[], object] | None) -> str:
    if call is None:
        return ""
    start = time.perf_counter()
    call()
    return duration(time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of: {', '.join(PARTS)}")
    names = parser.parse_args().parts or PARTS
    if unknown := set(names) - set(PARTS):
        parser.error(f"unknown parts: {', '.join(sorted(unknown))}")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    print("| Job | Input | Command | Python | Server |\n" + "|---" * 5 + "|")
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        for job in (job for name in names for job in PARTS[name]()):
            seconds, _ = run(BIN / job.command[0], *job.command[1:])
            cells = job.name, job.size, duration(seconds), _timed(job.python), _timed(job.server)
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
