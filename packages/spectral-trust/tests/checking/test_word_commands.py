"""``features``, ``fit``, ``evaluate`` and ``score`` on span labels."""

import json
import shutil
from types import SimpleNamespace

import pytest

from spectral_trust import (
    InputError,
    ModelSettings,
    Verdict,
    evaluate_words,
    extract_word_features,
    fit_word_detector,
    write_answers_report,
)
from spectral_trust.detectors.evaluation import marking_figures
from spectral_trust.features.labelled import labelled
from spectral_trust.features.store import open_features
from spectral_trust.files import write_output
from spectral_trust.heads.verdict import Unsupported
from spectral_trust.words import training
from spectral_trust.words.reader import ResponseReader


def table(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.fixture
def detector_file(word_detector, tmp_path):
    return word_detector.save(tmp_path / "words.safetensors")


def test_spans_lead_from_features_to_a_detector_and_its_span_f1(
    gsp_cli, marked_rows, tiny_model_dir, tmp_path, monkeypatch
):
    monkeypatch.setattr(training, "NETWORKS", 2)
    for name, keep in (
        ("a", lambda row: row["id"] % 10 < 6),
        ("b", lambda row: row["id"] % 10 > 5),
    ):
        rows = table(tmp_path / f"{name}.jsonl", filter(keep, marked_rows))
        assert not gsp_cli(
            "features", rows, "--model", tiny_model_dir, "--out", tmp_path / name
        ).exit_code
    assert "Held-out AUROC" in gsp_cli("fit", tmp_path / "a", "--out", tmp_path / "d").stdout
    found = json.loads(
        gsp_cli("evaluate", tmp_path / "a", "--test", tmp_path / "b", "--json").stdout
    )
    assert found["results"]["hybrid"]["span_f1"] > 0.9
    assert found["results"]["length"]["span_f1"] == pytest.approx(2 * 32 / (32 + 32 * 29))
    assert "attention" in found["results"]
    assert "Span F1" in (tmp_path / "a" / "_evaluation-on-b.html").read_text()
    assert (
        "both fitted on and tested"
        in gsp_cli("evaluate", tmp_path / "a", "--test", tmp_path / "a").stderr
    )
    assert "needs per-head families" in gsp_cli("heads", tmp_path / "a").stderr


def test_span_f1_counts_the_characters_of_rows_with_known_spans():
    rows = SimpleNamespace(labels=[1, 0, 1], spans=[[(0, 10)], [], None])
    marks = [(5, 12), (0, 3), (0, 99)]
    figures = marking_figures(rows, [Verdict("", 1, True, [Unsupported(*m, "", 1)]) for m in marks])
    assert (figures["span_f1"], figures["f1"]) == pytest.approx((2 * 5 / (10 + 7 + 3), 0.8))


def test_only_new_rows_are_read_again(
    word_folder, marked_rows, tiny_model_dir, tmp_path, monkeypatch
):
    folder = shutil.copytree(word_folder, tmp_path / "words")
    seen, prepare = [], ResponseReader.prepare
    monkeypatch.setattr(
        ResponseReader, "prepare", lambda self, row: seen.append(row) or prepare(self, row)
    )
    relabelled = marked_rows[0] | {"spans": [{"start": 0, "end": 4}]}
    rows = [relabelled, *marked_rows[1:], marked_rows[0] | {"id": "new", "response": "No."}]
    summary = extract_word_features(rows, str(tiny_model_dir), folder)
    assert [row.id for row in seen] == ["new"]
    assert (summary.hallucinated, summary.faithful) == (41, 40)


def test_labels_that_no_word_explains_are_refused(
    marked_rows, tiny_model_dir, tmp_path, monkeypatch
):
    monkeypatch.setattr(training, "NETWORKS", 2)
    faithful = [row for row in marked_rows if not row["spans"]][:10]
    rows = [row | {"spans": spans} for row in faithful for spans in ([], [{"start": 0, "end": 4}])]
    extract_word_features(rows, str(tiny_model_dir), tmp_path)
    with pytest.raises(InputError, match="cannot be told from chance"):
        fit_word_detector(tmp_path)


def test_one_answer_is_printed_with_its_marks(gsp_cli, detector_file, tmp_path):
    (context := tmp_path / "context.txt").write_bytes(
        b"\xef\xbb\xbfGraz is old. It has 31 parks.\r\n"
    )
    asked = ["score", "--detector", detector_file, "--context_file", context, "--response"]
    printed = gsp_cli(*asked, "Graz is old. It has 87 parks.").stdout
    assert printed.startswith("Graz is old. It has [[87]] parks.\n\nFlagged")
    assert "\x1b" not in gsp_cli(*asked, "Graz\x1bc").stdout
    added = json.loads(gsp_cli(*asked, "Graz is old. It has 87 parks.", "--json").stdout)
    assert list(added) == [
        "probability",
        "flagged",
        "threshold",
        "unsupported",
        "sentences",
        "unchecked",
        "citations",
    ]
    assert "nothing to check against" in gsp_cli("score", "--response", "Paris").stderr


def test_the_page_shows_the_worst_first_and_evidence_on_a_click(gsp_cli, detector_file, tmp_path):
    context = "Graz is old. It has 31 parks. <img src=x onerror=alert(1)>"
    rows = [
        {"id": f"<i>{n}", "context": context, "response": f"Graz is old. It has {n} parks."}
        for n in (31, 87)
    ]
    rows = table(tmp_path / "rows.jsonl", [*rows, {"id": "bare", "context": "", "response": "No."}])
    out, report = tmp_path / "out.jsonl", tmp_path / "page.html"
    assert not gsp_cli(
        "score", rows, "--detector", detector_file, "--out", out, "--report", report
    ).exit_code
    scored = [json.loads(line) for line in out.read_text().splitlines()]
    assert [row["flagged"] for row in scored] == [False, True, None]
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.goto(report.as_uri())
        assert page.locator("h2").all_inner_texts() == ["Row <i>87", "Row <i>31"]
        page.click("article mark")
        assert page.inner_text(".source b") == scored[1]["sentences"][1]["evidence"]["text"]
        assert page.locator("img, i").count() == 0


def test_fit_displaces_no_table_or_weights(gsp_cli, word_folder, word_detector, tmp_path):
    rows = table(tmp_path / "rows.jsonl", [{"id": 1}])
    assert "is no detector" in gsp_cli("fit", word_folder, "--out", rows).stderr
    with pytest.raises(InputError, match="is no detector"):
        word_detector.save(rows)
    assert list(tmp_path.iterdir()) == [rows]


def test_new_labels_remove_every_old_evaluation(word_folder, marked_rows, tiny_model_dir, tmp_path):
    folder = shutil.copytree(word_folder, tmp_path / "words")
    page = write_output(folder / "_evaluation-on-b.html", "old", "_evaluation-on-b.html")
    with pytest.raises(InputError, match="was begun in float32"):
        extract_word_features(marked_rows, ModelSettings(str(tiny_model_dir), dtype="bf16"), folder)
    extract_word_features(marked_rows[1:], str(tiny_model_dir), folder)
    assert not page.exists()


def test_a_page_is_written_whatever_the_scores_are_called(gsp_cli, detector_file, tmp_path):
    row = {"context": "It has 31 parks.", "response": "It has 87 parks."}
    rows, page = table(tmp_path / "rows.jsonl", [row, row | {"context": ""}]), tmp_path / "a.html"
    asked = ["score", rows, "--detector", detector_file, "--report", page]
    assert not gsp_cli(*asked, "--out", tmp_path / "scores.txt").exit_code
    assert " of 1 answers" in page.read_text()
    assert "skipped row 2" in gsp_cli(*asked).stderr
    with pytest.raises(InputError, match="run `gsp-cli score`"):
        write_answers_report(rows, page)


def test_one_answer_that_spells_a_message_is_marked_in_its_text(gsp_cli, detector_file):
    message = json.dumps({"role": "assistant", "content": "Graz is old. It has 87 parks."})
    asked = ["--context", "Graz is old. It has 31 parks.", "--response", message]
    printed = gsp_cli("score", "--detector", detector_file, *asked).stdout
    assert printed.startswith("Graz is old. It has [[87]] parks.\n")


def test_one_context_is_never_on_both_sides_of_a_test(
    word_folder, marked_rows, tiny_model_dir, tmp_path
):
    rows = [
        row | {"group": f"{row['id']}-{copy}", "id": "again"}
        for row in marked_rows[6:14]
        for copy in "ab"
    ]
    extract_word_features(rows, str(tiny_model_dir), tmp_path)
    groups = labelled(open_features(tmp_path)).groups.tolist()
    assert groups[::2] == groups[1::2]
    assert len(set(groups)) == 8
    with pytest.raises(InputError, match='"again" is also fitted on'):
        evaluate_words(word_folder, test=tmp_path)
