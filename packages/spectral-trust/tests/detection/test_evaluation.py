"""Evaluation on features whose truth is known."""

import json
import re
import shlex
import shutil
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import norm
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score

from spectral_trust import Detector
from spectral_trust.detectors.evaluation import evaluate
from spectral_trust.detectors.extraction import extract_features
from spectral_trust.detectors.fitting import fit_detector
from spectral_trust.errors import InputError
from spectral_trust.probes import ridge
from spectral_trust.probes.components import Components
from spectral_trust.report.evaluation_page import write_evaluation_report
from spectral_trust.statistics import intervals, measures
from spectral_trust.statistics.folds import grouped_folds

ROWS = 1200
LABELS = np.random.default_rng(1).integers(2, size=ROWS)
GROUPS = np.arange(ROWS) // 20


@pytest.fixture(scope="module", autouse=True)
def few_resamples():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(intervals, "_RESAMPLES", 100)
        yield


def shifted(by, column=0, seed=2):
    """Unit noise in which hallucinated rows lie ``by`` higher in one column."""
    values = np.random.default_rng(seed).normal(size=(ROWS, 6))
    values[:, column] += by * LABELS
    return values


@pytest.fixture(scope="module")
def planted(made_up_features):
    """Two attention families hold independent evidence, and the hidden states hold more."""
    evidence = {"lookback": shifted(1.2, 4), "copying": shifted(0.9, 0, 3)}
    return made_up_features(LABELS, GROUPS, hidden_probe=shifted(2, seed=4), **evidence)


@pytest.fixture(scope="module")
def evaluation(planted):
    return evaluate(planted)


@pytest.mark.parametrize(
    ("name", "distance"), [("lookback", 1.2), ("default", 1.5), ("hybrid", 2.5), ("sink", 0)]
)
def test_auroc_is_that_of_the_best_possible_rule(name, distance, evaluation):
    result, best = evaluation.results[name], norm.cdf(distance / 2**0.5)
    assert result.auroc == pytest.approx(best, abs=0.035)
    assert result.auroc_interval[0] < result.auroc < result.auroc_interval[1]


def test_the_default_is_calibrated_and_leads_the_best_published_family(evaluation):
    assert evaluation.results["default"].calibration_error < 0.04
    assert evaluation.best_published == "lookback"
    assert evaluation.lead_interval[0] > 0
    assert evaluation.warnings == []


def test_probabilities_are_the_true_posterior(planted):
    lookback, copying = planted.families["lookback"][:, 4], planted.families["copying"][:, 0]
    posterior = expit(1.2 * (lookback - 0.6) + 0.9 * (copying - 0.45))
    assert np.abs(fit_detector(planted).predict(planted) - posterior).mean() < 0.06


def test_the_map_shows_the_heads_that_hold_the_evidence(evaluation):
    assert np.argwhere(evaluation.head_auroc > 0.65).tolist() == [[0, 0], [1, 1]]


def test_shuffled_labels_give_chance_and_a_page_that_says_so(planted, tmp_path):
    shuffled = evaluate(planted, shuffle_labels=True)
    assert all(abs(result.auroc - 0.5) < 0.06 for result in shuffled.results.values())
    assert "cannot be told from chance" in shuffled.warnings[0]
    page = write_evaluation_report(shuffled, tmp_path / "a.html").read_text("utf-8")
    assert page.index("This is a control") < page.index("<h1>")


def test_features_that_only_identify_the_group_earn_nothing(made_up_features):
    random, groups = np.random.default_rng(0), np.arange(400) // 4
    labels, marks = random.integers(2, size=100)[groups], random.normal(size=(100, 120))[groups]
    leaky = made_up_features(labels, groups, spectral=marks)
    assert evaluate(leaky).results["default"].auroc < 0.62
    assert evaluate(leaky, test=leaky).warnings[-2].startswith("400 test rows have a group")


def test_copies_of_a_row_in_other_groups_do_not_leak_its_label(made_up_features):
    random, original = np.random.default_rng(0), np.arange(400) % 100
    labels, marks = random.integers(2, size=100), random.normal(size=(100, 120))
    copies = made_up_features(labels[original], np.arange(400), spectral=marks[original])
    assert evaluate(copies).results["default"].auroc > 0.9  # as long as the prompts differ
    known = replace(copies, prompt_digests=original.astype(str))
    assert evaluate(known).results["default"].auroc < 0.62


