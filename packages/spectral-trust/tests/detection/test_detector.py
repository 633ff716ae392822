"""A detector from the command line to a verdict, and the files of the first release."""

import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit

from spectral_trust.detectors.detector import Detector
from spectral_trust.detectors.fitting import fit_detector
from spectral_trust.errors import InputError
from spectral_trust.families.catalogue import DEFAULT_FAMILIES, FAMILIES
from spectral_trust.features.store import load_features
from spectral_trust.probes.components import Probe
from spectral_trust.probes.head import ProbeHead

# Written once by the first release. Never regenerate these: add a folder for a new version.
STORED = Path(__file__).parent / "stored" / "version-1"


@pytest.mark.parametrize("family", ["attention", "hybrid"])
def test_a_file_a_table_and_one_response_get_the_same_probability(
    family, features_dir, exchanges, tiny_model, tiny_tokenizer, gsp_cli, write_jsonl, read_jsonl,
    tmp_path,
):  # fmt: skip
    path, out = tmp_path / "detector.safetensors", tmp_path / "scores.jsonl"
    assert gsp_cli("fit", features_dir, "--out", path, "--family", family).exit_code == 0
    rows = [*({**row, "label": "unsure"} for row in exchanges), {"prompt": "p", "response": ""}]
    table = write_jsonl(tmp_path / "a.jsonl", rows)
    assert gsp_cli("score", table, "--detector", path, "--out", out).exit_code == 0
    *scored, bad = read_jsonl(out)
    expected = fit_detector(features_dir, family=family).predict(load_features(features_dir))
    assert np.ptp(expected) > 0.5
    assert [row.pop("probability") for row in scored] == pytest.approx(expected, abs=1e-3)
    threshold = Detector.load(path).calibration.threshold
    assert [row.pop("flagged") for row in scored] == list(expected >= threshold)
    assert {row.pop("threshold") for row in scored} == {threshold}
    assert scored == rows[:-1]
    assert (bad["probability"], bad["error"]) == (None, "the response is empty")

    detector, row = Detector.load(path), exchanges[3]
    verdict = detector.score(tiny_model, tiny_tokenizer, row["prompt"], row["response"])
    assert verdict.probability == pytest.approx(expected[3], abs=1e-3)
    kinds = {FAMILIES[name].kind for name in detector.head.probes}
    assert (kinds == {"attention"}) == (family == "attention")


def test_the_tokens_account_for_the_whole_score_of_pooled_families(
    features_dir, tiny_model, tiny_tokenizer
):
    features, random, probes = load_features(features_dir), np.random.default_rng(0), {}
    for name in ("relevance", "copying", "lookback", "attention_score"):
        values = features.families[name]
        weights = random.normal(size=values.shape[1]) / 20
        probes[name] = Probe(values.mean(0), values.std(0) / 3, weights)
    detector = Detector(features.model, ProbeHead(probes, 0.25))
    verdict = detector.score(tiny_model, tiny_tokenizer, "Oslo has 7 parks\nWhich city?", "Oslo 8")
    assert verdict.probability == pytest.approx(expit(0.25 + sum(verdict.token_scores)), abs=1e-3)
    assert verdict.whole_answer == pytest.approx(0, abs=1e-3)


def test_a_detector_of_uncopied_words_blames_those(features_dir, tiny_model, tiny_tokenizer):
    against_copying = Probe(np.full(24, 0.001), np.ones(24), np.tile([-1.0, 0.0], 12))
    model = load_features(features_dir).model
    detector = Detector(model, ProbeHead({"copying": against_copying}, 0))
    verdict = detector.score(tiny_model, tiny_tokenizer, "1 2 3 1 2 3", "12973")
    assert {token for token, _ in verdict.raised_by()} == {"9", "7"}


def test_a_detector_refuses_another_model(
    features_dir, answers_file, other_model_dir, build_model, tiny_tokenizer, gsp_cli, tmp_path
):
    detector, out = fit_detector(features_dir), tmp_path / "scores.jsonl"
    options = "--detector", detector.save(tmp_path / "d"), "--model", other_model_dir
    result = gsp_cli("score", answers_file, "--out", out, *options)
    assert (result.exit_code, out.exists()) == (1, False)
    assert "error: this detector belongs to another model" in result.stderr
    with pytest.raises(InputError, match="another model"):
        detector.score(build_model("gpt2"), tiny_tokenizer, "Why?", "So")


def test_evaluate_prints_json_alone_and_writes_the_report(features_dir, gsp_cli, tmp_path):
    result = gsp_cli("evaluate", features_dir, "--json", "--report", tmp_path / "a.html")
    summary = json.loads(result.stdout)
    assert list(summary["results"]) == ["default", "hybrid", *(f.name for f in DEFAULT_FAMILIES)]
    assert np.shape(summary["head_auroc"]) == (3, 4)
    page = (tmp_path / "a.html").read_text("utf-8")
    assert f"{summary['results']['default']['auroc']:.3f}" in page
    assert page.count('src="data:image/svg+xml') == 3


def test_a_file_that_is_no_detector_or_a_later_one_is_named_as_such(tmp_path):
    whole = (STORED / "detector.safetensors").read_bytes()
    later = whole.replace(b'format_version\\": 1', b'format_version\\": 4')
    for content, message in [
        (whole[:-8], "damaged"),
        (b"{}", "not a detector"),
        (later, "upgrade"),
    ]:
        (tmp_path / "d").write_bytes(content)
        with pytest.raises(InputError, match=message):
            Detector.load(tmp_path / "d")


def test_features_and_a_detector_of_format_version_1_open_and_give_the_same_probabilities():
    features = load_features(STORED / "features")
    assert features.ids.tolist() == [f"q{i}" for i in range(12)]
    assert features.skipped == [(13, "the response is empty")]
    assert len(features.families) == 14
    recorded = json.loads((STORED / "probabilities.json").read_text())
    detector = Detector.load(STORED / "detector.safetensors")
    assert detector.predict(features) == pytest.approx(recorded, abs=1e-6)


def test_a_detector_replaces_a_detector_but_no_other_file(tiny_model_dir, tmp_path):
    detector, path = Detector.load(STORED / "detector.safetensors"), tmp_path / "taken"
    for content in ((tiny_model_dir / "model.safetensors").read_bytes(), b'[{"prompt": "Why?"}]'):
        path.write_bytes(content)
        with pytest.raises(InputError, match="exists and is no detector"):
            detector.save(path)
        assert path.read_bytes() == content
    path.write_bytes(b"")
    assert Detector.load(detector.save(detector.save(path))).rows == detector.rows


def test_a_verdict_spells_characters_that_take_several_tokens(
    features_dir, tiny_model, tiny_tokenizer
):
    verdict = fit_detector(features_dir).score(tiny_model, tiny_tokenizer, "Where?", "é東x")
    assert verdict.tokens == ["", "é", "", "", "東", "x"]
    scored = replace(verdict, token_scores=[1, 2, 4, 1, -1, -3])
    assert scored.raised_by() == [("東", 4), ("é", 3)]


def test_read_only_features_are_evaluated_without_a_report(features_dir, gsp_cli, monkeypatch):
    monkeypatch.setattr("os.access", lambda _, mode, **__: mode != os.W_OK)
    done = gsp_cli("evaluate", features_dir, "--json")
    assert (done.exit_code, json.loads(done.stdout)["rows"]) == (0, 40)
    assert "name a file with --report" in done.stderr
