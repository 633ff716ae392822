"""Refit the shipped detector, or measure it, from local copies of the labelled files.

python -m tools.shipped_detector DATA WORK [STEP ...]

DATA holds answers/ragtruth.jsonl, answers/begin_wow.tsv, answers/halueval_qa.jsonl and
questions/xquad.jsonl. WORK keeps the features (7 GB) and the held-out scores between runs.
"""

import argparse
from dataclasses import replace
from pathlib import Path

from spectral_trust.detectors.detector import SHIPPED, WordDetector
from spectral_trust.detectors.scorer import Checker
from spectral_trust.models import load_model
from spectral_trust.models.identity import identify
from spectral_trust.models.settings import ModelSettings
from tools.shipped_detector import brief, corpora, material, quality
from tools.shipped_detector.folds import fit_rows, judge_rows, split_by_group

READER = "HuggingFaceTB/SmolLM2-135M-Instruct"
REVISION = "12fd25f77366fa6b3b4b768ec3050bf629380bac"
STEPS = ["fit", "hybrid", "attention", "tasks", "halueval", "evidence", "passage"]
HALUEVAL_ROWS, EVIDENCE_EVERY, PASSAGE_SOURCES = 300, 3, 30


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("steps", nargs="*", help=f"of {', '.join(STEPS)} (default: fit)")
    given = parser.parse_args()
    if unknown := set(given.steps).difference(STEPS):
        parser.error(f"no step {min(unknown)}")
    data, work = given.data, given.work
    reader = load_model(ModelSettings(READER, options={"revision": REVISION}))
    model = identify(*reader)
    table = [
        *corpora.ragtruth(data / "answers/ragtruth.jsonl"),
        *brief.brief(data / "answers/ragtruth.jsonl"),
        *corpora.xquad(data / "questions/xquad.jsonl"),
        *corpora.begin(data / "answers/begin_wow.tsv"),
    ]
    rows, by_id = material.labelled(table, reader, model, work), {row["id"]: row for row in table}
    for step in given.steps or ["fit"]:
        if step == "fit":
            detector = replace(fit_rows(model, rows), revision=REVISION)
            SHIPPED.unlink(missing_ok=True)
            print("wrote", detector.save(SHIPPED), "for", READER, flush=True)
        elif step in ("hybrid", "attention"):
            quality.cross_validate(model, rows, by_id, step, work)
        elif step == "tasks":
            quality.leave_tasks_out(model, rows)
        elif step == "halueval":
            unseen = corpora.halueval(data / "answers/halueval_qa.jsonl")[:HALUEVAL_ROWS]
            read = material.labelled(unseen, reader, model, work)
            quality.show(step, judge_rows(WordDetector.load(), read))
        elif step == "evidence":  # nothing that is fitted bears on it
            gold = [row for row in table if row["task"] == "gold"][::EVIDENCE_EVERY]
            quality.evidence(Checker(WordDetector.load(), *reader), gold)
        else:  # needs the step hybrid, whose first detector never saw these sources
            _, held = split_by_group([row for row in rows if row.share == 1], seed=0)[0]
            groups = sorted({row.group for row in held})[::2][:PASSAGE_SOURCES]
            checker = Checker(WordDetector.load(work / "hybrid-0.safetensors"), *reader)
            quality.added_passage(checker, [by_id[row.name] for row in held if row.group in groups])


main()
