"""Print how long each job takes from the command line, from Python and through the server.

python -m tools.benchmark.interfaces [PART ...]

A command's time holds its imports and the loading of its model. Python and the server have both
behind them, except in `calibrate`, `answer` and the shipped detector's `features`.
The inputs are ones that no setting was chosen on.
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
from tools.benchmark.attention import CHAT_MODEL, TEXT
from tools.benchmark.commands import BIN, run
from tools.benchmark.measuring import DATA, duration
from tools.benchmark.serving import post, served
from tools.benchmark.wide_features import write_folder
from tools.circuit_tasks import indirect_objects
from tools.circuit_tasks import rows as task_rows

SMALL, LARGE, WIDE_ROWS, TURNS = 32, 128, 1000, 4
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
    piped: str = ""  # the command's standard input


def _saved(rows: list[dict]) -> Path:
    path = Path(f"rows-{len(rows)}.jsonl")
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def _rows(count: int, change: Callable[[dict], dict] = dict, step: int = 1) -> list[dict]:
    """``count`` rows from the end of HaluEval's QA set, ``step`` apart. A prompt has two."""
    lines = (DATA / "answers" / "halueval_qa.jsonl").read_bytes().splitlines()
    return [change(json.loads(line)) for line in lines[-count * step :: step]]


def _table(count: int, change: Callable[[dict], dict] = dict, step: int = 1) -> tuple:
    """``_rows``, and a file of them."""
    return (rows := _rows(count, change, step)), _saved(rows)


def _grounded(row: dict) -> dict:
    context, question = row.pop("prompt").rsplit("\n\n", 1)
    spans = [{"start": 0, "end": len(row["response"])}] * row["label"]
    return row | {"context": context, "question": question, "spans": spans}


def _in_fours(count: int) -> list[list[dict]]:
    """``count`` lists of ``TURNS`` rows, each on another passage."""
    rows = _rows(count * TURNS, _grounded, step=2)
    return [rows[at : at + TURNS] for at in range(0, len(rows), TURNS)]


def _log(rows: list[dict]) -> dict:
    """An agent's log, in which each question is followed by a search and an answer."""
    messages = []
    for number, row in enumerate(rows):
        call = {"id": str(number), "function": {"name": "search", "arguments": "{}"}}
        messages += [
            {"role": "user", "content": row["question"]},
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": str(number), "content": row["context"]},
            {"role": "assistant", "content": row["response"]},
        ]
    return {"messages": messages}


def _citing(rows: list[dict]) -> dict:
    """A response that has a sentence of each passage, with its marker."""
    sentences = (f"{row['context'].split('.')[0]} [{n}]." for n, row in enumerate(rows, 1))
    return {"context": [row["context"] for row in rows], "response": " ".join(sentences)}


def _size(count: int, unit: str) -> str:
    return f"{count} {unit}{'s' * (count > 1)}"


def _scoring(
    name: str, scorer: trust.Scorer, tables: dict[str, list[dict]], *flags: str
) -> Iterator[Job]:
    """``score`` on each of ``tables``. The ``flags`` go to the command and to the server."""
    score = partial(scorer.score_batch, every_turn="--every-turn" in flags)
    with served("cpu", *flags) as address:
        for warm_up in (score, partial(post, address)):
            warm_up([{"prompt": "The gate is red. What colour is it?", "response": "It is red."}])
        for size, rows in tables.items():
            command = ["gsp-cli", "score", _saved(rows), "--out", "scores.jsonl", *flags]
            yield Job(name, size, command, partial(score, rows), partial(post, address, rows))


def _learning(kind: str, size: str, folder: object) -> list[Job]:
    fit, evaluate = partial(trust.fit_detector, folder, force=True), partial(trust.evaluate, folder)
    fitting = ["gsp-cli", "fit", folder, "--out", f"{folder}.safetensors", "--force"]
    return [
        Job(f"`fit`{kind}", size, fitting, fit),
        Job(f"`evaluate`{kind}", size, ["gsp-cli", "evaluate", folder], evaluate),
    ]


def shipped() -> Iterator[Job]:
    scorer = trust.Scorer.load()
    tables = {_size(count, "row"): _rows(count, _grounded) for count in (1, LARGE)}
    yield from _scoring("`score`", scorer, tables)
    path = _saved(tables[size := f"{LARGE} rows"])
    command = ["gsp-cli", "score", path, "--out", "on-ray.jsonl", "--engine", "ray"]
    yield Job("`score --engine ray`", size, command)
    command = ["gsp-cli", "score", path, "--max-flagged", 1, "--report", "review.html"]
    yield Job("`score --max-flagged --report`", size, command)


