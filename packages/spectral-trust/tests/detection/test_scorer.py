"""Scoring in memory, tool calls, calibrating, and a user's own family from end to end."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from spectral_trust import (
    Detector,
    Family,
    Scorer,
    evaluate,
    extract_features,
    fit_detector,
    load_features,
)
from spectral_trust.errors import InputError, RowError
from spectral_trust.features.extraction import Extractor
from spectral_trust.features.transformer import FeatureTransformer
from spectral_trust.probes.components import Probe
from spectral_trust.probes.head import ProbeHead

NUMBERS = {"a": {"type": "integer"}, "b": {"type": "integer"}}
TOOLS = [
    {"name": "add", "parameters": {"type": "object", "properties": NUMBERS, "required": ["a"]}}
]


@pytest.fixture(scope="module")
def detector(features_dir):
    return fit_detector(features_dir)


def test_the_model_is_checked_once_and_a_bad_row_costs_no_other(
    detector, exchanges, features_dir, tiny_model, tiny_tokenizer, monkeypatch
):
    scorer, expected = Scorer(detector, tiny_model, tiny_tokenizer), detector.predict(features_dir)
    monkeypatch.delattr("spectral_trust.heads.head.identify")
    bad = [7, {"prompt": "p", "response": ""}, {"prompt": "x" * 3000, "response": "y"}]
    first, *errors, last = scorer.score_batch([exchanges[0], *bad, exchanges[1]])
    assert [first.probability, last.probability] == pytest.approx(expected[:2], abs=1e-3)
    assert (first.flagged, last.flagged) == (True, False)
    assert list(map(type, errors)) == [RowError] * 3
    framed = scorer.score_batch(pd.DataFrame(exchanges[:3]))
    assert [verdict.probability for verdict in framed] == pytest.approx(expected[:3], abs=1e-3)


def test_every_turn_and_a_threshold_work_on_whole_answers(detector, tiny_model, tiny_tokenizer):
    scorer = Scorer(detector, tiny_model, tiny_tokenizer, threshold=0)
    texts = ["Oslo has 7 parks", "Oslo 8", "Sure?", "Oslo 7"]
    chat = [{"role": ("user", "assistant")[at % 2], "content": x} for at, x in enumerate(texts)]
    turns = scorer.score(messages=chat, every_turn=True).turns
    alone = [scorer.score(messages=chat[:end]).probability for end in (2, 4)]
    assert [turn.verdict.probability for turn in turns] == pytest.approx(alone, abs=1e-3)
    assert [(turn.position, turn.verdict.flagged) for turn in turns] == [(1, True), (3, True)]


def test_every_form_of_one_exchange_gets_one_probability(detector, tiny_model, tiny_tokenizer):
    scorer, prompt = Scorer(detector, tiny_model, tiny_tokenizer), "Oslo has 7 parks\n\nWhich city?"
    asked, said = {"role": "user", "content": prompt}, {"role": "assistant", "content": "Oslo 8"}
    verdicts = [
        scorer.score(prompt, "Oslo 8"),
        scorer.score([asked], said),
        scorer.score(messages=[asked, said]),
        scorer.score(context=["Oslo has 7 parks"], question="Which city?", response=["Oslo 8"]),
    ]
    assert np.ptp([verdict.probability for verdict in verdicts]) < 1e-6
    with pytest.raises(InputError, match="there is no contxt="):
        scorer.score(prompt, "Oslo", contxt="Oslo has 7 parks")
    with pytest.raises(InputError, match="expected a loaded model, not str"):
        Scorer(detector, "gpt2", tiny_tokenizer)


def test_a_verdict_names_the_uncopied_argument_and_states_schema_faults(
    detector, tiny_model, tiny_tokenizer
):
    against_copying = Probe(np.full(24, 0.001), np.ones(24), np.tile([-1.0, 0.0], 12))
    blaming = Detector(detector.model, ProbeHead({"copying": against_copying}, 0))
    scorer = Scorer(blaming, tiny_model, tiny_tokenizer)

    def judged(name, **arguments):
        call = json.dumps({"name": name, "arguments": arguments})
        return call, scorer.score("Add 12 and 34.", call, tools=TOOLS)

    for wrong in "ab":
        call, verdict = judged("add", **{"a": 12, "b": 34, wrong: 99})
        assert (verdict.suspect_argument, verdict.schema_faults) == (wrong, [])
        worst = max(verdict.arguments, key=lambda argument: argument.score)
        assert call[worst.start : worst.end] == "99"
    columns = judged("add", a="12", b=99)[1].to_dict()
    assert (columns["suspect_argument"], columns["schema_faults"][0]["kind"]) == ("a", "wrong_type")
    assert [fault.kind for fault in judged("sum", a=12)[1].schema_faults] == ["unknown_tool"]


def test_a_table_with_tools_gives_a_hybrid_detector_the_arguments_probability(
    tiny_model, tiny_tokenizer, tiny_model_dir, gsp_cli, write_jsonl, tmp_path
):
    def call(a, b):
        return json.dumps({"name": "add", "arguments": {"a": a, "b": b}})

    # Every digit is about as unlikely to a random model, so a long value is the unlikeliest.
    rows = [
        {"prompt": f"Add {n}.", "tools": TOOLS, "response": call(n % 7, 987654 if n % 2 else 3)}
        | {"label": n % 2, "group": n // 2}
        for n in range(40)
    ]
    table, folder = write_jsonl(tmp_path / "calls.jsonl", rows), tmp_path / "calls"
    gsp_cli("features", table, "--model", tiny_model_dir, "--out", folder)
    assert "--family hybrid" in gsp_cli("fit", folder, "--out", tmp_path / "a.safetensors").stderr
    assert "argument_probability" not in fit_detector(folder).head.probes
    assert "argument_probability" in fit_detector(folder, family="hybrid").head.probes

    scorer = Scorer(fit_detector(folder, family="argument_probability"), tiny_model, tiny_tokenizer)
    for wrong, response in {"a": call(123456, 3), "b": call(3, 123456)}.items():
        verdict = scorer.score("Add 3.", response, tools=TOOLS)
        assert (verdict.flagged, verdict.suspect_argument) == (True, wrong)
        assert verdict.whole_answer == pytest.approx(0, abs=1e-3)


def test_calibrating_follows_the_new_labels_and_changes_no_weight(
    detector, exchanges, features_dir, tiny_model, tiny_tokenizer, gsp_cli, write_jsonl, tmp_path
):
    rows = [row | {"label": row["label"] or int(i % 2 == 0)} for i, row in enumerate(exchanges)]
    table, out = write_jsonl(tmp_path / "a.jsonl", rows), tmp_path / "new"
    given = "--detector", detector.save(tmp_path / "old"), "--max-false-alarms", 0.2
    assert "is an input" in gsp_cli("calibrate", table, *given, "--out", tmp_path / "old").stderr
    assert gsp_cli("calibrate", table, *given, "--out", out).exit_code == 0
    new, labels = Detector.load(out), np.array([row["label"] for row in rows])
    after = new.predict(features_dir)
    assert detector.predict(features_dir).mean() + 0.2 < after.mean()
    assert after.mean() == pytest.approx(labels.mean(), abs=0.03)
    assert 0 < new.calibration.flagged(after)[labels == 0].mean() <= 0.2
    assert all(
        (new.head.probes[n].weights == p.weights).all() for n, p in detector.head.probes.items()
    )
    verdict = new.score(tiny_model, tiny_tokenizer, rows[0]["prompt"], rows[0]["response"])
    parts = verdict.prior + verdict.whole_answer + sum(verdict.token_scores)
    assert [verdict.probability, expit(parts)] == pytest.approx([after[0]] * 2, abs=1e-3)
    few = write_jsonl(tmp_path / "b.jsonl", rows[:10])
    assert "calibrating needs 20" in gsp_cli("calibrate", few, *given, "--out", out).stderr


def test_a_user_s_family_is_fitted_evaluated_and_scored_and_changes_no_default(
    exchanges, tiny_model, tiny_tokenizer, tmp_path
):
    def digits(answer):
        return np.array([sum(map(str.isdigit, tiny_tokenizer.decode(answer.ids)))])

    own, folder = Family("digits", digits, ["count"], per="answer"), tmp_path / "features"
    options = {"tokenizer": tiny_tokenizer, "families": ["lookback", own]}
    extract_features(exchanges, tiny_model, folder, **options)
    assert "digits" not in fit_detector(folder, force=True).head.probes
    results = evaluate(folder, families=[own]).results
    assert list(results) == ["default", "default+own", "lookback", "digits"]
    assert results["digits"].auroc > 0.9

    fitted = fit_detector(folder, families=[own])
    path = fitted.save(tmp_path / "detector")
    with pytest.raises(InputError, match="your own family digits"):
        Scorer(path, tiny_model, tiny_tokenizer)
    [verdict] = Scorer(path, tiny_model, tiny_tokenizer, families=[own]).score_batch(exchanges[3:4])
    assert verdict.probability == pytest.approx(fitted.predict(folder)[3], abs=1e-3)


def test_a_pipeline_is_cross_validated_with_one_pass_over_each_row(
    exchanges, features_dir, tiny_model, tiny_tokenizer, monkeypatch
):
    seen, extract = [], Extractor.__call__
    monkeypatch.setattr(
        Extractor, "__call__", lambda e, rows: seen.extend(rows) or extract(e, rows)
    )
    table = pd.DataFrame(exchanges)
    step = FeatureTransformer(tiny_model, tiny_tokenizer, families=["lookback", "copying"])
    pipeline = make_pipeline(step, StandardScaler(), LogisticRegression())
    assert cross_val_score(pipeline, table, table["label"], cv=2, scoring="roc_auc").min() > 0.9
    frame = step.set_output(transform="pandas").fit_transform(table)
    assert len(seen) == 40
    stored = load_features(features_dir).to_frame("lookback")["lookback", 1, 2, "ratio"]
    np.testing.assert_allclose(frame["lookback.L1.H2.ratio"], stored, atol=1e-5)


def test_a_detector_with_no_family_gives_its_prior(detector, tiny_model, tiny_tokenizer):
    blank = Detector(detector.model, ProbeHead({}, -1.0))
    assert blank.score(tiny_model, tiny_tokenizer, "Why?", "So").probability == expit(-1)


def test_a_detector_of_version_1_flags_from_one_half():
    old = Detector.load(Path(__file__).parent / "stored" / "version-1" / "detector.safetensors")
    assert old.calibration.flagged(np.array([0.49, 0.5])).tolist() == [False, True]


def test_heads_lists_the_best_and_gives_all_as_json(features_dir, gsp_cli):
    listed = json.loads(gsp_cli("heads", features_dir, "--json").stdout)["heads"]
    assert len({(head["layer"], head["head"]) for head in listed}) == 12
    lines = gsp_cli("heads", features_dir, "--top", 1).stdout.splitlines()
    assert lines[1].split()[:2] == [str(listed[0]["layer"]), str(listed[0]["head"])]
    assert "needs per-head families" in gsp_cli("heads", features_dir, "--family", "length").stderr
