"""What scoring, calibrating and a folder of token states do with a user's rows and files."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest

from spectral_trust import (
    InputError,
    calibrate,
    extract_word_features,
    score_answers,
)
from spectral_trust.features.manifest import read_manifest
from spectral_trust.features.store import open_features
from spectral_trust.fingerprints import digest
from spectral_trust.words.reader import ResponseReader

FAULTS = Path(__file__).with_name("faults")
ROW = {"context": "Graz is old. It has 31 parks.", "response": "Graz is old. It has 87 parks."}


def read_lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def all_bytes(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


@pytest.fixture
def detector_file(word_detector, tmp_path):
    return word_detector.save(tmp_path / "words.safetensors")


@pytest.fixture
def read_rows(monkeypatch):
    """The responses that reach the model."""
    seen, read = [], ResponseReader.read
    monkeypatch.setattr(
        ResponseReader,
        "read",
        lambda self, rows: seen.extend(row.exchange.response for row in rows) or read(self, rows),
    )
    return seen


def test_the_users_own_columns_are_kept_and_an_earlier_verdict_is_not(
    word_detector, tmp_path, caplog
):
    [own] = read_lines(FAULTS / "own_columns.jsonl")
    failing = own | {"response": "", "error": "mine", "input_error": "also mine"}
    score_answers([own, failing], word_detector, tmp_path / "a.jsonl")
    scored, failed = first = read_lines(tmp_path / "a.jsonl")
    kept = {"input_flagged": "reviewer: yes", "input_sentences": 1, "input_Probability": 0.4}
    assert kept.items() <= scored.items()
    assert (
        kept | {"input_input_error": "mine", "input_error": "also mine"}
    ).items() <= failed.items()
    assert '"flagged" as "input_flagged"' in caplog.text
    score_answers(first, word_detector, tmp_path / "b.jsonl")
    assert read_lines(tmp_path / "b.jsonl") == first


@pytest.mark.parametrize("is_ours", [False, True])
def test_a_flag_that_someone_may_have_set_is_kept(is_ours, checker, word_detector, tmp_path):
    earlier = checker.check(**ROW).to_dict() if is_ours else {"probability": 0.25}
    score_answers([ROW | earlier | {"flagged": False}], word_detector, tmp_path / "a.jsonl")
    [row] = read_lines(tmp_path / "a.jsonl")
    assert (row["flagged"], row["input_flagged"]) == (True, False)
    assert ("input_probability" in row) != is_ours


@pytest.mark.parametrize("damage", [lambda whole: whole[:-9], lambda _: b"", lambda _: b"[1]"])
def test_the_rows_of_a_damaged_resume_file_are_scored_again(
    damage, marked_rows, word_detector, tmp_path, read_rows, monkeypatch
):
    def interrupt(done, _):
        if done == 4:
            raise KeyboardInterrupt

    monkeypatch.setattr("spectral_trust.jobs.resuming.CHUNK_ROWS", 2)
    with pytest.raises(KeyboardInterrupt):
        score_answers(marked_rows[:6], word_detector, tmp_path / "a.jsonl", progress=interrupt)
    first, _ = tmp_path.glob(".a.jsonl.chunks/*/rows-*")
    first.write_bytes(damage(first.read_bytes()))
    read_rows.clear()
    assert not score_answers(marked_rows[:6], word_detector, tmp_path / "a.jsonl").skipped
    assert len(read_rows) == 4
    assert [path.name for path in tmp_path.iterdir()] == ["a.jsonl"]


def test_one_answer_or_a_page_alone_leaves_no_file_behind(gsp_cli, detector_file, tmp_path):
    cache = Path(os.environ["SPECTRAL_TRUST_CACHE"])
    (table := tmp_path / "rows.jsonl").write_text(json.dumps(ROW))
    page = "score", table, "--detector", detector_file, "--report", tmp_path / "page.html"
    assert not gsp_cli(*page).exit_code
    before = {*cache.rglob("*"), *tmp_path.iterdir()}
    one = "--context", ROW["context"], "--response", ROW["response"]
    assert "[[87]]" in gsp_cli("score", "--detector", detector_file, *one).stdout
    assert not gsp_cli(*page).exit_code
    assert {*cache.rglob("*"), *tmp_path.iterdir()} == before


def test_a_head_of_words_checks_turns_and_citations_and_refuses_a_stream(checker):
    passages = ["Graz is old. It has 31 parks.", "Graz is old. It has 12 parks."]
    response = "Graz is old. It has 31 parks [1]. Graz is old. It has 87 parks [2]."
    citations = checker.check(context=passages, response=response).citations
    assert [(one.passage, one.supports) for one in citations] == [(0, True), (1, False)]
    messages = [{"role": "system", "content": passages[0]}]
    for parks in (87, 31):
        messages += [{"role": "assistant", "content": f"Graz is old. It has {parks} parks."}]
    assert not checker.check(messages=messages).flagged
    verdict = checker.check(messages=messages, every_turn=True)
    assert [verdict.flagged, *(turn.verdict.flagged for turn in verdict.turns)] == [
        True,
        True,
        False,
    ]
    with pytest.raises(InputError, match="cannot follow a stream"):
        checker.stream(context=passages)


def test_swapped_labels_give_no_detector(marked_rows, word_detector):
    rows = [{**row, "spans": None, "label": int(not row["spans"])} for row in marked_rows[:20]]
    with pytest.raises(InputError, match="seem swapped"):
        calibrate(rows, word_detector)
    assert calibrate([row | {"label": 1 - row["label"]} for row in rows], word_detector).auroc > 0.9


@pytest.mark.slow
def test_the_shipped_detector_is_not_calibrated_on_swapped_labels(gsp_cli, tmp_path):
    done = gsp_cli("calibrate", FAULTS / "inverted_labels.jsonl", "--out", tmp_path / "d")
    assert (done.exit_code, list(tmp_path.iterdir())) == (1, [])
    assert "seem swapped" in done.stderr


def test_a_limit_on_length_skips_rows_and_changes_no_kind(gsp_cli, tiny_model_dir, tmp_path):
    rows = read_lines(FAULTS / "word_rows.jsonl")
    rows[2]["context"] *= 9
    (table := tmp_path / "rows.json").write_text(json.dumps(rows))
    gsp_cli(
        "features", table, "--model", tiny_model_dir, "--out", tmp_path / "f", "--max-length", 99
    )
    features = open_features(tmp_path / "f")
    assert (features.kind, len(features.states)) == ("words", len(rows) - 1)
    assert [(line, "past max_length=99" in cause) for line, cause in features.skipped] == [
        (3, True)
    ]


def test_a_row_that_leaves_the_table_takes_its_text_along(tiny_model_dir, tmp_path):
    rows = read_lines(FAULTS / "word_rows.jsonl")
    rows[0] |= {"id": "private name"}
    extract_word_features(rows, tiny_model_dir, tmp_path)
    assert b"In 1878." in all_bytes(tmp_path)
    extract_word_features(rows[1:], tiny_model_dir, tmp_path)
    assert not re.search(rb"In 1878\.|private name", all_bytes(tmp_path))


def test_a_deleted_file_of_states_is_read_again(
    word_folder, marked_rows, tiny_model_dir, tmp_path, read_rows
):
    folder = shutil.copytree(word_folder, tmp_path / "words")
    open_features(folder).states[3].unlink()
    extract_word_features(marked_rows, tiny_model_dir, folder)
    assert read_rows == [marked_rows[3]["response"]]


def test_a_rerun_takes_over_the_files_of_an_old_folder(
    word_folder, marked_rows, tiny_model_dir, tmp_path, read_rows
):
    new, model, listed = open_features(word_folder), read_manifest(word_folder).model.to_json(), []
    (tmp_path / "rows").mkdir()
    for row, path in zip(marked_rows[:3], new.states, strict=False):
        key = digest([model, [row["context"]], "", row["response"]])
        shutil.copy(path, tmp_path / "rows" / f"{key}.safetensors")
        about = {"id": "", "group": "g", "sentences": [], "task": "", "label": 0, "spans": []}
        listed.append(about | {"key": key, "context": digest([row["context"]])})
    index = {"format_version": 1, "model": model, "rows": listed}
    (tmp_path / "_words.json").write_text(json.dumps(index))
    extract_word_features(marked_rows[1:4], tiny_model_dir, tmp_path)
    assert read_rows == [marked_rows[3]["response"]]
    assert open_features(tmp_path).ids.tolist() == ["1", "2", "3"]
    assert marked_rows[0]["response"].encode() not in all_bytes(tmp_path)
