"""The shipped detector beside ModernBERT-large, on which LettuceDetect builds its better model."""

import random
from collections.abc import Iterator
from functools import partial

import torch

from spectral_trust import Scorer
from tools.benchmark.measuring import DATA, Row, Setup, race
from tools.shipped_detector.corpora import ragtruth

# The large model has the base model's tokenizer. Its time does not depend on its weights.
TOKENIZER = "answerdotai/ModernBERT-base"
LARGE = {"hidden_size": 1024, "intermediate_size": 2624, "num_hidden_layers": 28}


def word_checks(setup: Setup) -> Iterator[Row]:
    """One typical source of each task with its six answers, and then one answer of each.

    The rival runs in float32, as LettuceDetect loads it, and in the detector's own precision.
    """
    if setup.random_weights or not DATA.exists():
        return
    from transformers import AutoModelForTokenClassification, AutoTokenizer, ModernBertConfig

    table = ragtruth(DATA, "test")
    shared = [row for task in ("qa", "summary", "data2txt") for row in _typical(table, task)]
    tokenizer, ours = AutoTokenizer.from_pretrained(TOKENIZER), Scorer.load(device=setup.device)
    config = ModernBertConfig(**LARGE, num_attention_heads=16)
    build = partial(AutoModelForTokenClassification.from_config, config)
    rivals = {d: build(dtype=d).to(setup.device).eval() for d in (torch.float32, ours.model.dtype)}

    def theirs(model, rows):
        # One row at a time needs no padding, which is its fastest setting on a CPU.
        for row in rows:
            prompt = f"{row['context']}\n\n{row['question']}"
            with torch.inference_mode():
                model(**tokenizer(prompt, row["response"], return_tensors="pt").to(setup.device))

    runs = [ours.score_batch, *(partial(theirs, rival) for rival in rivals.values())]
    for run in runs:
        run([{"context": "Graz has 31 parks. " * 8, "question": "", "response": "It has 31."}])
    for case, rows, goal in (("6 answers a context", shared, 2), ("none shared", shared[::6], 1)):
        random.Random(0).shuffle(rows := list(rows))
        own, *others = race(*(partial(run, rows) for run in runs), rounds=1)
        for dtype, seconds in zip(rivals, others, strict=True):
            rival = f"ModernBERT-large, {dtype}".replace("torch.", "")
            yield Row("check", f"{len(rows)} rows, {case}", own, rival, seconds, goal)


def _typical(table: list[dict], task: str) -> list[dict]:
    """The six answers to the source whose lengths are nearest the task's means."""
    sources: dict[int, list[dict]] = {}
    for row in table:
        if row["task"] == task:
            sources.setdefault(row["group"], []).append(row)
    sources = {group: rows for group, rows in sources.items() if len(rows) == 6}
    lengths = torch.tensor(
        [
            [len(rows[0]["context"]), sum(len(r["response"]) for r in rows)]
            for rows in sources.values()
        ]
    ).float()
    return list(sources.values())[int((lengths / lengths.mean(0) - 1).norm(dim=1).argmin())]
