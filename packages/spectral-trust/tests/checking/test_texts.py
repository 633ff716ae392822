"""Sentences, words and statements."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spectral_trust.text.sentences import sentence_ranges, word_ranges
from spectral_trust.text.statements import read_statements


@pytest.mark.parametrize(
    "sentences",
    [
        ["Dr. Lee met J. Kim on Jan. 5.", "It cost 3.50, e.g. for tea!", '"Why?"', "No."],
        ["1. Boil it.", "It takes 5.", "Then wait."],
        ["東京は大きい。", "人が多い。"],
    ],
)
def test_sentences_end_where_a_reader_would_end_them(sentences):
    text = " ".join(sentences)
    assert [text[start:end] for start, end in sentence_ranges(text)] == sentences


def test_numbers_and_accented_words_stay_whole():
    text = "It's $3,500.25 at 9:30, cafe\u0301-side; हिन्दी 東京."
    words = [text[start:end] for start, end in word_ranges(text)]
    assert words == ["It's", "3,500.25", "at", "9:30", "cafe\u0301-side", "हिन्दी", "東", "京"]


@pytest.mark.parametrize(
    "word", ["كَتَبَ", "שָׁלוֹם", "می\u200cروم", "Donau\xaddampfer", "ភាសាខ្មែរ", "မြန်မာ", "བོད"]
)
def test_vowel_signs_and_invisible_joints_end_no_word(word):
    assert word_ranges(word) == [(0, len(word))]


def test_json_is_shown_in_words_and_each_field_points_to_its_source():
    text = (
        '{"OutdoorSeating": false, "free_wifi": true, "Music": null, "note": "Caf\\u00e9. Good."}'
    )
    statements = [s for s in read_statements([text]) if s.end]
    assert [(s.shown, text[s.start : s.end]) for s in statements] == [
        ("no outdoor seating\n", '"OutdoorSeating": false'),
        ("has free wifi\n", '"free_wifi": true'),
        ("", '"Music": null'),
        ("note: Café. ", '"note": "Caf\\u00e9.'),
        ("Good.\n", 'Good."'),
    ]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.text(max_size=12).filter(str.strip), st.integers(1, 400), st.booleans())
def test_no_character_of_a_passage_is_left_out(piece, times, as_json):
    text = "x" + piece * times
    passage = json.dumps([text]) if as_json else text
    shown = "".join(statement.shown for statement in read_statements([passage]))
    assert "".join(shown.split()) == "".join(text.split())
