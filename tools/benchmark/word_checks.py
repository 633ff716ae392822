"""The shipped detector beside ModernBERT-base, which is LettuceDetect's architecture."""

import json
import random
from collections.abc import Iterator
from functools import partial

import torch

from spectral_trust import Checker
from tools.benchmark.measuring import Row, Setup, race
from tools.benchmark.released import ROOT

RIVAL = "answerdotai/ModernBERT-base"
ANSWERS = ROOT.parent / "shared" / "data" / "answers" / "ragtruth.jsonl"
DTYPES = ("float32", "bfloat16")


def word_checks(setup: Setup) -> Iterator[Row]:
    """One typical source of each task with its six answers, and then one answer of each."""
    if setup.random_weights or not ANSWERS.exists():
        return
    from transformers import AutoModelForTokenClassification, AutoTokenizer

    table = [json.loads(line) for line in ANSWERS.read_bytes().splitlines()]
    shared = [row for task in ("qa", "summary", "data2txt") for row in _typical(table, task)]
    tokenizer = AutoTokenizer.from_pretrained(RIVAL)

    def theirs(model, rows):
        # One row at a time needs no padding, which is its fastest setting on a CPU.
        for row in rows:
            prompt = f"{row['context']}\n\n{row['question']}"
            with torch.inference_mode():
                model(**tokenizer(prompt, row["response"], return_tensors="pt").to(setup.device))

    load = partial(AutoModelForTokenClassification.from_pretrained, RIVAL, device_map=setup.device)
    short = [{"context": "Graz has 31 parks. " * 8, "question": "", "response": "It has 31."}]
    ours, our_dtype = _fastest(
        {d: Checker.load(device=setup.device, dtype=d).check_batch for d in DTYPES}, short
    )
    rival, dtype = _fastest({d: partial(theirs, load(dtype=d)) for d in DTYPES}, short)
    for case, rows, goal in (("6 answers a context", shared, 2), ("none shared", shared[::6], 1)):
        random.Random(0).shuffle(rows := list(rows))
        times = race(partial(ours, rows), partial(rival, rows), rounds=1 if goal == 2 else 3)
        about = f"{len(rows)} rows, {case}"
        yield Row(
            "check", about, times[0], "ModernBERT-base", times[1], goal, f"{our_dtype}, {dtype}"
        )


def _typical(table: list[dict], task: str) -> list[dict]:
    """The answers to the source whose context and answers are nearest the task's mean lengths."""
    sources: dict[int, list[dict]] = {}
    for row in table:
        if row["task"] == task:
            sources.setdefault(row["group"], []).append(row)
    lengths = torch.tensor(
        [
            [len(rows[0]["context"]), sum(len(r["response"]) for r in rows)]
            for rows in sources.values()
        ]
    ).float()
    return list(sources.values())[int((lengths / lengths.mean(0) - 1).norm(dim=1).argmin())]


def _fastest(runs: dict, rows: list[dict]) -> tuple:
    times = race(*(partial(run, rows) for run in runs.values()), rounds=2)
    dtype = list(runs)[times.index(min(times))]
    return runs[dtype], dtype
