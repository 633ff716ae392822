"""One exchange from a row's cells, and tables of every origin."""

import gzip
import json
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from spectral_trust.answering.labelling import judge_response
from spectral_trust.errors import InputError
from spectral_trust.exchange import Exchange
from spectral_trust.tables.columns import Columns
from spectral_trust.tables.forms import read_exchange
from spectral_trust.tables.rows import Row, read_rows

FAULTS = Path(__file__).parent / "faults"
ROWS = [
    {"id": "007", "context": ["Où; a", 'b "c"'], "question": "NA", "response": "12", "spans": []},
    {"id": "b", "context": ["d\ne"], "question": "Q?", "response": "It is", "spans": [[3, 5]]},
]
SAVERS = {
    "a.csv": lambda frame, path: frame.to_csv(path),
    "a.csv.gz": lambda frame, path: frame.to_csv(path, index=False),
    "a.jsonl.GZ": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "a.xlsx": lambda frame, path: frame.to_excel(path, startrow=2),
    "a.parquet": lambda frame, path: frame.to_parquet(path),
    "table.json": lambda frame, path: frame.to_json(path, orient="table"),
}


def turn(role, content):
    return {"role": role, "content": content}


def essentials(rows):
    return [(r.id, r.prompt, r.passages, r.question, r.response, r.spans, r.label) for r in rows]