def test_it_says_when_groups_do_not_keep_a_prompt_on_one_side(
    exchanges, features_dir, tiny_config, write_jsonl, tmp_path
):
    def features(name, rows):
        return extract_features(write_jsonl(tmp_path / "a.jsonl", rows), tiny_config, name).path

    def said(folder, **options):
        return [text for text in evaluate(folder, **options).warnings if "by heart" in text]

    assert said(features(tmp_path / "together", exchanges + exchanges[:6])) == []
    renamed = [row | {"group": f"copy {row['group']}"} for row in exchanges]
    assert said(features(tmp_path / "apart", exchanges + renamed[:6])) == []
    [across] = said(features(tmp_path / "one", [row | {"prompt": "Go on"} for row in exchanges]))
    assert across.startswith("40 rows have a prompt that is also in another group")
    [transfer] = said(features_dir, test=features(tmp_path / "renamed", renamed[:20]))
    assert transfer.startswith("20 rows have a prompt that was also fitted on")


def test_no_label_of_a_fold_reaches_its_own_predictions(planted, evaluation, monkeypatch):
    folds = grouped_folds(planted.labels, planted.groups, 0)
    monkeypatch.setattr("spectral_trust.detectors.evaluation.grouped_folds", lambda *_: folds)
    flipped = evaluate(replace(planted, labels=np.where(folds[0], 1 - LABELS, LABELS)))
    for name, values in evaluation.probabilities.items():
        assert flipped.probabilities[name][folds[0]].tolist() == values[folds[0]].tolist()


def test_it_says_when_length_explains_the_labels(made_up_features, tmp_path):
    features = made_up_features(LABELS, GROUPS, length=shifted(2), sink=shifted(3))
    trapped = evaluate(features, test=replace(features, groups=np.char.add("x", features.groups)))
    assert trapped.length_explains_labels
    marked_up = replace(trapped, model=replace(trapped.model, name="<script>"))
    page = write_evaluation_report(marked_up, tmp_path / "a.html").read_text("utf-8")
    assert "Length alone explains the labels (AUROC 0.9" in page
    assert "<script>" not in page


def test_transfer_fits_on_one_set_and_judges_on_the_other(planted, made_up_features):
    reversed_ = made_up_features(LABELS, GROUPS + 100, lookback=shifted(-1.2, 4))
    assert evaluate(planted, test=reversed_).results["lookback"].auroc < 0.25
    foreign = replace(reversed_, model=replace(planted.model, signs="other"))
    with pytest.raises(InputError, match="belongs to another model"):
        evaluate(planted, test=foreign)


