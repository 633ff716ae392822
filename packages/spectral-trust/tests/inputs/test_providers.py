"""One chat in every provider's form, and the tables of RAGAS, DeepEval and Excel."""

import json
from datetime import date, datetime, time, timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spectral_trust.errors import InputError
from spectral_trust.exchange import Source, ToolCall
from spectral_trust.tables.forms import read_exchange
from spectral_trust.tables.rows import read_rows
from spectral_trust.tables.workbooks import shown

FAULTS = Path(__file__).parent / "faults"
ARGS = {"orderId": 7}
CALL = {"id": "c", "type": "function", "function": {"name": "f", "arguments": '{"orderId": 7}'}}


def turn(role, content, **others):
    return {"role": role, "content": content, **others}


def text(value, kind="text", **others):
    return {"type": kind, "text": value, **others}


def live(value):
    return SimpleNamespace(model_dump=lambda: value)


OPENAI = [
    turn("user", "Where?"),
    turn("assistant", None, tool_calls=[CALL]),
    turn("tool", "Done.\nIn Oslo.", tool_call_id="c"),
]
LANGCHAIN = [
    {"type": "human", "content": "Where?", "additional_kwargs": {}},
    {"type": "ai", "content": [], "tool_calls": [{"name": "f", "args": ARGS, "id": "c"}]},
    {"type": "tool", "content": "Done.\nIn Oslo.", "tool_call_id": "c", "status": "success"},
]
PARTS = [text("Done."), text("In Oslo.")]
CHATS = {
    "openai": [turn("User", [text("Where?")]), OPENAI[1], turn("tool", PARTS, tool_call_id="c")],
    "responses": [
        turn("user", [text("Where?", "input_text")], type="message"),
        {"type": "function_call", "id": "fc", "call_id": "c", **CALL["function"]},
        {"type": "function_call_output", "call_id": "c", "output": "Done.\nIn Oslo."},
    ],
    "anthropic": [
        OPENAI[0],
        turn("assistant", [{"type": "tool_use", "id": "c", "name": "f", "input": ARGS}]),
        turn("user", [{"type": "tool_result", "tool_use_id": "c", "content": PARTS}]),
    ],
    "bedrock": [
        turn("user", [{"text": "Where?"}, {"cachePoint": {"type": "default"}}]),
        turn("assistant", [{"toolUse": {"toolUseId": "c", "name": "f", "input": ARGS}}]),
        turn(
            "user", [{"toolResult": {"toolUseId": "c", "content": [{"text": "Done.\nIn Oslo."}]}}]
        ),
    ],
    "langchain": LANGCHAIN,
    "live": list(map(live, LANGCHAIN)),
    "messages_to_dict": [{"type": m["type"], "data": m} for m in LANGCHAIN],
    "dumpd": [{"lc": 1, "type": "constructor", "id": ["x"], "kwargs": m} for m in LANGCHAIN],
    "in a cell": repr(LANGCHAIN),
}


@pytest.mark.parametrize("name", CHATS)
def test_every_providers_chat_is_read_as_openais(name):
    found = read_exchange({"messages": CHATS[name], "response": "Oslo."})
    assert (found.prompt, found.passage_indices) == (OPENAI, [0, 2])
    assert found.sources == [Source("user"), Source("tool", ToolCall("c", "f", ARGS))]


def test_results_without_ids_find_their_calls_and_keep_their_messages_position():
    calls = [{"functionCall": {"name": "f", "args": {"city": city}}} for city in ("Rome", "Oslo")]
    results = [{"functionResponse": {"name": "f", "response": {k: 1}}} for k in ("c", "error")]
    chat = [{"parts": ["Warm?"]}, {"role": "model", "parts": calls}, {"parts": results}]
    system = {"parts": [{"text": "Be brief."}]}
    found = read_exchange(
        {"contents": chat, "systemInstruction": system, "context": "A.", "response": "No."}
    )
    assert list(zip(found.passage_indices, found.passages, found.sources, strict=True)) == [
        (0, "A.", Source("context")),
        (4, "Be brief.", Source("system")),
        (1, "Warm?", Source("user")),
        (3, '{"c": 1}', Source("tool", ToolCall(None, "f", {"city": "Rome"}))),
        (3, '{"error": 1}', Source("tool", ToolCall(None, "f", {"city": "Oslo"}), is_error=True)),
    ]