@pytest.mark.parametrize("name", SAVERS)
def test_a_saved_table_reads_as_the_list_and_the_frame_do(name, tmp_path):
    expected = [
        ("007", 'Où; a\n\nb "c"\n\nNA', ["Où; a", 'b "c"'], "NA", "12", [], 0),
        ("b", "d\ne\n\nQ?", ["d\ne"], "Q?", "It is", [[3, 5]], 1),
    ]
    frame = pd.DataFrame(ROWS)
    frame["context"] = frame["context"].map(np.array)  # as pandas reads lists from Parquet
    SAVERS[name](frame, tmp_path / name)
    for table in (tmp_path / name, ROWS, frame.set_index("id")):
        assert essentials(read_rows(table)) == expected


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.xlsx", b"prompt", "not an Excel workbook"),
        ("a.csv.gz", gzip.compress(b"prompt,response\np,r")[:-9], "not a whole gzip file"),
        ("a.json", b'{"a": [{"prompt": "p"}], "b": [{"prompt": "q"}]}', "several tables"),
    ],
    ids=range(3),
)
def test_a_damaged_or_ambiguous_file_names_the_cause(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_rows(tmp_path / name)


def test_the_table_is_found_behind_a_sheet_of_notes(tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame({"Notes": ["none"]}).to_excel(book, sheet_name="About")
        cells = {"prompt": "When?", "response": [pd.Timestamp("2020-05-01"), 1889], "label": True}
        pd.DataFrame(cells).to_excel(book, sheet_name="Data")
    rows = read_rows(tmp_path / "a.xlsx")
    assert [(row.response, row.label) for row in rows] == [("2020-05-01", 1), ("1889", 1)]


def test_files_that_were_once_misread_give_the_right_rows():
    def read(name, columns=None):
        rows = read_rows(FAULTS / name, columns)
        return [(row.response, row.label) if not row.error else row.number for row in rows]

    assert read("chat_in_cell.csv")[:2] == [("The kettle is red.", 0), ("The kettle is black.", 1)]
    assert read("table_in_prompt.csv") == [("1", 0), ("c", 1)]
    assert read("unquoted_line_break.csv") == [2, 3, ("y", 0)]
    assert read("wrapped.json") == [("The door is green.", 1)]
    for columns in (None, Columns(label="spans")):
        assert [label for _, label in read("span_labels.jsonl", columns)] == [1, 0]
    columns = Columns("Question", answers="Correct Answers")
    [row] = read_rows(FAULTS / "semicolons.csv", columns, responses=False)
    assert judge_response(Exchange(prompt="?", response="It is white."), row.answers).label == 0


def test_a_line_break_in_the_last_column_spoils_the_row_that_it_cut(tmp_path):
    (tmp_path / "a.csv").write_text("id,prompt,response\n1,p,first\nsecond\n2,q,whole\n")
    assert [row.response for row in read_rows(tmp_path / "a.csv") if not row.error] == ["whole"]


@pytest.mark.parametrize(
    ("cells", "prompt", "passages", "question"),
    [
        ({"prompt": "A. Q?"}, "A. Q?", {0: "A. Q?"}, ""),
        ({"context": "A."}, "A.", {0: "A."}, ""),
        (
            {"context": ["A.", " ", "B."], "prompt": "Q?"},
            "A.\n\nB.\n\nQ?",
            {0: "A.", 2: "B."},
            "Q?",
        ),
        ({"context": "A.", "prompt": "Q? A.", "question": "Q?"}, "Q? A.", {0: "A."}, "Q?"),
        ({"context": "[1, 2]", "question": "Q?"}, "[1, 2]\n\nQ?", {0: "[1, 2]"}, "Q?"),
        ({"context": [], "prompt": "Q?"}, "Q?", {}, ""),
        (
            {"context": "A.", "messages": [turn("user", "Q?")]},
            [turn("user", "A.\n\nQ?")],
            {0: "A.", 1: "Q?"},
            "Q?",
        ),
    ],
)
def test_a_context_is_part_of_the_prompt_once(cells, prompt, passages, question):
    found = read_exchange(cells | {"response": "R"})
    assert (found.prompt, found.question) == (prompt, question)
    assert dict(zip(found.passage_indices, found.passages, strict=True)) == passages


def test_every_turn_but_the_assistants_is_a_passage():
    call = {"role": "assistant", "content": None, "tool_calls": [{"name": "f", "arguments": {}}]}
    chat = [turn("user", "Hi"), turn("assistant", "Made up"), turn("user", "Price?"), call]
    found = read_exchange(
        {"messages": [*chat, turn("tool", {"price": 12}), turn("assistant", "12")]}
    )
    assert (found.passages, found.passage_indices) == (["Hi", "Price?", '{"price": 12}'], [0, 2, 4])
    assert (found.question, found.response) == ("Price?", "12")


def test_a_turn_that_holds_the_passage_too_is_not_the_question():
    chat = [turn("system", "Be brief."), turn("user", "The door is red. What colour is it?")]
    assert read_exchange({"messages": chat, "response": "Red"}).question == ""


def test_named_prompt_columns_keep_their_layout_and_say_what_they_leave_out(caplog):
    cells = [{"context": "A.", "question": "Q?", "response": "R"}]
    assert read_rows(cells, Columns(["question", "context"]))[0].prompt == "Q?\n\nA."
    assert read_rows(cells, Columns("question", context="context"))[0].prompt == "A.\n\nQ?"
    assert not caplog.text
    assert read_rows(cells, Columns("question"))[0].prompt == "Q?"
    assert "leave out the context" in caplog.text


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"question": "Q?"}, "has no context"),
        ({"prompt": "[{'role': 'user', 'content': 'cut"}, "must be a JSON list"),
        ({"prompt": "p", "response": "[{'role': 'assistant', 'content': 'cut"}, "not valid"),
        ({"messages": [turn("user", [{"type": "image_url"}])]}, 'kind "image_url"'),
        ({"prompt": "p", "context": "c", "raw_prompt": True}, "already holds any context"),
        ({"prompt": object()}, "expected text"),
    ],
)
def test_a_row_that_cannot_be_shown_as_given_is_refused(cells, message):
    with pytest.raises(InputError, match=message):
        read_exchange({"response": "R"} | cells)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ({"spans": [{"start": 6, "end": 9, "text": "red"}, ["0", 2.0]]}, ([[0, 2], [6, 9]], 1)),
        ({"spans": "", "label": 0}, (None, 0)),
        ({"spans": [], "label": "NaN"}, ([], 0)),
        ({"spans": [], "label": 1}, (None, 1)),
        ({"spans": [[0, 2]], "label": 0}, "label says faithful"),
        ({"spans": [[6, 10]]}, "9 characters"),
        ({"spans": [[2, 2]]}, "9 characters"),
        ({"spans": [{"start": 5, "end": 8, "text": "red"}]}, 'not "red"'),
        ({"spans": ["red"]}, "whole numbers"),
    ],
)
def test_spans_give_the_label_and_must_lie_in_the_response(cells, expected):
    [row] = read_rows([{"prompt": "p", "response": "It is red", "Task": "qa"} | cells])
    assert expected in row.error if row.error else (row.spans, row.label) == expected
    assert row.cell("task") == "qa"
    assert Row(**json.loads(json.dumps(asdict(row)))) == row


@pytest.mark.parametrize(
    "context", [Path("a.txt"), [Path("a.txt")], (text for text in "ab"), {"a"}, ["a", object()]]
)
def test_an_object_is_refused_and_not_read_as_its_name(context):
    with pytest.raises(InputError, match="expected text"):
        read_exchange({"context": context, "response": "Yes."})


def test_parquets_unmarked_strings_are_written_back_as_text(tmp_path):
    pd.DataFrame([{"context": "Où".encode(), "response": b"Here"}]).to_parquet(tmp_path / "a.pq")
    [row] = read_rows(tmp_path / "a.pq")
    assert row.with_cells() == {"context": "Où", "response": "Here"}
