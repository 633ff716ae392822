"""What is checked of a response: citations against values, reasoning, and accents."""

import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spectral_trust.answering.labelling import judge_response
from spectral_trust.exchange import Exchange
from spectral_trust.text.claims import Claims, Unchecked
from spectral_trust.text.search import absent_from
from spectral_trust.text.statements import read_statements

CONTEXT = ["See https://a.example/x_(y). Use items[0]. The scores [3, 5] hold.", "[42] More."]


@pytest.mark.parametrize(
    ("marker", "sources"),
    [
        ("[1]", ["1"]),
        ("[1, 3-5]", ["1", "3", "4", "5"]),
        ("[42]", ["42"]),
        ("[[2]]", ["2"]),
        ("[^note]", ["note"]),
        ("[1, p. 4]", ["1"]),
        ("[doc:12, page 3]", ["12"]),
        ("[doc_id: a7f3]", ["a7f3"]),
        ("[cite: 1, 2]", ["1", "2"]),
        ("[sources.pdf#page=2]", ["sources.pdf"]),
        ("(Source 1)", ["1"]),
        ("(Passages 1 and 2)", ["1", "2"]),
        ("(source: guide.pdf, p. 3; Doc 2)", ["guide.pdf", "2"]),
        ("\u30104:0\u2020notes.txt\u3011", ["4:0"]),
        ("[1](https://a.example/x_(y))", ["1"]),
    ],
)
def test_a_citation_is_left_out_listed_and_names_its_sources(marker, sources):
    claims = Claims(f"It is tall {marker}.", CONTEXT)
    assert claims.text == "It is tall."
    assert claims.unchecked == [Unchecked(11, 11 + len(marker), marker, "citation")]
    assert [list(citation.sources) for citation in claims.citations] == [sources]


@pytest.mark.parametrize(
    "response", ["Tall[1][2].", "Tall [1], [2].", "Tall. Sources: [1], [2]", "Tall.\n[1]"]
)
def test_a_run_of_citations_leaves_nothing_behind(response):
    assert Claims(response).text.strip() == "Tall."


@pytest.mark.parametrize(
    "response",
    [
        "Take [500-900] mg daily.",
        "Wait [3] days.",
        "The odds fell (95% CI [2, 9]).",
        "It lies in [0, 1].",
        "It spans [25, 37].",
        "The scores [3, 7] hold.",
        "It is in args[7].",
        "Use items[3].",
        "Read m[1][2] and my_list[2].",
        "Run `print(rows [2])` now.",
        "It is [[1, 2], [3, 4]].",
        "It is tall (Source 1" + ", 1" * 20 + " is wrong).",
        "It is tall (source: a 2019 survey).",
        "The log ends at `</think>`. It is tall.",
        "It is old. The log ends at </think> and stops.",
        "It is old. </think> It is tall.",
        'Write "<think>" first, and "</think>" last.',
        "Put it between <think> and </think> tags.",
        "So:\n```\n<think>\nHm\n</think>\n```",
        "Thinking...\nIt is tall.",
    ],
)
def test_values_and_mentioned_tags_are_checked(response):
    claims = Claims(response, CONTEXT)
    assert (claims.text, claims.unchecked) == (response, [])


def test_a_link_that_the_context_lacks_is_checked():
    assert Claims("Tall [1](https://b.example).", CONTEXT).text == "Tall (https://b.example)."


@pytest.mark.parametrize(
    "reasoning",
    [
        "<THINK>Paris?</THINK>",
        "<Thinking>Paris? ```</Thinking>",
        "<think>Paris, or `</think>`?</think>",
        "Paris?\n</think>",
        "Thinking...\nParis?\n...done thinking.",
    ],
)
def test_reasoning_is_listed_and_gives_no_gold_answer(reasoning):
    response = f"{reasoning}\n\nLyon."
    claims = Claims(response)
    assert claims.text == "Lyon."
    assert claims.unchecked == [Unchecked(0, len(reasoning), reasoning, "reasoning")]
    labels = [judge_response(Exchange(response=response), gold).label for gold in ("Paris", "Lyon")]
    assert labels == [1, 0]


def test_ollamas_reasoning_that_was_cut_off_is_not_judged():
    assert judge_response(Exchange(response="Thinking...\nParis, or"), "Paris").label is None


def test_decomposed_text_is_read_as_composed_and_counted_as_given():
    text = "José est là. à Zürich, 한국 Việt."
    given = unicodedata.normalize("NFD", text)
    claims = Claims(given)
    assert claims.text == text
    for at, character in enumerate(text):
        assert given[slice(*claims.in_response(at, at + 1))] == unicodedata.normalize(
            "NFD", character
        )
    statements = read_statements([given])
    assert [s.shown for s in statements] == ["José est là. ", "à Zürich, 한국 Việt."]
    assert statements[-1].end == len(given)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.text("ab\ud800", min_size=20, max_size=300))
def test_many_passages_are_found_as_one_scan_for_each_finds_them(text):
    passages = [f"{n:b}".translate({48: "a", 49: "b"}) for n in range(600)]
    assert absent_from([text], passages) == [p for p in passages if p not in text]
