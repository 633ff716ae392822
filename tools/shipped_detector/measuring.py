"""The test sets, and a detector's figures on them. Nothing here feeds back into the fit."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from sklearn.metrics import f1_score, roc_auc_score

from spectral_trust import Detector, Scorer
from spectral_trust.files import write_file
from tools.shipped_detector.corpora import UNSEEN, Row, ragtruth, read_set, unseen_rows
from tools.shipped_detector.examples import CELLS
from tools.shipped_detector.written import read_cases, rows_of

_CHUNK = 32


def held_out_sets(data: Path) -> dict[str, list[Row]]:
    """Each set by name. The minimal pairs count with their English rows."""
    written = [row for case in read_cases("test") for row in rows_of(case)]
    sets = {
        name: [row for row in written if row["group"].startswith(name)]
        for name in ("agents", "documents", "evidence")
    }
    pairs = read_set(data, "minimal_pairs")
    sets["minimal_pairs"] = [row for row in pairs if row["lang"] == "en"]
    sets |= {name: unseen_rows(data, name) for name in UNSEEN}
    return sets | {"ragtruth": ragtruth(data, "test")}


def cells(row: Row) -> Row:
    return {name: row[name] for name in CELLS if row.get(name)}


def write_lines(path: Path, rows: Sequence[Row]) -> None:
    write_file(path, "".join(json.dumps(row) + "\n" for row in rows))


def read_lines(path: Path) -> list[Row]:
    return list(map(json.loads, path.read_bytes().splitlines())) if path.exists() else []


def scores_path(work: Path, detector: Detector, name: str) -> Path:
    return work / "scores" / detector.fingerprint[:12] / f"{name}.jsonl"


def scored(scorer: Scorer, rows: Sequence[Row], path: Path) -> list[Row]:
    """What ``gsp-cli score`` would add to ``rows``. ``path`` keeps what is done."""
    done = read_lines(path)
    for start in range(len(done), len(rows), _CHUNK):
        verdicts = scorer.score_batch(list(map(cells, rows[start : start + _CHUNK])))
        done += [{"error": str(v)} if isinstance(v, Exception) else v.to_dict() for v in verdicts]
        write_lines(path, done)
    return done


def figures(rows: Sequence[Row], scores: Sequence[Row]) -> dict[str, float]:
    """A row that was refused counts as 0.5, with nothing flagged."""
    labels = np.array([row["label"] for row in rows])
    flagged = np.array([bool(score.get("flagged")) for score in scores])
    found = {"rows": len(rows), "refused": sum(bool(score.get("error")) for score in scores)}
    found["caught"] = flagged[labels == 1].mean()
    if not labels.all():
        found["false_alarms"] = flagged[labels == 0].mean()
        found["balanced"] = (found["caught"] + 1 - found["false_alarms"]) / 2
        found["auroc"] = roc_auc_score(
            labels, [score.get("probability") or 0.5 for score in scores]
        )
        found["f1"] = f1_score(labels, flagged)
    if any(row.get("spans") for row in rows):
        true, marked = _characters(rows, "spans"), _characters(scores, "unsupported")
        found["span_f1"] = 2 * len(true & marked) / (len(true) + len(marked))
    wrong = [(row, score) for row, score in zip(rows, scores, strict=True) if row["label"]]
    if quoted := [pair for pair in wrong if pair[0].get("quote")]:
        found["evidence"] = np.mean([row["quote"] in _evidence(row, s) for row, s in quoted])
    if unquoted := [pair for pair in wrong if pair[0].get("quote") == ""]:
        found["no_evidence"] = np.mean([not _evidence(*pair) for pair in unquoted])
    return {name: round(float(value), 3) for name, value in found.items()}


def _characters(rows: Sequence[Row], column: str) -> set[tuple[int, int]]:
    return {
        (place, at)
        for place, row in enumerate(rows)
        for span in row.get(column) or []
        for at in range(span["start"], span["end"])
    }


def _evidence(row: Row, score: Row) -> str:
    """The evidence given for the sentence that holds the row's first wrong word."""
    at = row["spans"][0]["start"]
    own = [one for one in score.get("sentences") or [] if one["start"] <= at < one["end"]]
    return own[0]["evidence"]["text"] if own and own[0]["evidence"] else ""
