"""``score`` takes a table through memory a window at a time."""

import csv
import gc
import json
import threading

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from spectral_trust import InputError, fit_detector, score_answers
from spectral_trust.jobs.engines import Worker
from spectral_trust.jobs.overlap import write_behind
from spectral_trust.tables.records import Record
from spectral_trust.tables.rows import Row


@pytest.fixture(scope="module")
def detector(features_dir):
    return fit_detector(features_dir)


@pytest.fixture
def small_windows(monkeypatch):
    for name, rows in [("jobs.resuming.CHUNK_ROWS", 4), ("jobs.resuming.WINDOW_ROWS", 8)]:
        monkeypatch.setattr(f"spectral_trust.{name}", rows)
    monkeypatch.setattr("spectral_trust.tables.rows._MOST_HELD", 8)


def saved(rows, path):
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    elif path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    else:
        with path.open("w", newline="") as file:
            writer = csv.DictWriter(file, rows[0], delimiter="," if path.suffix == ".csv" else "\t")
            writer.writeheader()
            writer.writerows(rows)
    return path


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "tsv", "parquet"])
def test_few_rows_are_in_memory_and_the_scores_are_those_of_the_whole_table(
    suffix, exchanges, detector, read_jsonl, tmp_path, request
):
    def alive():
        return sum(type(one) in (Row, Record) for one in gc.get_objects())

    table, counts = saved(exchanges * 3, tmp_path / f"rows.{suffix}"), []
    whole = score_answers(table, detector, tmp_path / "whole.jsonl")
    request.getfixturevalue("small_windows")
    gc.collect()
    before = alive()
    windowed = score_answers(
        table,
        detector,
        tmp_path / "windowed.jsonl",
        progress=lambda done, _: done % 60 or counts.append(alive() - before),
    )
    assert 0 < max(counts) < 60
    assert windowed.auroc == pytest.approx(whole.auroc, abs=0.01)
    assert (windowed.rows, windowed.hallucinated, windowed.misses) == (120, 42, whole.misses)
    for ours, theirs in zip(read_jsonl(windowed.path), read_jsonl(whole.path), strict=True):
        assert ours == pytest.approx(theirs, abs=1e-4)


def test_a_table_may_grow_during_a_run_and_one_that_changes_is_resumed(
    small_windows, exchanges, detector, read_jsonl, tmp_path
):
    table, out = saved(exchanges, tmp_path / "rows.jsonl"), tmp_path / "out.jsonl"

    def at_the_end(rows):
        return lambda done, total: done == total and saved(rows, table)

    assert score_answers(table, detector, out, progress=at_the_end(exchanges * 2)).rows == 40
    edited, reports = [*exchanges[:39], exchanges[0]], []
    with pytest.raises(InputError, match="the table changed while it was being read"):
        score_answers(saved(exchanges, table), detector, out, progress=at_the_end(edited))
    score_answers(table, detector, out, progress=lambda done, _: reports.append(done))
    assert reports == [39, 40]
    assert [row["id"] for row in read_jsonl(out)] == [row["id"] for row in edited]


def test_a_chunk_is_computed_while_the_next_is_prepared_and_the_last_is_written():
    all_three, caller = threading.Barrier(3, timeout=60), threading.current_thread()

    def prepare(rows):
        def compute():
            assert threading.current_thread() is caller
            return [all_three.wait()] if rows == ["second"] else []

        if rows == ["third"]:
            all_three.wait()
        return compute

    def write(computed):
        index, rows, _ = computed
        if rows == ["first"]:
            all_three.wait()
        return index

    written = []
    write_behind(
        Worker(None, prepare).run([["first"], ["second"], ["third"]]), write, written.append
    )
    assert written == [0, 1, 2]


def test_an_engine_is_for_a_table(gsp_cli):
    result = gsp_cli("score", "--context", "a", "--response", "b", "--engine", "ray")
    assert (result.exit_code, "are for a table" in result.stderr) == (1, True)
