"""What fitting promises: held-out figures that do not flatter, a threshold, and old files."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit, logit
from scipy.stats import norm

from spectral_trust import Detector, evaluate, fit_detector, load_features, rank_heads
from spectral_trust.errors import InputError
from spectral_trust.probes import components
from spectral_trust.probes.stacking import weigh
from spectral_trust.statistics.thresholds import fit_calibration, threshold_at

STORED = Path(__file__).parent / "stored"


def only(features, *names):
    return replace(features, families={name: features.families[name] for name in names})


@pytest.fixture(scope="module")
def planted(made_up_features):
    """``planted(rows, seed)``: hallucinated rows lie 1.5 deviations higher in one feature."""

    def make(rows, seed):
        random = np.random.default_rng(seed)
        labels, values = random.integers(2, size=rows), random.normal(size=(rows, 6))
        values[:, 4] += 1.5 * labels
        return made_up_features(labels, np.arange(rows) // 10, seed, lookback=values)

    return make


def test_the_held_out_figures_and_the_threshold_hold_on_new_rows(planted):
    detector, new = fit_detector(planted(1000, 1), max_false_alarms=0.1), planted(20000, 2)
    low, high = detector.held_out.auroc_interval
    assert low < norm.cdf(1.5 / 2**0.5) < high < low + 0.1
    flagged = detector.calibration.flagged(detector.predict(new))
    assert flagged[new.labels == 0].mean() == pytest.approx(0.1, abs=0.03)
    assert flagged[new.labels == 1].mean() == pytest.approx(detector.held_out.caught, abs=0.06)


def test_random_labels_give_no_detector_unless_forced(
    exchanges, features_dir, tiny_config, gsp_cli, tmp_path
):
    from spectral_trust import extract_features

    labels = np.random.default_rng(0).integers(2, size=40).tolist()
    rows = [row | {"label": label} for row, label in zip(exchanges, labels, strict=True)]
    folder, out = shutil.copytree(features_dir, tmp_path / "random"), tmp_path / "detector"
    extract_features(rows, tiny_config, folder)
    refused = gsp_cli("fit", folder, "--out", out)
    assert (refused.exit_code, out.exists()) == (1, False)
    assert "cannot be told from chance: its held-out AUROC is 0." in refused.stderr
    assert "Held-out AUROC: 0." in gsp_cli("fit", folder, "--out", out, "--force").stdout
    assert out.exists()


def test_intervals_on_32_rows_cover_chance_where_those_of_a_fixed_fit_do_not(made_up_features):
    from spectral_trust.statistics.intervals import resampled_auroc

    random, missed, missed_if_fixed = np.random.default_rng(0), 0, 0
    names = ("relevance", "copying", "lookback")
    for seed in range(20):
        given = {name: random.normal(size=(32, 60)) for name in names}
        features = only(made_up_features([0, 1] * 16, np.arange(32) // 2, **given), *names)
        found = evaluate(features, shuffle_labels=True, seed=seed)
        for name, result in found.results.items():
            fixed = resampled_auroc(found.labels, found.probabilities[name], features.groups, seed)
            missed += not result.auroc_interval[0] <= 0.5 <= result.auroc_interval[1]
            missed_if_fixed += not np.quantile(fixed, 0.025) <= 0.5 <= np.quantile(fixed, 0.975)
    assert missed <= 6 < missed_if_fixed  # of 80


def test_the_stack_finds_the_optimum_of_a_general_solver():
    random = np.random.default_rng(0)
    labels, shared = random.integers(2, size=(200, 5)), random.normal(size=(200, 5))
    scores = [k * labels + shared + random.normal(size=(200, 5)) / 3 for k in (1, 0.8, 0, -1)]
    for column, found in enumerate(weigh(scores, labels)):
        design = np.column_stack([*(s[:, column] for s in scores), np.ones(200)])

        def loss(weights, x=design, y=labels[:, column]):
            odds = x @ weights
            return (np.logaddexp(0, odds) - y * odds).sum() + ((weights * x.std(0)) ** 2).sum() / 2

        best = minimize(loss, np.zeros(5), bounds=[(0, None)] * 4 + [(None, None)], tol=1e-12).x
        np.testing.assert_allclose(found, best, atol=1e-3)
        assert found[3] == 0


def test_approximate_components_hold_the_variance_of_the_exact_ones(monkeypatch):
    random = np.random.default_rng(0)
    factors = random.normal(size=(400, 300)) / np.arange(1, 301) ** 0.7
    values = (factors @ random.normal(size=(300, 500))).astype(np.float32)
    monkeypatch.setattr(components, "_COMPONENTS", 64)
    exact = components.Components.of(values).scores.var(0).sum()
    monkeypatch.setattr(components, "_MOST_EXACT_ROWS", 100)
    monkeypatch.setattr(components, "_MOST_EXACT_FEATURES", 100)
    found = components.Components.of(values)
    assert 0.98 * exact < found.scores.var(0).sum() < exact
    np.testing.assert_allclose(found.axes.T @ found.axes, np.eye(64), atol=1e-4)
    assert components.Components.of(np.ones_like(values)).axes.shape == (500, 0)


def test_a_threshold_from_few_rows_keeps_its_rate_on_average():
    samples = np.random.default_rng(0).uniform(size=(2000, 25))
    rates = [1 - threshold_at(sample, np.zeros(25), 0.05) for sample in samples]
    assert np.mean(rates) == pytest.approx(1 / 26, abs=0.003)


def test_fifty_rows_mend_an_overconfident_and_shifted_detector():
    random, errors = np.random.default_rng(0), []
    for _ in range(20):
        truth = random.normal(-1, 1.5, size=1050)
        labels, given = (random.uniform(size=1050) < expit(truth)).astype(int), 2.5 * truth + 4
        mended = fit_calibration(given[:50], labels[:50]).probability(given[50:])
        errors.append([np.abs(p - expit(truth[50:])).mean() for p in (expit(given[50:]), mended)])
        assert np.corrcoef(logit(mended), given[50:])[0, 1] == pytest.approx(1)
    before, after = np.mean(errors, 0)
    assert after < 0.08 < 0.3 < before


def test_the_features_of_version_1_fit_the_detector_that_version_1_fitted(tmp_path):
    features = load_features(STORED / "version-1" / "features")
    fitted = Detector.load(fit_detector(features, force=True).save(tmp_path / "detector"))
    recorded = json.loads((STORED / "version-1" / "probabilities.json").read_text())
    assert fitted.predict(features) == pytest.approx(recorded, abs=1e-3)
    assert {family.version for family in fitted.head.families} == {1}


def test_the_files_of_version_2_give_the_recorded_probabilities_and_flags():
    folder = STORED / "version-2"
    features, detector = (
        load_features(folder / "features"),
        Detector.load(folder / "detector.safetensors"),
    )
    recorded = json.loads((folder / "scores.json").read_text())
    assert detector.predict(features) == pytest.approx(recorded["probability"], abs=1e-6)
    assert detector.calibration.flagged(detector.predict(features)).tolist() == recorded["flagged"]
    assert len(set(features.groups)) == 6  # 12 questions on 6 passages, with no group given
    assert features.definitions["first_token"].metrics == ("mean",)


def test_a_detector_refuses_features_of_another_definition():
    features = load_features(STORED / "version-1" / "features")
    newer = {name: replace(family, version=2) for name, family in features.definitions.items()}
    with pytest.raises(InputError, match="has version 1 of the family relevance"):
        Detector.load(STORED / "version-1" / "detector.safetensors").predict(
            replace(features, definitions=newer)
        )


def test_nothing_made_from_version_1_names_the_model_s_folder(gsp_cli, tmp_path):
    folder = shutil.copytree(STORED / "version-1" / "features", tmp_path / "features")
    manifest = folder / "_manifest.json"
    manifest.write_text(manifest.read_text().replace("tiny-random-llama", "/home/client/tuned"))
    printed = gsp_cli("fit", folder, "--out", tmp_path / "detector", "--force").stdout
    printed += gsp_cli("evaluate", folder, "--json").stdout
    written = (tmp_path / "detector").read_bytes() + (folder / "_evaluation.html").read_bytes()
    assert printed.count("local model") == 2
    assert b"client" not in written + printed.encode()


def test_a_head_that_only_tracks_length_ranks_as_chance(made_up_features):
    random = np.random.default_rng(0)
    labels, values = random.integers(2, size=600), random.normal(size=(600, 6))
    logarithms = random.normal(3, 0.4, size=(600, 2)) + np.outer(labels, [0, 0.6])
    values[:, 1] = np.exp(logarithms[:, 1]) + values[:, 1]
    values[:, 5] -= 0.8 * labels
    length = np.hstack([np.exp(logarithms), logarithms])
    features = made_up_features(labels, np.arange(600) // 5, lookback=values, length=length)
    heads = rank_heads(features, families=["lookback"]).heads
    [best] = [head for head in heads if head.beyond_chance]
    assert (best.layer, best.head, best.metric, best.higher_when_hallucinated) == (
        3,
        2,
        "ratio",
        False,
    )
    assert best.auroc == pytest.approx(norm.cdf(0.8 / 2**0.5), abs=0.06)
    [by_length] = [head for head in heads if (head.layer, head.head) == (1, 1)]
    assert by_length.auroc < 0.57 < 0.8 < by_length.uncontrolled_auroc


def test_one_float32_step_hardly_moves_a_probability(made_up_features):
    labels = np.arange(200) % 2
    values = np.random.default_rng(0).normal(size=(200, 6)) + labels[:, None] / 2
    values[:, 0] = 0.99 + 2e-6 * values[:, 0]  # as a normalised entropy near its largest value
    features = only(made_up_features(labels, np.arange(200) // 5, lookback=values), "lookback")
    detector = fit_detector(features)
    rounded = replace(
        features, families={"lookback": np.nextafter(features.families["lookback"], 9)}
    )
    assert np.abs(detector.predict(rounded) - detector.predict(features)).max() < 1e-4


def test_the_files_of_version_3_give_the_recorded_probabilities():
    recorded = json.loads((STORED / "version-3" / "probabilities.json").read_text())
    for kind, expected in recorded.items():
        detector = Detector.load(STORED / "version-3" / f"{kind}.safetensors")
        assert detector.predict(STORED / "version-3" / kind) == pytest.approx(expected, abs=1e-3)
