"""The public labelled sets, and the one split of them into training, calibration and test."""

import gzip
import hashlib
import json
from pathlib import Path

Row = dict

# For each set that is fitted on: how many rows are read, and of their sentences how many wrong
# and how many right ones are kept.
TRAINING = {
    "ragtruth": (1200, 1000, 2300),
    "ragtruth_train_qa": (1100, 700, 900),
    "summedits": (1300, 400, 400),
    "factcg_by_construction": (800, 300, 300),
    "fool_me_twice": (600, 220, 220),
    "xsum_spans": (1500, 120, 120),
    "qasem": (297, 100, 100),
    "quintd": (300, 130, 170),
}
UNSEEN = ("summeval", "bump", "wice", "wice_spans")
TEST_ROWS = 300


def lot(*names: object) -> float:
    """A number from 0 to 1 that depends on ``names`` alone, for draws that never change."""
    return int(hashlib.sha256(repr(names).encode()).hexdigest()[:12], 16) / 16**12


def read_set(data: Path, name: str) -> list[Row]:
    """The rows of a set, in a fixed random order."""
    if (path := data / "answers" / f"{name}.jsonl").exists():
        lines = path.read_bytes()
    else:
        lines = gzip.decompress((data / "support" / f"{name}.jsonl.gz").read_bytes())
    return sorted(map(json.loads, lines.splitlines()), key=lambda row: lot(name, row["id"]))


def ragtruth(data: Path, part: str) -> list[Row]:
    """A third of each task's sources are the test, and a tenth are for calibration."""
    rows, parts = read_set(data, "ragtruth"), {}
    for task in {row["task"] for row in rows}:
        groups = sorted({row["group"] for row in rows if row["task"] == task}, key=lot)
        for place, group in enumerate(groups):
            share = place / len(groups)
            parts[group] = (
                "test" if share < 1 / 3 else "calibration" if share < 0.43 else "training"
            )
    return [row for row in rows if parts[row["group"]] == part]


def training_rows(data: Path, name: str) -> list[Row]:
    rows = ragtruth(data, "training") if name == "ragtruth" else read_set(data, name)
    if name == "quintd":  # in its other domains, the crowd's labels are too noisy
        rows = [row for row in rows if row["domain"] in ("wikidata", "gsmarena")]
    return rows[: TRAINING[name][0]]


def unseen_rows(data: Path, name: str) -> list[Row]:
    """As many supported as unsupported rows, where the set has both."""
    rows = read_set(data, name)
    by_label = [kind for label in (0, 1) if (kind := [r for r in rows if r["label"] == label])]
    each = min(TEST_ROWS // len(by_label), *map(len, by_label))
    return [row for kind in by_label for row in kind[:each]]
