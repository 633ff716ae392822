"""Detectors and features of words that earlier releases wrote."""

import json
from pathlib import Path

import pytest

from spectral_trust import WordDetector
from spectral_trust.checking.word_folder import load_labelled

STORED = Path(__file__).with_name("stored") / "version-1"


def test_version_1_opens_and_scores_as_it_did():
    detector = WordDetector.load(STORED / "words.safetensors")
    model, rows = load_labelled(STORED / "words")
    assert model == detector.model
    assert [row.spans for row in rows] == [[], [[20, 22]]]
    found = {row.name: detector.judge(row.read())[0] for row in rows}
    expected = json.loads((STORED / "probabilities.json").read_text())
    assert found == pytest.approx(expected, abs=1e-3)