def test_an_attached_text_is_context_and_a_tools_own_records_stay_whole():
    document = {"type": "document", "title": "T", "source": {"type": "text", "data": "A."}}
    records = [{"type": "file", "name": "a"}, {"text": "B.", "year": 1}]
    chat = [turn("user", [document, text("Q?")]), turn("tool", records)]
    found = read_exchange({"messages": chat, "response": "R"})
    assert found.passages == ["T\nA.", "Q?", json.dumps(records)]
    assert [source.kind for source in found.sources] == ["context", "user", "tool"]


@pytest.mark.parametrize("role", ["ai", "model", "Assistant", "AI", "bot"])
def test_an_answer_never_supports_itself(role):
    found = read_exchange({"messages": [turn("human", "Q?"), turn(role, "Wrong.")]})
    assert (found.passages, found.response) == (["Q?"], "Wrong.")


@pytest.mark.parametrize(("system", "passages"), [("It is red.", 2), ("gpt-4o", 1), ("RAG v2", 1)])
def test_a_system_column_is_a_prompt_unless_it_names_a_system(system, passages):
    found = read_exchange({"system": system, "context": "A.", "question": "Q?", "response": "R"})
    assert (found.passages, found.question) == (["A.", system][:passages], "Q?")


SAID = turn("assistant", [text("It is red.", "output_text")], type="message")
RESPONSES = [
    {"choices": [{"message": turn("assistant", None, refusal="It is red.")}]},
    {"object": "response", "output": [{"type": "reasoning", "summary": []}, SAID]},
    [{"type": "reasoning", "content": None}, SAID],
    [{"type": "thinking", "thinking": "Hm"}, text("It is red.")],
    [text("It is "), text("re", citations=[{}]), text("d.")],
    {"output": {"message": turn("assistant", [{"reasoningContent": {}}, {"text": "It is red."}])}},
    {"candidates": [{"content": {"parts": [{"text": "It is red."}], "role": "model"}}]},
    {"model": "m", "message": turn("assistant", "It is red.", thinking="Hm"), "done": True},
    {"type": "ai", "content": "It is red.", "tool_calls": []},
]


@pytest.mark.parametrize("response", RESPONSES)
def test_every_providers_reply_gives_its_text(response):
    for form in (response, live(response), json.dumps(response)):
        assert read_exchange({"context": "A.", "response": form}).response == "It is red."


def test_what_a_provider_retrieved_within_a_response_supports_it():
    search = {"type": "file_search_call", "id": "s", "queries": ["q"], "results": [{"text": "A."}]}
    found = read_exchange({"input": "Q?", "response": {"output": [search, SAID]}})
    assert (found.passages, found.response) == (["Q?", "A."], "It is red.")
    assert found.sources[1].call == ToolCall("s", "file_search", {"queries": ["q"]})


@pytest.mark.parametrize(
    "response",
    [
        '{"type": "text", "text": "a"}',
        '{"role": "admin", "content": "a"}',
        '{"choices": [{"a": 1}]}',
    ],
)
def test_json_that_a_model_wrote_stays_text(response):
    assert read_exchange({"context": "A.", "response": response}).response == response


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ({"messages": [turn("narrator", "A.")]}, 'role "narrator"'),
        ({"messages": [turn("user", [text("A."), {"type": "input_audio"}])]}, '"input_audio"'),
        ({"messages": [turn("user", [{"image": {"format": "png"}}])]}, '"image"'),
        ({"messages": [turn("user", "A.", images=["aGk="])]}, '"images"'),
        ({"messages": [turn("tool", [{"type": "image", "source": {}}])]}, '"image"'),
        ({"messages": [turn("user", [{"type": "document", "source": {}}])]}, '"document"'),
        ({"input": [OPENAI[0], {"type": "item_reference", "id": "a"}]}, '"item_reference"'),
        ({"response": [text("A."), {"type": "hologram"}]}, '"hologram"'),
        ({"response": {"result": "A.", "score": 1}}, "keys result, score"),
        ({"response": LANGCHAIN}, "holds a user message"),
        ({"response": {"choices": [{"delta": {"content": "A"}}]}}, "chunk of a stream"),
        ({"response": "content='A.' additional_kwargs={} id='1'"}, "printed Python object"),
    ],
)
def test_a_form_that_is_not_understood_is_refused_by_name(cells, cause):
    with pytest.raises(InputError, match=cause):
        read_exchange({"context": "A.", "response": "R"} | cells)