@pytest.mark.parametrize(
    ("labels", "groups", "message"),
    [
        ([1] * 20, range(20), "one class only"),
        ([-1] * 20, range(20), "no row .* has a label"),
        ([0, 1] * 3, list("abcABC"), "too few groups: 3"),
        ([0, 1] * 10, np.arange(20) // 5, "too few groups: 4"),
        ([1] * 3 + [0] * 17, range(20), r"too few groups with hallucinated \(1\) rows: 3"),
    ],
)
def test_rows_that_cannot_be_learned_from_are_refused(labels, groups, message, made_up_features):
    for use in (fit_detector, evaluate):
        with pytest.raises(InputError, match=message):
            use(made_up_features(labels, groups))


def test_the_fewest_rows_allowed_and_constant_features_evaluate(made_up_features):
    features = made_up_features([0, 1] * 4, range(8), relevance=np.ones((8, 6)))
    assert any("only 4 rows" in warning for warning in evaluate(features).warnings)


@pytest.mark.parametrize("shape", [(60, 8), (60, 600), (700, 520)])
def test_a_probe_is_ridge_regression_on_the_leading_components(shape, monkeypatch):
    monkeypatch.setattr(ridge, "_PENALTIES", (0.01,))
    values, labels = np.random.default_rng(0).uniform(size=shape), LABELS[: shape[0]]
    held = np.arange(shape[0]) < 20
    components = Components.of(values)
    weights, held_out = ridge.Ridge(components, labels[:, None], [held, ~held]).fit()
    probe = components.probe(weights[:, 0])
    standard = (values - values.mean(0)) / values.std(0)
    scores = standard @ np.linalg.svd(standard, full_matrices=False)[2][:512].T
    whole = Ridge(0.01 * shape[1] * shape[0]).fit(scores, labels)
    np.testing.assert_allclose(probe.score(values), scores @ whole.coef_, atol=1e-8)
    part = Ridge(0.01 * shape[1] * (shape[0] - 20)).fit(scores[~held], labels[~held])
    expected = part.predict(scores[held]) - labels[~held].mean()
    np.testing.assert_allclose(held_out[held, 0], expected, atol=1e-8)
    few = Ridge(0.01 * shape[1] * 20).fit(scores[held], labels[held])  # most rows are left out
    expected = few.predict(scores[~held]) - labels[held].mean()
    np.testing.assert_allclose(held_out[~held, 0], expected, atol=1e-8)


def test_the_bootstrap_resamples_whole_groups():
    scores = shifted(1)[:, 0].round(1)
    drawn = np.random.default_rng(0).integers(60, size=60)
    rows = np.concatenate([np.flatnonzero(group == GROUPS) for group in drawn])
    first = intervals.resampled_auroc(LABELS, scores, GROUPS, 0)[0]
    assert first == pytest.approx(roc_auc_score(LABELS[rows], scores[rows]))


def test_recall_is_taken_at_no_more_than_five_percent_false_positives():
    scores = np.array([*range(20), 19.5, 18.5, 17.5, 0])
    assert measures.recall_at_few_false_positives(np.array([0] * 20 + [1] * 4), scores) == 0.5


def test_the_page_sorts_the_methods_and_says_whether_a_lead_is_real(evaluation, tmp_path):
    page = write_evaluation_report(evaluation, tmp_path / "a.html").read_text("utf-8")
    rows = re.findall(r'<th scope="row">.*?> (.*?)<span>(.+?)</span>.*?<td>(.*?)</td>', page, re.S)
    aurocs = [float(auroc) for *_, auroc in rows]
    assert (len(rows), rows[0][0], aurocs) == (16, "Hybrid detector", sorted(aurocs, reverse=True))
    assert re.search(r"Lookback, it is \+0.0.*?lead is real", page)
    assert re.search(r"Hybrid detector, it is -0.*?really behind", page)
    point, faithful = evaluation.chosen_threshold, evaluation.labels == 0
    assert 0.045 < (evaluation.probabilities["default"][faithful] >= point.threshold).mean() <= 0.05
    assert f"<b>{point.threshold:.3f}</b>" in page
    assert "This is a control" not in page


@pytest.mark.parametrize("options", [[], ["--max-false-alarms", 0.2, "--seed", 3]])
def test_each_methods_command_fits_it_and_stores_the_pages_threshold(
    options, features_dir, gsp_cli, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(features_dir, "-my $features")
    found = json.loads(gsp_cli("evaluate", tmp_path / "-my $features", "--json", *options).stdout)
    assert str(tmp_path) not in json.dumps(found)
    for name, family in {
        "lookback": "lookback",
        "hybrid": "hybrid",
        "default": "attention",
    }.items():
        assert not gsp_cli(
            *shlex.split(found["results"][name]["fit_command"])[1:], "--force"
        ).exit_code
        detector = Detector.load("detector.safetensors")
        assert detector.family == family
    [point] = [p for p in found["thresholds"] if p["max_false_alarms"] == found["max_false_alarms"]]
    assert point["threshold"] == pytest.approx(detector.calibration.threshold, abs=1e-5)
    assert point["caught"] == detector.held_out.caught


def test_on_test_rows_the_threshold_is_still_the_one_that_fit_stores(planted, made_up_features):
    test = made_up_features(LABELS, GROUPS + 100, 1, lookback=shifted(1.2, 4, 7) + 0.5)
    point, detector = evaluate(planted, test=test).chosen_threshold, fit_detector(planted)
    assert point.threshold == pytest.approx(detector.calibration.threshold)
    flagged = detector.calibration.flagged(detector.predict(test))
    assert point.false_alarms == pytest.approx(flagged[LABELS == 0].mean())
    assert point.false_alarms > 0.06


def test_the_page_promises_no_rate_that_its_rows_cannot_keep(made_up_features, tmp_path):
    found = evaluate(made_up_features([0, 1] * 16, np.arange(32) // 2))
    page = write_evaluation_report(found, tmp_path / "a.html").read_text("utf-8")
    assert "at most 5% false alarms" not in page
    assert "with 16, expect up to 5.9% on new rows" in page
