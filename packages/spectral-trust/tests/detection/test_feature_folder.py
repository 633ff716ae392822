"""The folder of features: bad rows, interruption, other runs, and later releases."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from unittest.mock import ANY

import pyarrow.parquet as pq
import pytest

from spectral_trust.detectors.extraction import extract_features
from spectral_trust.errors import InputError, SpectralTrustError
from spectral_trust.features.store import load_features
from spectral_trust.models.identity import identify

KILLED_RUN = """
import os, signal, sys
from spectral_trust import GSPConfig, extract_features
from spectral_trust.jobs import resuming as jobs
jobs.CHUNK_ROWS, fsync, writes = 10, os.fsync, []
def die_in_the_third_part(file):
    writes.append(file)
    os.kill(os.getpid(), signal.SIGKILL) if len(writes) == 4 else fsync(file)
os.fsync = die_in_the_third_part
extract_features(sys.argv[1], GSPConfig(model_name=sys.argv[2], device="cpu"), sys.argv[3])
"""


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr("spectral_trust.jobs.resuming.CHUNK_ROWS", 10)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name != ".lock"}


def test_the_folder_is_one_parquet_table_that_loads_in_the_order_of_the_input(
    features_dir, exchanges, tiny_model, tiny_tokenizer
):
    features = load_features(features_dir)
    assert features.ids.tolist() == [row["id"] for row in exchanges]
    assert features.labels.tolist() == [row["label"] for row in exchanges]
    assert features.families["length"][:, 1].tolist() == [len(r["response"]) for r in exchanges]
    table = pq.read_table(features_dir)
    about = json.loads(table.schema.metadata[b"spectral_trust"])
    assert (len(table), about["format_version"]) == (40, 3)
    assert about["model"] == identify(tiny_model, tiny_tokenizer).to_json() | {"name": ANY}


def test_bad_rows_are_recorded_and_cost_no_other(
    exchanges, tiny_model_dir, gsp_cli, write_jsonl, tmp_path
):
    bad = [{"prompt": "x" * 3000, "response": "y"}, {"prompt": "\ud800", "response": "y"}, 7]
    path = write_jsonl(tmp_path / "a.jsonl", [exchanges[0], *bad, exchanges[1]])
    result = gsp_cli("features", path, "--model", tiny_model_dir, "--out", tmp_path / "out")
    assert "Wrote 2 of 5 rows (1 hallucinated, 1 faithful)" in result.stdout
    features = load_features(tmp_path / "out")
    assert features.ids.tolist() == ["q0", "q1"]
    assert [number for number, _ in features.skipped] == [2, 3, 4]
    assert "past the model's limit of 2048" in features.skipped[0][1]


def test_a_run_without_one_usable_row_fails_and_frees_the_folder(
    answers_file, tiny_config, tmp_path
):
    with pytest.raises(SpectralTrustError, match=r"no row could be used; row 1: .*max_length=5"):
        extract_features(answers_file, replace(tiny_config, max_length=5), tmp_path)
    assert contents(tmp_path) == {}


@pytest.mark.usefixtures("small_chunks")
def test_a_full_disk_leaves_whole_parts_and_a_rerun_gives_the_same_bytes(
    answers_file, tiny_config, tmp_path, monkeypatch
):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space left"):  # noqa: PT012
        fill = lambda done, _: done == 20 and patch.setattr(os, "fsync", full)  # noqa: E731
        extract_features(answers_file, tiny_config, tmp_path / "a", progress=fill)
    with pytest.raises(InputError, match="is unfinished"):
        load_features(tmp_path / "a")
    steps = []
    extract_features(answers_file, tiny_config, tmp_path / "a", progress=lambda *s: steps.append(s))
    extract_features(answers_file, tiny_config, tmp_path / "b")
    assert steps == [(20, 40), (30, 40), (40, 40)]
    assert contents(tmp_path / "a") == contents(tmp_path / "b")


@pytest.mark.slow
@pytest.mark.usefixtures("small_chunks")
def test_a_run_killed_while_writing_resumes_to_the_same_bytes(answers_file, tiny_config, tmp_path):
    command = [sys.executable, "-c", KILLED_RUN, answers_file, tiny_config.model_name]
    assert subprocess.run([*command, tmp_path / "a"], check=False).returncode == -signal.SIGKILL
    assert len(list((tmp_path / "a").glob(".*.partial"))) == 1
    extract_features(answers_file, tiny_config, tmp_path / "a")
    extract_features(answers_file, tiny_config, tmp_path / "b")
    assert contents(tmp_path / "a") == contents(tmp_path / "b")


def test_a_rerun_retries_rows_that_ran_out_of_memory(
    answers_file, tiny_config, tmp_path, monkeypatch
):
    from spectral_trust.features.extraction import Extractor

    extract, seen = Extractor._extract, []

    def short_of_memory(self, prepared, examples, *others):
        seen.append(examples[0].ids)
        if seen[0] in [example.ids for example in examples]:
            raise MemoryError
        return extract(self, prepared, examples, *others)

    with monkeypatch.context() as patch:
        patch.setattr(Extractor, "_extract", short_of_memory)
        extract_features(answers_file, tiny_config, tmp_path)
    assert load_features(tmp_path).skipped
    extract_features(answers_file, tiny_config, tmp_path)
    assert len(load_features(tmp_path).ids) == 40


def test_a_second_run_into_a_busy_folder_is_refused(answers_file, tiny_config, tmp_path):
    def second_run(done, total):
        with pytest.raises(InputError, match="another run is writing"):
            extract_features(answers_file, tiny_config, tmp_path)

    extract_features(answers_file, tiny_config, tmp_path, progress=second_run)
    assert len(load_features(tmp_path).ids) == 40


def test_a_folder_takes_neither_other_rows_nor_another_model(
    features_dir, answers_file, exchanges, tiny_config, other_model_dir, write_jsonl, tmp_path
):
    before = contents(features_dir)
    with pytest.raises(InputError, match="other rows"):
        extract_features(
            write_jsonl(tmp_path / "a.jsonl", [{"prompt": "p", "response": "r"}]),
            tiny_config,
            features_dir,
        )
    with pytest.raises(InputError, match=r"another model.*differ in weights"):
        extract_features(
            answers_file, replace(tiny_config, model_name=other_model_dir), features_dir
        )
    with pytest.raises(InputError, match="begun in float32"):
        extract_features(answers_file, replace(tiny_config, torch_dtype="bfloat16"), features_dir)
    assert contents(features_dir) == before


def test_a_damaged_or_later_folder_is_named_as_such(features_dir, tmp_path):
    folder = shutil.copytree(features_dir, tmp_path / "copy")
    part, manifest = folder / "part-00000.parquet", folder / "_manifest.json"
    whole = part.read_bytes()
    part.write_bytes(whole[:5000] + bytes(8) + whole[5008:])
    with pytest.raises(InputError, match=r"part-00000\.parquet is damaged"):
        load_features(folder)
    manifest.write_text('{"format_version": 4}')
    with pytest.raises(InputError, match="format version 4; upgrade"):
        load_features(folder)