WORDS = st.sampled_from(
    "role content type text parts user assistant tool tool_calls tool_result tool_use id name "  # noqa: SIM905
    "function output choices message candidates data json document source results response "
    "file_search_call functionResponse args".split()
)
VALUES = st.recursive(
    WORDS | st.none() | st.integers(0, 1),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=8,
)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(WORDS, WORDS, VALUES)
def test_malformed_messages_raise_nothing_but_a_refusal(kind, key, value):
    part = {"type": kind, key: value}
    for odd in (value, [turn("user", [part])], [turn("assistant", "A.") | {key: value}]):
        for column in ("messages", "response", "system", "tools"):
            try:
                found = read_exchange({"context": "A.", "response": "R", column: odd})
            except InputError:
                continue
            assert len(found.sources) == len(found.passages)


def test_bedrocks_and_geminis_tools_are_functions():
    schema = {"type": "object"}
    tools = [
        {"toolSpec": {"name": "a", "inputSchema": {"json": schema}}},
        {"function_declarations": [{"name": "b", "parameters": schema, "response": None}]},
    ]
    found = read_exchange({"prompt": "Q?", "response": "R", "tools": tools})
    assert found.tools == [{"name": name, "parameters": schema} for name in "ab"]


@pytest.mark.parametrize("name", ["ragas.csv", "deepeval.csv"])
def test_tables_of_ragas_and_deepeval_need_no_column_names(name):
    ferry = "The Brindle Ferry leaves Orsay Quay every 40 minutes. A single ticket costs 4 euros."
    assert [(r.passages, r.question, r.response) for r in read_rows(FAULTS / name)] == [
        (
            [ferry, "Bicycles travel free."],
            "How much is a ticket?",
            f"A single ticket costs {n} euros.",
        )
        for n in (4, 9)
    ]


def test_the_ideal_context_counts_only_in_a_table_that_retrieved_nothing(tmp_path):
    [row] = read_rows(FAULTS / "deepeval_two_contexts.json")
    assert row.passages == ["Bicycles travel free."]
    for retrieved, passages in [("", [["A", "B"]] * 2), ("C", [["C"], []])]:
        lines = f"input,actual_output,retrieval_context,context\nQ,R,{retrieved},A|B\nQ,R,,A|B"
        (tmp_path / "a.csv").write_text(lines)
        assert [row.passages for row in read_rows(tmp_path / "a.csv")] == passages


def test_a_markdown_table_is_one_retrieved_passage():
    table = "|a|b|\n|-|-|\n|1|2|"
    assert read_exchange({"retrieval_context": table, "actual_output": "R"}).passages == [table]


def test_answer_is_the_response_only_in_the_first_layout_of_ragas():
    assert read_rows([{"question": "Q", "contexts": ["A"], "answer": "R"}])[0].response == "R"
    with pytest.raises(InputError, match='no column "response"'):
        read_rows([{"question": "Q", "context": "A", "answer": "gold"}])


@pytest.mark.parametrize(
    ("value", "number_format", "expected"),
    [
        (0.1 + 0.2, "General", "0.3"),
        (0.125, "0%", "13%"),
        (0.07, "0.0%", "7.0%"),
        (2.675, "0.00", "2.68"),
        (-1234.5, '"$"#,##0.00_);\\("$"#,##0.00\\)', "($1,234.50)"),
        (-5, "0;[Red]0", "-5"),
        (1234.5, "#,##0.00\\ [$€-407]", "1,234.50 €"),
        (0, '_($* #,##0_);_($* (#,##0);_($* "-"??_);_(@_)', "$-"),
        (2_500_000, '0.0,,"M"', "2.5M"),
        (501, "00000", "00501"),
        (5551234567, "[<=9999999]###-####;(###) ###-####", "(555) 123-4567"),
        (12345, "0.00E+00", "1.23E+04"),
        (1.5, "# ?/?", "1 1/2"),
        (41, 'General" m"', "41 m"),
        (date(2024, 3, 4), "[$-409]mmmm\\ d\\,\\ yyyy;@", "March 4, 2024"),
        (datetime(2024, 3, 4, 15, 7), "dd/mm/yy h:mm AM/PM", "04/03/24 3:07 PM"),
        (time(9, 30), "h:mm", "9:30"),
        (timedelta(hours=26, minutes=5), "[h]:mm:ss", "26:05:00"),
    ],
)
def test_a_spreadsheets_cell_is_what_it_shows(value, number_format, expected):
    assert shown(value, number_format) == expected


def test_a_workbook_is_read_with_its_number_formats():
    assert "15%" in [row.response for row in read_rows(FAULTS / "formatted_numbers.xlsx")]
