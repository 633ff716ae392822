import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spectral_trust.entailment.outline import Outline
from spectral_trust.entailment.values import chance_of_working_out, find_values, respelled


def outline(text):
    made = Outline()
    made.add_passage(0, text)
    return made.statements


def with_headings(text, quote):
    """What is shown of the statement that holds ``quote``, and the text that it points to."""
    statements = outline(text)
    [found] = [s for s in statements if quote in text[s.start : s.end]]
    shown = [statements[place].shown for place in found.headings]
    return " ".join([*shown, found.shown]), text[found.start : found.end]


@pytest.mark.parametrize(
    "text",
    [
        '{"name": "Cafe Uno", "OutdoorSeating": false}',
        '```json\n{\n  "name": "Cafe Uno",\n  "OutdoorSeating": false\n}\n```',
        "{'name': 'Cafe Uno', 'OutdoorSeating': False}",
        '{"name": "Cafe Uno", "OutdoorSeating": false, "cut',
    ],
)
def test_a_record_is_read_as_fields_however_it_is_written(text):
    shown = [statement.shown.lower().rstrip(",.") for statement in outline(text)]
    assert shown[:2] == ["name: cafe uno", "outdoor seating: false"]


@pytest.mark.parametrize(
    "text",
    [
        "| Part | Maker | Price |\n|---|---|--:|\n| Filter | Aldane | $12 |\n| Belt | | $19 |",
        "Part,Maker,Price\r\nFilter,Aldane,$12\r\nBelt,,$19\r\n",
        "Part, Maker, Price\nFilter, Aldane, $12\nBelt, , $19",
        "Part;Maker;Price\nFilter;Aldane;$12\nBelt;;$19",
        "Part\tMaker\tPrice\nFilter\tAldane\t$12\nBelt\t\t$19",
    ],
)
def test_a_row_is_shown_with_its_header_and_its_blanks(text):
    shown, quoted = with_headings(text, "Belt")
    assert shown == "Part: Belt, Maker: not given, Price: $19."
    assert "Filter" not in quoted


@pytest.mark.parametrize(
    "text",
    [
        "Hello, Ana\nThanks, Ben",
        "Filter,12\nBelt,19",
        "We sell apples, pears and plums.\nWe open early, and close late.",
    ],
)
def test_lines_with_commas_and_no_header_are_no_table(text):
    assert [s.shown.rstrip(".") for s in outline(text)] == text.replace(".", "").split("\n")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("# Plans\n## Free\nIt has ads.\n## Pro\nIt costs $9.", "Plans. Pro. It costs $9."),
        ("We sell. Not refunded:\n- gift cards\n- $9 items", "Not refunded: - $9 items."),
        ("Can I pay late?\nYes, for $9.", "Can I pay late? Yes, for $9."),
        ("free:\n  price: 0\npro:\n  price: $9", "pro: price: $9."),
    ],
)
def test_a_statement_keeps_the_headings_that_it_stands_under(text, expected):
    assert with_headings(text, "$9")[0] == expected


def test_a_field_of_a_large_record_is_shown_with_the_name_of_its_thing():
    shops = [{"notes": ["x" * 90] * 4, "name": name, "wifi": name == "B"} for name in "AB"]
    assert with_headings(json.dumps(shops), "true") == ("name: B. wifi: true.", '"wifi": true')


def test_a_wrapped_sentence_is_one_statement():
    text = "The deposit is returned within ten days unless the\nflat is damaged. Ask us."
    assert with_headings(text, "deposit")[1] == text.removesuffix(" Ask us.")


PIECES = [*"{}[]()\"',:|\\\n\t -#?", "a", "Bc", "7", "true", '"k": ', "\u00e9", "\\u12", "[{"]


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=40).map("".join))
def test_any_text_has_an_outline_that_points_into_it(text):
    for place, statement in enumerate(outline(text)):
        assert 0 <= statement.start <= statement.end <= len(text)
        assert all(heading < place for heading in statement.headings)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("$1,200,000", "1.2 million"),
        ("49.9", "$49.90"),
        ("17:0", "5 p.m."),
        ("00:30", "12:30am"),
        ("noon", "12:00"),
        ("twenty-one", "21"),
        ("$3bn", "3 billion"),
    ],
)
def test_spellings_of_a_value_are_equal(one, other):
    [first], [second] = find_values(one), find_values(other)
    assert first.key == second.key


def test_a_range_is_no_minus_sign_and_metres_are_no_millions():
    values = find_values("10-20, -$250 and 5m")
    assert [(v.amount, v.is_negative) for v in values] == [
        (10, False),
        (20, False),
        (250, True),
        (5, False),
    ]


def test_only_equal_values_are_respelled():
    assert respelled("9:0-17:30, room 007", "From 9 am to 6 pm in room 7") == "9 am-17:30, room 007"


@pytest.mark.parametrize(
    ("total", "parts", "follows"),
    [
        ("$62.45", "49.95 and 12.50", True),
        ("$62.55", "49.95 and 12.50", False),
        ("$204", "15% off 240", True),
        ("95 minutes", "09:40 to 11:15", True),
        ("11:15", "09:40 and 95 minutes", True),
    ],
)
def test_simple_arithmetic_is_recognised(total, parts, follows):
    assert (chance_of_working_out(find_values(total)[0], find_values(parts)) < 0.2) == follows
