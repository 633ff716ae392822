"""``features`` and ``score`` on rows that begin alike, and scoring during generation."""

import json
import random
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import spectral_trust as trust
from spectral_trust.exchange import Exchange
from spectral_trust.features.extraction import Extractor
from spectral_trust.models import encode_prompt
from spectral_trust.models.identity import identify
from spectral_trust.probes.components import Probe
from spectral_trust.probes.head import ProbeHead
from tools.benchmark.attention import TEXT
from tools.benchmark.measuring import Row, Setup, race, require_agreement
from tools.benchmark.released import RELEASE, ROOT, run_code

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ANSWERS = ROOT.parent / "shared" / "data" / "answers"
# The time runs from the first report of progress, when the model is loaded and warmed up.
TIMED = """
import sys, time, spectral_trust as trust
job, model, device, table, column, out, short = sys.argv[1:8]
config, times = trust.GSPConfig(model_name=model, device=device), []
options = dict(columns=trust.Columns(prompt=column))
options["progress"] = lambda *_: times.append(time.perf_counter())
trust.extract_features(short, config, out + " warm")
if job == "features":
    trust.extract_features(table, config, out, **options)
else:
    if job == "fit and score":
        trust.fit_detector(out + " warm").save(sys.argv[8])
    trust.score_answers(table, sys.argv[8], out, config, **options)
print(time.perf_counter() - times[0])
"""


def _table(path: Path, rows: list[dict]) -> Path:
    """``rows`` as a file, shuffled so that those with one beginning lie apart."""
    shuffled = random.Random(0).sample(rows, len(rows))
    path.write_text("".join(json.dumps(row) + "\n" for row in shuffled))
    return path


def _short_rows(count: int) -> list[dict]:
    return [
        {"prompt": f"Say {n}.", "response": "Not now." if n % 2 else f"{n}.", "label": n % 2}
        for n in range(count)
    ]


def _typical(name: str, beginning, count: int) -> list[dict]:
    """The rows of the ``count`` beginnings whose share of the file's text is nearest the mean."""
    groups = defaultdict(list)
    for row in map(json.loads, (ANSWERS / name).read_text().splitlines()):
        if (key := beginning(row)) is not None:
            groups[key].append(row)
    sizes = np.array(
        [[len(k), len(v), np.mean([len(r["response"]) for r in v])] for k, v in groups.items()]
    )
    nearest = np.abs(np.log(sizes / sizes.mean(0))).sum(1).argsort()[:count]
    return [row for index in nearest for row in list(groups.values())[index]]


def _features(setup: Setup, case: str, rows: list[dict], column: str, goal: float) -> Row:
    folder = setup.scratch / case
    folder.mkdir()
    table, short = _table(folder / "rows.jsonl", rows), _table(folder / "a.jsonl", _short_rows(2))
    job = "features", MODEL, setup.device, table, column
    theirs = run_code(TIMED, *job, folder / "theirs", short, released=True)
    ours = run_code(TIMED, *job, folder / "ours", short, released=False)
    old, new = (trust.load_features(folder / name).families for name in ("theirs", "ours"))
    same = old.keys() - {"relevance", "copying"}  # those two have a new definition
    error = max(np.abs(old[name] - new[name]).max() / np.abs(old[name]).max() for name in same)
    require_agreement(case, error, 1e-3)
    return Row("features", f"{case}, {len(rows)} rows", ours, RELEASE, theirs, goal)


def shared_passages(setup: Setup) -> Iterator[Row]:
    if ANSWERS.is_dir() and not setup.random_weights:
        rows = _typical("xquad_smollm2.jsonl", lambda row: row["prompt"].rsplit("\n\n", 1)[0], 16)
        yield _features(setup, "XQuAD", rows, "prompt", 2)


def shared_articles(setup: Setup) -> Iterator[Row]:
    def article(row: dict) -> str | None:
        return row["context"] if row["task"].lower().startswith("summ") else None

    if ANSWERS.is_dir() and not setup.random_weights:
        rows = _typical("ragtruth.jsonl", article, 4)
        yield _features(setup, "RAGTruth summaries", rows, "context", 2.5)


def shared_scores(setup: Setup) -> Iterator[Row]:
    if setup.random_weights:
        return
    rows = [row | {"prompt": f"{TEXT[:1500]}\n\n{row['prompt']}"} for row in _short_rows(16)]
    table = _table(setup.scratch / "scored.jsonl", rows)
    short = _table(setup.scratch / "fitted.jsonl", _short_rows(40))
    outs = [setup.scratch / f"scores {name}.jsonl" for name in ("theirs", "ours")]
    job, files = (MODEL, setup.device, table, "prompt"), (short, setup.scratch / "detector")
    theirs = run_code(TIMED, "fit and score", *job, outs[0], *files, released=True)
    ours = run_code(TIMED, "score", *job, outs[1], *files, released=False)
    old, new = (
        np.array([json.loads(line)["probability"] for line in out.read_text().splitlines()])
        for out in outs
    )
    require_agreement("score", np.abs(old - new).max(), 1e-4)
    yield Row("score", "16 rows on one 1,500-character passage", ours, RELEASE, theirs, 2)


def _every_attention_family(model, tokenizer) -> trust.Scorer:
    """A scorer with made-up weights that needs all that the default detector can need."""
    families = {f.name: f for f in trust.DEFAULT_FAMILIES if f.kind == "attention"}
    [found] = Extractor(model, tokenizer, families)([Exchange(prompt=TEXT[:99], response="a b c")])
    weights = np.random.default_rng(0).normal
    probes = {
        name: Probe(
            values, np.abs(values) + 0.1, weights(size=len(values)) / len(values) ** 0.5 / 4
        )
        for name, values in found.features.items()
    }
    detector = trust.Detector(identify(model, tokenizer), ProbeHead(probes, 0.0, families))
    return trust.Scorer(detector, model, tokenizer)


def during_generation(setup: Setup) -> Iterator[Row]:
    if setup.random_weights:
        return
    model, tokenizer = trust.load_model(trust.ModelSettings(MODEL, setup.device))
    scorer = _every_attention_family(model, tokenizer)
    for size in (1, 4):
        prompts = [
            f"{TEXT[900 * n : 900 * n + 700 + 40 * n]}\n\nWhat is granted?" for n in range(size)
        ]
        ids = [encode_prompt(tokenizer, prompt) for prompt in prompts]
        batch = tokenizer.pad({"input_ids": ids}, padding_side="left", return_tensors="pt")
        options = {**batch.to(model.device), "max_new_tokens": 32, "min_new_tokens": 32}

        def plain(options=options):
            return model.generate(**options, do_sample=False)

        def scored(prompts=prompts, plain=plain):
            with scorer.generating(prompts) as live:
                output = plain()
            return output[:, -32:].tolist(), live.verdicts(output)

        generated, verdicts = scored()
        rows = [
            {"prompt": prompt, "response": tokenizer.decode(ids), "response_ids": ids}
            for prompt, ids in zip(prompts, generated, strict=True)
        ]
        pairs = zip(verdicts, scorer.score_batch(rows), strict=True)
        error = max(abs(ours.probability - later.probability) for ours, later in pairs)
        require_agreement("scoring during generation", error, 1e-3)
        ours, theirs = race(scored, plain)
        case, note = f"batch of {size}, 32 new tokens", f"within {error:.0e} of scoring afterwards"
        yield Row("generate and score", case, ours, "generate alone", theirs, 1 / 1.15, note)
