"""Detectors and feature folders that earlier releases wrote, as the current formats have them.

Version 3 of each names its kind of head. Versions 1 and 2 were for probes, and the head of words
had a detector file and a folder index of its own.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from spectral_trust.exchange import Exchange
from spectral_trust.fingerprints import digest

WORD_DETECTOR_KEY = "spectral_trust_word_detector"
WORD_INDEX = "_words.json"
_FAMILIES_OF_VERSION_1 = (
    *("relevance", "copying", "anchored", "spectral", "head_averaged", "lap_eigvals", "sink"),
    *("lookback", "attention_score", "topological", "hybrid_spectral", "hidden_probe"),
    *("log_probability", "length"),
)


def upgrade_detector(about: dict[str, Any]) -> dict[str, Any]:
    """The metadata of a detector of any version. Its arrays have never changed."""
    if about["format_version"] == 1:  # families by name alone, and no threshold: it flags from 0.5
        probes = [{"name": name, "version": 1} for name in about["probes"]]
        about = about | {"probes": probes, "calibration": {}, "held_out": None}
    if about["format_version"] <= 2:
        about = about | {"kind": "probes", "revision": None, "head": {"probes": about["probes"]}}
    return about


def upgrade_word_detector(about: dict[str, Any]) -> dict[str, Any]:
    """The metadata that stood under ``WORD_DETECTOR_KEY``."""
    head = {name: about[name] for name in ("inputs", "networks", "word_threshold")}
    return about | {"kind": "words", "head": head, "held_out": None}


def upgrade_manifest(stored: dict[str, Any]) -> dict[str, Any]:
    """A folder's manifest. It keeps its ``format_version``, since its parts stay as they are."""
    if stored["format_version"] == 1:  # no fingerprints, and always the same families
        stored = stored | {
            "families": [{"name": name, "version": 1} for name in _FAMILIES_OF_VERSION_1],
            "parts": {f"part-{index:05}.parquet": "" for index in range(int(stored["parts"]))},
            "settings": "",
        }
    return {"kind": "probes", "detector": None} | stored


def word_manifest(folder: Path) -> dict[str, Any]:
    """The manifest that a folder with a ``WORD_INDEX`` would have. It lists rows, and no parts."""
    index = json.loads((folder / WORD_INDEX).read_bytes())
    rows = [
        {
            "row": number,
            **{name: row[name] for name in ("id", "group", "label", "sentences")},
            "prompt_digest": row["context"],
            "label_spans": row["spans"],
            "task_name": row["task"],
            "states": _word_states(folder, row["key"]),
        }
        for number, row in enumerate(index["rows"] or (), 1)
    ]
    return {
        "format_version": 2,
        "kind": "words",
        "model": index["model"],
        "families": [],
        "settings": digest([None]),
        "detector": None,
        "parts": None if index["rows"] is None else {},
        "listed_rows": rows,
    }


def adopt_word_states(
    folder: Path, model: Mapping[str, str], wanted: Mapping[Path, Exchange]
) -> None:
    """Move each ``wanted`` exchange's file to its new path, if it has one, and remove the rest."""
    for path, row in wanted.items():
        key = digest([model, sorted(row.passages), row.question, row.response])
        if (old := _word_states(folder, key)).is_file():
            path.parent.mkdir(exist_ok=True)
            old.replace(path)
    for old in (folder / "rows").glob(f"{'[0-9a-f]' * 16}.safetensors"):
        old.unlink()
    (folder / WORD_INDEX).unlink()
    with suppress(OSError):  # it stays if the user keeps anything there
        (folder / "rows").rmdir()


def _word_states(folder: Path, key: str) -> Path:
    return folder / "rows" / f"{int(key, 16):016x}.safetensors"
