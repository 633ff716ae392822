"""A folder that follows its table: new rows, new labels, foreign parts, and several folders."""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from spectral_trust import Family, extract_features, fit_detector, load_features
from spectral_trust.errors import InputError
from spectral_trust.features.extraction import Extractor
from spectral_trust.features.parts import Part
from spectral_trust.features.store import open_features
from spectral_trust.files import write_output
from spectral_trust.models.identity import identify

VERSION_1 = Path(__file__).parent / "stored" / "version-1" / "features"


@pytest.fixture
def run(tiny_model, tiny_tokenizer, tmp_path, monkeypatch):
    """``run(rows)`` updates a folder, and gives it with the ids that the model was run on."""
    monkeypatch.setattr("spectral_trust.jobs.resuming.CHUNK_ROWS", 4)
    computed, prepare = [], Extractor.prepare

    def counting(self, row):
        computed.append(row.id)
        return prepare(self, row)

    monkeypatch.setattr(Extractor, "prepare", counting)

    def update(rows, name="features", families=("lookback", "length")):
        computed.clear()
        options = {"tokenizer": tiny_tokenizer, "families": families}
        return extract_features(rows, tiny_model, tmp_path / name, **options).path, sorted(computed)

    return update


def assert_same_rows(folder, other):
    ours, theirs = load_features(folder), load_features(other)
    for column in ("ids", "groups", "labels", "skipped"):
        np.testing.assert_array_equal(getattr(ours, column), getattr(theirs, column))
    np.testing.assert_allclose(ours.families["lookback"], theirs.families["lookback"], atol=1e-5)


def test_only_new_and_changed_rows_are_computed(run, exchanges):
    run(exchanges[:10])
    changed = [exchanges[10], exchanges[0] | {"response": "Paris"}, *exchanges[:0:-1][-9:]]
    changed += [exchanges[2] | {"id": "copy"}, {"prompt": "Why?", "response": ""}]
    folder, computed = run(changed)
    assert computed == ["q0", "q10"]
    assert_same_rows(folder, run(changed, "fresh")[0])
    assert sorted(pq.read_table(folder)["row"].to_pylist()) == list(range(1, 14))


def test_new_labels_and_groups_compute_nothing_and_remove_the_old_page(run, exchanges):
    folder, _ = run(exchanges[:10])
    page = write_output(folder / "_evaluation.html", "<p>Old</p>", "_evaluation.html")
    assert (run(exchanges[:10])[1], page.exists()) == ([], True)
    relabelled = [row | {"label": 1 - row["label"], "group": "g"} for row in exchanges[:10]]
    assert (run(relabelled)[1], list(folder.glob("*.html"))) == ([], [])
    assert_same_rows(folder, run(relabelled, "fresh")[0])


def test_rows_that_leave_the_table_are_not_computed_again_when_they_return(run, exchanges):
    run(exchanges[:10])
    folder, _ = run(exchanges[3:5])
    assert load_features(folder).ids.tolist() == ["q3", "q4"]
    assert len(pq.read_table(folder)) == 2
    assert run(exchanges[:10])[1] == []
    assert_same_rows(folder, run(exchanges[:10], "fresh")[0])


@pytest.mark.parametrize("name", ["part-00001.parquet", "part-00009.parquet"])
@pytest.mark.parametrize("change", [{"label": 1}, {"response": "No"}])
def test_a_part_from_another_folder_is_refused_and_a_rerun_mends_it(name, change, run, exchanges):
    folder, _ = run(exchanges[:10])
    clean = shutil.copytree(folder, folder.with_name("clean"))
    other, _ = run([row | change for row in exchanges[:10]], "other")
    shutil.copy(other / "part-00001.parquet", folder / name)
    with pytest.raises(InputError, match=f"{name} is from another folder"):
        load_features(folder)
    assert_same_rows(run(exchanges[:10])[0], clean)


def test_a_folder_of_version_1_refuses_a_part_that_repeats_its_lines(tmp_path):
    folder = shutil.copytree(VERSION_1, tmp_path / "old")
    shutil.copy(folder / "part-00000.parquet", folder / "part-00001.parquet")
    manifest = json.loads((folder / "_manifest.json").read_text())
    (folder / "_manifest.json").write_text(json.dumps(manifest | {"parts": 2}))
    with pytest.raises(InputError, match="is from another folder"):
        load_features(folder)


def test_a_run_into_a_folder_of_version_1_keeps_that_folder_whole_beside_it(
    run, exchanges, tiny_model, tiny_tokenizer, tmp_path
):
    folder = shutil.copytree(VERSION_1, tmp_path / "features")
    with pytest.raises(InputError, match="another model"):
        run(exchanges[:12])
    manifest = json.loads((folder / "_manifest.json").read_text())
    model = identify(tiny_model, tiny_tokenizer).to_json()
    (folder / "_manifest.json").write_text(json.dumps(manifest | {"model": model}))
    before = {path.name: path.read_bytes() for path in folder.glob("[_p]*")}
    assert len(run(exchanges[:12])[1]) == len(load_features(folder).ids) == 12
    kept = tmp_path / "features.version-1"
    assert {path.name: path.read_bytes() for path in kept.iterdir()} == before


def test_a_run_never_drops_a_family_that_it_would_not_compute(run, exchanges):
    own = Family("first_token", lambda reading: reading.first.mean(-1), ["mean"])
    run(exchanges[:4], families=["length"])
    assert len(run(exchanges[:4], families=["length", own])[1]) == 4
    folder, _ = run([row | {"label": 1} for row in exchanges[:4]], families=["length"])
    assert list(load_features(folder).families) == ["length", "first_token"]
    with pytest.raises(InputError, match="also holds the family first_token"):
        run(exchanges[:5], families=["length"])


def test_two_folders_are_fitted_as_one_and_only_the_wanted_family_is_read(
    run, exchanges, monkeypatch
):
    halves = [run(exchanges[:20], "a")[0], run(exchanges[20:], "b")[0]]
    assert_same_rows(halves, whole := run(exchanges)[0])
    read, vectors = set(), Part.vectors
    monkeypatch.setattr(Part, "vectors", lambda part, name: read.add(name) or vectors(part, name))
    both, one = (fit_detector(f, family="lookback", force=True) for f in (halves, whole))
    np.testing.assert_allclose(both.predict(whole), one.predict(whole), atol=1e-3)
    assert read == {"lookback"}
    with pytest.raises(InputError, match="another model"):
        open_features([whole, VERSION_1])


def test_a_frame_names_each_number_by_layer_head_and_metric(features_dir):
    features = load_features(features_dir)
    frame = features.to_frame()
    assert frame.shape == (40, sum(values.shape[1] for values in features.families.values()))
    assert frame.columns.names == ["family", "layer", "head", "metric"]
    by_head = features.families["copying"].reshape(40, 3, 4, 2)
    one = features.to_frame("copying").loc["q7", ("copying", 2, 1, "first_token")]
    assert one == by_head[7, 2, 1, 1]
    assert frame.xs("answer", level="metric", axis=1).loc["q1"].tolist() == [len("Lima.")]