def production() -> Iterator[Job]:
    scorer, counts = trust.Scorer.load(), (1, SMALL // TURNS)
    logs = {f"{_size(n, 'log')} of {TURNS} turns": [*map(_log, _in_fours(n))] for n in counts}
    yield from _scoring("`score --every-turn`", scorer, logs, "--every-turn")
    cited = {f"{_size(n, 'row')} of {TURNS}": [*map(_citing, _in_fours(n))] for n in counts}
    yield from _scoring("`score` with citations", scorer, cited)
    for count in (2, SMALL):
        passages = [row["context"] for row in _rows(count, _grounded, step=2)]
        text = " ".join(f"{passage.split('.')[0]}." for passage in passages)
        context = "\n\n".join(passages)

        def python(text=text, context=context) -> None:
            list(scorer.stream((f"{word} " for word in text.split()), context=context))

        command = ["gsp-cli", "score", "--context", context, "--stream"]
        yield Job("`score --stream`", f"{count} sentences", command, python, piped=text)


def refitting() -> Iterator[Job]:
    (rows, path), size = _table(64, _grounded), "64 rows"
    command = ["gsp-cli", "calibrate", path, "--out", "calibrated.safetensors"]
    yield Job("`calibrate`", size, command, partial(trust.calibrate, rows))
    python = partial(trust.extract_features, rows, None, "read again")
    command = ["gsp-cli", "features", path, "--out", "read"]
    yield Job("`features` of the shipped detector", size, command, python)
    yield from _learning(" of the shipped detector", size, "read")


def words() -> Iterator[Job]:
    model, tokenizer = trust.load_model(CHAT_MODEL)
    for count in (SMALL, LARGE):
        (rows, path), size, out = _table(count, _grounded), f"{count} rows", f"words-{count}"
        command = ["gsp-cli", "features", path, "--model", CHAT_MODEL, "--out", out]
        python = partial(trust.extract_word_features, rows, model, f"{out}b", tokenizer=tokenizer)
        yield Job("`features` of words", size, command, python)
        yield from _learning(" of words", size, out)


def detectors() -> Iterator[Job]:
    def relabelled(row: dict) -> dict:
        return row | {"label": 1 - row["label"]}

    model, tokenizer = trust.load_model(CHAT_MODEL)
    extract = partial(trust.extract_features, config=model, tokenizer=tokenizer)
    extract([{"prompt": "Say yes.", "response": "Yes, I do."}], out="warm-up")
    for count in (SMALL, LARGE):
        size, flags = f"{count} rows", ["--model", CHAT_MODEL, "--out", f"features-{count}"]
        for name, change in (("`features`", relabelled), ("`features`, labels corrected", dict)):
            rows, path = _table(count, change)
            python = partial(extract, rows, out=f"again-{count}")
            yield Job(name, size, ["gsp-cli", "features", path, *flags], python)
        on_ray = ["gsp-cli", "features", path, "--model", CHAT_MODEL, "--out", f"ray-{count}"]
        yield Job("`features --engine ray`", size, [*on_ray, "--engine", "ray"])
    wide = write_folder(Path("wide"), WIDE_ROWS, seed=3)
    sizes = {f"features-{LARGE}": f"{LARGE} rows", wide: f"{WIDE_ROWS:,} rows of 32 x 32 heads"}
    for folder, size in sizes.items():
        yield from _learning("", size, folder)
        yield Job("`heads`", size, ["gsp-cli", "heads", folder], partial(trust.rank_heads, folder))
    scorer = trust.Scorer(file := f"features-{LARGE}.safetensors", model, tokenizer)
    tables = {_size(count, "row"): _rows(count) for count in (1, LARGE)}
    yield from _scoring("`score`, own detector", scorer, tables, "--detector", file)


def texts() -> Iterator[Job]:
    for count in (1, SMALL):
        _, path = _table(count, lambda row: {"prompt": row["prompt"]}, step=2)
        command = ["gsp-cli", "answer", path, "--model", CHAT_MODEL, "--max-new-tokens", 40]
        python = partial(trust.generate_answers, path, CHAT_MODEL, "b.jsonl", max_new_tokens=40)
        yield Job("`answer`", _size(count, "question"), [*command, "--out", "a.jsonl"], python)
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


def tasks() -> Iterator[Job]:
    tracer, path = skel.Tracer(), _saved(task_rows(indirect_objects, SMALL))
    command = ["graph-skel", "run", "--pairs", path, "--output_dir", "task"]
    yield Job("`run --pairs`", f"{SMALL} pairs", command, partial(tracer.find_circuit, path))


PARTS = {
    part.__name__: part
    for part in (shipped, production, refitting, words, detectors, texts, circuits, tasks)
}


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
            seconds = run(BIN / job.command[0], *job.command[1:], piped=job.piped).seconds
            cells = job.name, job.size, duration(seconds), _timed(job.python), _timed(job.server)
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
