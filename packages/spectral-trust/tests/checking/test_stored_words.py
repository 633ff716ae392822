"""Detectors and features of words that earlier releases wrote."""

import json
from pathlib import Path

import pytest

from spectral_trust import WordDetector
from spectral_trust.features.store import open_features

STORED = Path(__file__).with_name("stored") / "version-1"


def test_version_1_opens_and_scores_as_it_did(tmp_path):
    detector, rows = (
        WordDetector.load(STORED / "words.safetensors"),
        open_features(STORED / "words"),
    )
    assert rows.model == detector.model
    assert rows.spans == [[], [[20, 22]]]
    expected = json.loads((STORED / "probabilities.json").read_text())
    for opened in (detector, WordDetector.load(detector.save(tmp_path / "again"))):
        found = dict(zip(rows.ids, opened.predict(STORED / "words"), strict=True))
        assert found == pytest.approx(expected, abs=1e-3)
