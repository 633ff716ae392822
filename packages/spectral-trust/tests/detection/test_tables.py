"""Answer tables as people save them."""

import csv
import io
import json

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from spectral_trust.detectors.score_tables import scored_rows
from spectral_trust.errors import InputError
from spectral_trust.tables.columns import Columns
from spectral_trust.tables.rows import read_rows

CLEAN = [
    ("a", 'Où; est, "Paris"?\nLine two', "東京\u2028です", 1),
    ("b", "NA", "007", 0),
]
HEADER = ["id", "prompt", "response", "label"]


def delimited(delimiter=",", header=HEADER, labels=("0", "1"), before="", after=""):
    text = io.StringIO()
    rows = [[*row[:3], labels[row[3]]] for row in CLEAN]
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows([header, *rows])
    return before + text.getvalue() + after


def json_lines(header=HEADER, label=int):
    rows = (dict(zip(header, [*row[:3], label(row[3])], strict=True)) for row in CLEAN)
    return "\n".join(json.dumps(row, ensure_ascii=False) for row in rows)


def saved(folder, name, text):
    (folder / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return folder / name


def essentials(rows):
    return [(row.id, row.prompt, row.response, row.label) for row in rows]


VARIANTS = {
    "plain.csv": delimited(),
    "bom crlf.CSV": "\ufeff" + delimited().replace("\n", "\r\n"),
    "semicolons.csv": delimited(";", labels=("0,0", "1,0")),
    "hint.csv": delimited(";", before="sep=;\n"),
    "title.csv": delimited(before='Label, and "more\n,,,\n\n', after=",,,\n\n"),
    "case.csv": delimited(header=["ID", " Prompt", "RESPONSE ", "Label"], labels=("FALSE", "TRUE")),
    "quoted.tsv": delimited("\t", labels=("0.000E+00", "1.0")),
    "bom.jsonl": "\ufeff" + json_lines(label=bool).replace("\n", "\r\n\r\n"),
    "case.jsonl": json_lines(["Id", "Prompt", "Response", "LABEL"], float),
    "array.json": f"[{json_lines().replace(chr(10), ',')}]",
}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_table_gives_the_clean_rows_however_it_was_saved(name, tmp_path):
    assert essentials(read_rows(saved(tmp_path, name, VARIANTS[name]))) == CLEAN


def test_parquet_gives_the_clean_rows(tmp_path):
    pq.write_table(
        pa.table(list(map(list, zip(*CLEAN, strict=True))), HEADER), tmp_path / "a.parquet"
    )
    assert essentials(read_rows(tmp_path / "a.parquet")) == CLEAN


def test_an_open_quotation_in_unquoted_tsv_swallows_no_row(tmp_path):
    text = 'prompt\tresponse\n"Hello\tone\nsaid he"\t"two" or so\n'
    rows = read_rows(saved(tmp_path, "a.tsv", text))
    assert [(r.prompt, r.response) for r in rows] == [
        ('"Hello', "one"),
        ('said he"', '"two" or so'),
    ]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "prompt,response,label\np,r,0\np,r,maybe", 'row 3: "label" is "maybe"'),
        ("a.csv", "prompt,response,label\np,r,0.5", '"label" is "0.5"'),
        ("a.csv", "question,response\np,r", 'no column "prompt" .it has question, response'),
        ("a.csv", "prompt,Prompt,response\np,q,r", 'two columns named "prompt"'),
        ("a.csv", 'prompt,response\np,"never closed\nq,r', "row 2: a quoted cell is malformed"),
        ("a.csv", "prompt,response\né,r".encode("cp1252"), "not UTF-8"),
        ("a.csv", "", "has no rows"),
        ("a.jsonl", "{" * 100_000, "not valid JSON"),
        ("a.json", "[" * 100_000, "not valid JSON"),
        ("a.json", '{"prompt": {"0": "p"}, "response": {"0": "r"}}', 'orient="records"'),
        ("a.parquet", "prompt", "not a Parquet file"),
        ("a.xls", "prompt", "expected a .jsonl"),
    ],
    ids=range(12),
)
def test_an_unreadable_or_ambiguous_table_names_the_cause(name, content, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read_rows(saved(tmp_path, name, content))


def test_a_bad_row_is_marked_and_the_rest_are_read(tmp_path):
    lines = ['{"prompt": "p", "response": "r"}', '{"prompt": "p", "resp', "[1]", '{"prompt": "p"}']
    errors = [row.error for row in read_rows(saved(tmp_path, "a.jsonl", "\n".join(lines)))]
    assert errors[0] is None
    assert "not valid JSON" in errors[1]
    assert errors[2:] == ["expected a JSON object", "the response is empty"]
    shifted = read_rows(saved(tmp_path, "a.csv", "prompt,response\np,r\np,one, two\n"))[1]
    assert "3 cells under 2 columns" in shifted.error


def test_other_columns_and_label_values_are_mapped(tmp_path):
    path = saved(tmp_path, "a.csv", "Doc,Q,Said,Verdict\nd {Q},q,r,Bad\nd,q,r,good\nd,q,r,meh\n")
    names = {"response": "said", "label": "verdict", "group": "doc", "faithful": "Good"}
    rows = read_rows(path, Columns(template='{doc} {"x": 1} {q}', hallucinated="bad", **names))
    assert rows[0].prompt == 'd {Q} {"x": 1} q'
    assert [(row.label, row.group) for row in rows] == [(1, "d {Q}"), (0, "d"), (None, "d")]
    assert rows[2].error == 'left out: "verdict" is "meh"'
    assert read_rows(path, Columns(["doc", "q"], hallucinated="bad", **names))[1].prompt == "d\n\nq"
    with pytest.raises(InputError, match='no row has the label "bda"'):
        read_rows(path, Columns("q", hallucinated="bda", **names))


def test_messages_may_end_with_the_response_and_equal_prompts_share_a_group(tmp_path, write_jsonl):
    asked = [{"role": "user", "content": "Hi"}]
    rows = [
        {"messages": [*asked, {"role": "assistant", "content": "Hello"}]},
        {"messages": json.dumps(asked), "response": "Hello"},
        {"prompt": "Bye", "response": "Hello"},
    ]
    first, second, third = read_rows(write_jsonl(tmp_path / "a.jsonl", rows))
    assert (first.prompt, first.response) == (second.prompt, second.response) == (asked, "Hello")
    assert first.group == second.group != third.group


ASKED = [{"role": "user", "content": "Hi"}]
ANSWERED = {"role": "assistant", "content": "Hello"}


@pytest.mark.parametrize(
    "cells",
    [
        {"messages": [*ASKED, ANSWERED], "response": "Hello"},
        {"messages": [*ASKED, ANSWERED | {"content": [{"type": "text", "text": "Hello"}]}]},
        {"prompt": ASKED, "response": [ANSWERED]},
        {"prompt": json.dumps(ASKED), "response": ["Hello"]},
        {"messages": str(ASKED), "response": ANSWERED},
    ],
)
def test_the_response_is_its_text_and_never_also_part_of_the_prompt(cells, tmp_path, write_jsonl):
    path = write_jsonl(tmp_path / "a.jsonl", [cells])
    assert [(row.prompt, row.response) for row in read_rows(path)] == [(ASKED, "Hello")]
    assert read_rows(path, responses=False)[0].prompt == ASKED


def test_a_row_with_two_answers_is_skipped_and_text_like_a_list_stays(tmp_path, write_jsonl):
    cells = [
        {"messages": [*ASKED, ANSWERED], "response": "Bye"},
        {"prompt": "Hi", "response": ["Hello", "Bye"]},
        {"prompt": '[{"a": 1}]', "response": '["Hello"]'},
    ]
    other, several, text = read_rows(write_jsonl(tmp_path / "a.jsonl", cells))
    assert "another answer" in other.error
    assert "a list of 2" in several.error
    assert (text.prompt, text.response) == ('[{"a": 1}]', '["Hello"]')


def test_logged_tool_calls_are_the_response(tmp_path, write_jsonl):
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": '{"x": 1}'}}
    messages = [*ASKED, {"role": "assistant", "content": None, "tool_calls": [call]}]
    [row] = read_rows(write_jsonl(tmp_path / "a.jsonl", [{"messages": messages}]))
    assert row.response == '{"name": "f", "arguments": {"x": 1}}'


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_tools_saved_by_pandas_are_those_that_were_given(kind, tmp_path):
    tools = [[{"name": name, "parameters": {name: {"optional": True}}}] for name in "fg"]
    table = pd.DataFrame({"prompt": "p", "response": "r", "tools": tools})
    getattr(table, f"to_{kind}")(tmp_path / f"a.{kind}")
    assert [row.tools for row in read_rows(tmp_path / f"a.{kind}")] == tools


def test_parquet_text_stored_as_bytes_is_text(tmp_path):
    pq.write_table(pa.table({"prompt": ["Où".encode()], "response": [b"r"]}), tmp_path / "a.pq")
    assert essentials(read_rows(tmp_path / "a.pq")) == [("1", "Où", "r", None)]


def test_only_an_earlier_runs_error_is_cleared_by_success(tmp_path, write_jsonl):
    own = {"prompt": "p", "response": "r", "error": "of the user's"}
    failed = {"probability": None, "flagged": None}
    rows = read_rows(write_jsonl(tmp_path / "a.jsonl", [own, own | failed]))
    scored = scored_rows(rows, [{"probability": 0.5}] * 2)
    assert ["error" in row for row in scored] == [True, False]


def test_begin_is_read_as_it_is(shared_data):
    columns = Columns(
        ["knowledge", "message"],
        label="begin_label",
        group="knowledge",
        hallucinated="Not fully attributable",
        faithful="Fully attributable",
    )
    path = shared_data / "answers" / "begin_wow.tsv"
    cells = [line.split("\t") for line in path.read_text("utf-8").strip().split("\n")[1:]]
    meaning = {"Fully attributable": 0, "Not fully attributable": 1, "Generic": None}
    expected = [(row[4], meaning[row[5]]) for row in cells]
    assert [(row.response, row.label) for row in read_rows(path, columns)] == expected


def test_merged_group_cells_are_refused_rather_than_guessed(tmp_path):
    path = tmp_path / "merged.csv"
    path.write_text("group,prompt,response,label\nParis,a,b,0\n,c,d,1\n")
    with pytest.raises(InputError, match="row 3: the group is empty"):
        read_rows(path)
    assert len(read_rows(path, labels=False)) == 2


@pytest.mark.parametrize(
    "columns",
    [Columns(template="{prompt} {Label}"), Columns(prompt=["prompt", "id"], response="id")],
)
def test_a_prompt_may_hold_neither_the_response_nor_the_label(columns, tmp_path):
    with pytest.raises(InputError, match="which is to be judged"):
        read_rows(saved(tmp_path, "a.csv", delimited()), columns)
