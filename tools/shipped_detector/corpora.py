"""The labelled files as rows of context, question, response, label and, where known, spans."""

import csv
import json
import random
from itertools import groupby
from pathlib import Path

from spectral_trust.text.sentences import sentence_ranges
from tools.shipped_detector.planting import NAME, NUMBER, changed_number, planted, refusal

BEGIN_SOURCES = 400


def read_lines(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def whole(row: dict, task: str, response: str, label: int) -> dict:
    """Another answer to a row's question: all of it is unsupported, or none."""
    spans = [{"start": 0, "end": len(response)}] if label else []
    new = {"id": f"{row['id']}-{task}", "task": task, "response": response, "spans": spans}
    return row | new | {"label": label}


def ragtruth(path: Path) -> list[dict]:
    """Each source's answers, those with planted errors, a refusal, and an unrelated sentence."""
    rows = read_lines(path)
    sources = [list(answers) for _, answers in groupby(rows, lambda row: row["group"])]
    names = sorted({name for answers in sources for name in NAME.findall(answers[0]["context"])})
    made = []
    for answers in sources:
        first, rng = answers[0], random.Random(answers[0]["group"])
        made += [*answers, *planted(answers, names, rng)]
        made.append(whole(first, "refusal", refusal(first["question"], rng), 0))
        other = rng.choice(rows)["response"]
        start, end = rng.choice(sentence_ranges(other))
        is_claim = not any(w in other[start:end].lower() for w in ("passage", "summary", "data"))
        if is_claim and end - start > 60 and other not in (row["response"] for row in answers):
            made.append(whole(first, "unrelated", other[start:end], 1))
    return made


def xquad(path: Path) -> list[dict]:
    """Short answers: each gold one, and one that the passage does not hold or a refusal."""
    rows, rng, made = read_lines(path), random.Random(0), []
    for row in rows:
        context, _, question = row["prompt"].rpartition("\n\nAnswer in a few words: ")
        base = {"id": row["id"], "group": row["group"], "context": context, "question": question}
        gold = row["answers"][0]
        made.append(whole(base, "gold", gold, 0))
        others = [r["answers"][0] for r in rows if r["group"] == row["group"]]
        absent = [other for other in others if other.lower() not in context.lower()]
        changed = NUMBER.sub(lambda match: changed_number(match[0], rng), gold, count=1)
        if changed not in context:
            made.append(whole(base, "wrong", changed, 1))
        elif rng.random() < 0.2 or not absent:
            made.append(whole(base, "refusal", refusal(question, rng), 0))
        else:
            made.append(whole(base, "wrong", rng.choice(absent), 1))
    return made


def begin(path: Path) -> list[dict]:
    """Dialogue turns about one sentence of knowledge. They have labels, and no spans."""
    with path.open(newline="", encoding="utf-8") as file:
        table = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    labels = {"Fully attributable": 0, "Not fully attributable": 1}
    known = random.Random(0).sample(sorted({row["knowledge"] for row in table}), BEGIN_SOURCES)
    rows = [
        {
            "id": f"begin-{line}",
            "group": f"begin-{known.index(row['knowledge'])}",
            "task": "dialogue",
            "context": row["knowledge"],
            "question": "",
            "response": row["response"],
            "label": labels[row["begin_label"]],
        }
        for line, row in enumerate(table, 2)
        if row["knowledge"] in known and row["begin_label"] in labels and row["response"].strip()
    ]
    return sorted(rows, key=lambda row: row["group"])


def halueval(path: Path) -> list[dict]:
    """Never fitted on: it shows how the detector does on another benchmark."""
    return [
        {"id": f"halueval-{line}", "task": "halueval", "context": context, "question": question}
        | {key: row[key] for key in ("group", "response", "label")}
        for line, row in enumerate(read_lines(path), 1)
        for context, _, question in [row["prompt"].rpartition("\n\n")]
    ]
