"""The model card's figures, each from a detector that never saw the rows that it is judged on."""

import json
import random
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np

from spectral_trust.detectors.scorer import Checker
from spectral_trust.models.identity import ModelIdentity
from spectral_trust.text.sentences import sentence_ranges
from tools.shipped_detector.folds import (
    Judged,
    NamedResponse,
    fit_rows,
    judge_rows,
    split_by_group,
    word_figures,
)
from tools.shipped_detector.material import TASKS
from tools.shipped_detector.planting import KINDS, NUMBER

Rows = Sequence[NamedResponse]


def show(name: str, judged: Sequence[Judged]) -> None:
    figures = {key: np.round(value, 3).tolist() for key, value in word_figures(judged).items()}
    print(name, len(judged), json.dumps(figures), flush=True)


def cross_validate(model: ModelIdentity, rows: Rows, table: dict, family: str, work: Path) -> None:
    """Five folds of RAGTruth's sources. The other corpora's groups are dealt out to them."""
    natural = [row for row in rows if row.task in TASKS]
    others = sorted({row.group for row in rows} - {row.group for row in natural})
    splits, judged = split_by_group(natural, seed=0), []
    for fold, (_, held) in enumerate(splits):
        unseen = {row.group for row in held}.union(others[fold :: len(splits)])
        detector = fit_rows(model, [row for row in rows if row.group not in unseen], family)
        detector.save(work / f"{family}-{fold}.safetensors")
        judged += judge_rows(detector, (row for row in rows if row.group in unseen))
    with (work / f"{family}-scores.jsonl").open("w") as file:
        for one in judged:
            said = {"probability": one.verdict.probability, "flagged": one.verdict.flagged}
            marks = {"unsupported": list(map(asdict, one.verdict.unsupported))}
            print(json.dumps({"id": one.row.name} | said | marks), file=file)
    for tasks in (
        TASKS,
        *[(task,) for task in TASKS],
        ("brief",),
        ("dialogue",),
        ("gold", "wrong"),
    ):
        show(f"{family}, {' '.join(tasks)}", [one for one in judged if one.row.task in tasks])
    for kind in (*KINDS, "brief planted"):
        _show_planted(f"{family}, {kind}", [one for one in judged if one.row.task == kind])
    new = [x for x in judged if x.row.task == "number" and _is_new_number(table[x.row.name])]
    _show_planted(f"{family}, number that the context lacks", new)
    refusals = [
        (one.verdict.flagged, one.verdict.probability)
        for one in judged
        if one.row.task == "refusal"
    ]
    print(f"{family}, refusals", len(refusals), "flagged, probability", np.mean(refusals, 0))


def _is_new_number(row: dict) -> bool:
    [span] = row["spans"]
    return row["response"][span["start"] : span["end"]] not in NUMBER.findall(row["context"])


def _show_planted(name: str, judged: Sequence[Judged]) -> None:
    marked = [
        any(
            m.start < end and start < m.end
            for m in x.verdict.unsupported
            for start, end in x.row.spans
        )
        for x in judged
    ]
    print(name, len(judged), f"marked {np.mean(marked):.3f}", flush=True)


def leave_tasks_out(model: ModelIdentity, rows: Rows) -> None:
    """Judge each task with a detector that saw none of its sources."""
    for task in TASKS:
        unseen = {row.group for row in rows if row.task == task}
        detector = fit_rows(model, [row for row in rows if row.group not in unseen])
        show(f"without {task}", judge_rows(detector, (row for row in rows if row.task == task)))


def evidence(checker: Checker, gold: Sequence[dict]) -> None:
    """How often a gold answer's evidence holds it, beside a sentence of the passage at random."""
    right, chance = [], []
    for row, checked in zip(gold, checker.check_batch(gold), strict=True):
        answer, context = row["response"].strip(), row["context"]
        right.append(any(answer in sentence.evidence.text for sentence in checked.sentences))
        chance.append(np.mean([answer in context[a:b] for a, b in sentence_ranges(context)]))
    print("evidence", len(gold), f"right {np.mean(right):.3f}, by chance {np.mean(chance):.3f}")


def added_passage(checker: Checker, rows: Sequence[dict]) -> None:
    """How many verdicts flip when a passage of another source is added to the context."""
    rng, questions = random.Random(0), [row for row in rows if row["task"] == "qa"]
    plain, added = [], []
    for group in sorted({row["group"] for row in rows}):
        other = rng.choice([row for row in questions if row["group"] != group])
        irrelevant = _passages(other)[0]
        for row in (row for row in rows if row["group"] == group):
            plain.append(row | {"context": _passages(row)})
            added.append(row | {"context": [*_passages(row), irrelevant]})
    pairs = zip(checker.check_batch(plain), checker.check_batch(added), strict=True)
    flips = [one.flagged != other.flagged for one, other in pairs]
    print("added passage", len(flips), f"flipped {np.mean(flips):.3f}", flush=True)


def _passages(row: dict) -> list[str]:
    if row["task"] != "qa":
        return [row["context"]]
    return [text.partition(":")[2] for text in row["context"].split("\n\n") if text.strip()]
