"""Labelling a response against gold answers or accepted calls."""

import json

import pytest

from spectral_trust.answering.labelling import judge_response, read_gold
from spectral_trust.exchange import Exchange
from spectral_trust.tables.rows import read_rows


def label_response(response, gold, prompt="What is it?"):
    return judge_response(Exchange(prompt=prompt, response=response), gold).label


ACCEPTED = [{"area": {"base": [10], "unit": ["cm", ""], "at": [{"x": [1, 2]}, ""]}}]


@pytest.mark.parametrize(
    ("response", "gold", "label"),
    [
        ("In Ogród  Saski.", ["ogro\u0301d saski"], 0),
        ("Built in 1870.", ["18"], 1),
        ("About 3.5 million", ["5 million"], 1),
        ("16,000 species", 16000, 0),
        ("首都是东京。", ["东京"], 0),
        ("It is a tower", ["The"], 1),
        ("Beatles", {"text": ["the Beatles"], "answer_start": [3]}, 0),
        ("Rome", '["Paris", "Rome"]', 0),
        ("Rome", "['Paris', 'Rome']", 0),
        ("In 1889.", 1889.0, 0),
        ("It costs $3.50", 3.5, 0),
        ("It is 10.0", "1", 1),
        ("It is -5", "5", 1),
        ("It is 5", "-5", 1),
        ("It is \N{MINUS SIGN}5.", -5, 0),
        ("From 1870-1939, or 1870 -1940", "1939", 0),
        ("COVID-19", "covid 19", 0),
        ("It is white.", "White; It is white; Snow is white", 0),
        ("Lutetia", "Paris | Lutetia", 0),
        ("Lutetia", "Paris\nLutetia", 0),
        ("Lutetia", "['Paris' 'Lutetia']", 0),
        ("Rome", "{'text': array(['Rome'], dtype=object), 'answer_start': array([3])}", 0),
        ("NYC", {"value": "New York", "aliases": ["NYC"]}, 0),
        ("Rome", [{"text": "Rome", "answer_start": 3}], 0),
        ("NYC", "('New York', 'NYC')", 0),
        ("NYC", "{'New York', 'NYC'}", 0),
        ("NYC", '"New York", "NYC"', 0),
        ("Yes, it is.", True, 0),
        ("Yes, it is.", False, 1),
        ("False.", False, 0),
        ("France", "Paris, France", 1),
        ("It is 2", "1 / 2", 1),
        ("Yes, there is no doubt.", "no", 1),
        ("No, it is not.", "no", 0),
        ("It does.", "yes", None),
        ("", ["Paris"], None),
        ("Paris", {"text": []}, None),
    ],
)
def test_an_answer_is_right_if_it_holds_a_gold_one_as_whole_words(response, gold, label):
    assert label_response(response, gold) == label


@pytest.mark.parametrize(
    ("name", "arguments", "label"),
    [
        ("area", {"base": 10.0}, 0),
        ("area", {"base": 10, "unit": "CM", "at": {"x": 2}}, 0),
        ("area", '{"base": 10}', 0),
        ("volume", {"base": 10}, 1),
        ("area", {"base": 11}, 1),
        ("area", {"base": "10"}, 1),
        ("area", {"unit": "cm"}, 1),
        ("area", {"base": 10, "height": 1}, 1),
        ("area", {"base": 10, "at": {"x": 3}}, 1),
    ],
)
def test_a_call_is_wrong_if_its_name_or_an_argument_is_not_accepted(name, arguments, label):
    call = json.dumps({"name": name, "arguments": arguments})
    assert label_response(f"Sure {{ok}}:\n```json\n{call}\n```", ACCEPTED) == label


@pytest.mark.parametrize(
    ("value", "accepted", "label"),
    [
        ("new_york NY", "New York, NY", 0),
        ("3*x^2", "3x**2", 0),
        ("2024/04/01", "2024-04-01", 0),
        ("April 1,2024", "April 1, 2024", 0),
        ("1.5 kg", "15 kg", 1),
        ("-5 C", "5 C", 1),
        ("1-12", "11-2", 1),
        ("*", "/", 1),
        ("x + 1", "x - 1", 1),
    ],
)
def test_a_string_may_differ_in_separators_that_change_no_number(value, accepted, label):
    call = json.dumps({"name": "f", "arguments": {"x": value}})
    assert label_response(call, [{"f": {"x": [accepted]}}]) == label


def test_several_calls_match_in_any_order_and_each_once():
    one, two = ({"name": "f", "arguments": {"x": [x]}} for x in (1, 2))
    assert label_response(json.dumps([two, one]), [one, two]) == 0
    assert label_response(json.dumps([one, one]), [one, two]) == 1
    assert label_response("I cannot", [one]) == 1


def test_bfcl_is_read_as_it_is_and_its_own_calls_are_accepted(shared_data):
    def example(value):
        if isinstance(value, dict):
            return {key: example(v[0]) for key, v in value.items() if v and v[0] != ""}
        return list(map(example, value)) if isinstance(value, list) else value

    rows = read_rows(shared_data / "questions/bfcl_simple_python.jsonl", responses=False)
    gold = read_gold(shared_data / "questions/bfcl_simple_python_answers.jsonl")
    for row in rows:
        [(name, accepted)] = gold[row.id][0].items()
        assert (row.prompt[-1]["role"], row.group) == ("user", row.tools[0]["name"])
        call = json.dumps({"name": name, "arguments": example(accepted)})
        assert label_response(call, gold[row.id]) == 0, row.id


@pytest.mark.parametrize(
    ("response", "label"),
    [
        ("not Paris", 1),
        ("The capital isn't Paris, it's Lyon.", 1),
        ("It is definitely not the city of Paris.", 1),
        ("It was never in **Paris**.", 1),
        ("Neither Rome nor Paris.", 1),
        ("Lyon rather than Paris", 1),
        ("Any city except for Paris", 1),
        ("It is no longer Paris.", 1),
        ("I don't think that it is Paris.", 1),
        ("Paris is not the capital.", 1),
        ("Paris is incorrect.", 1),
        ("Ce n'est pas Paris.", 1),
        ("Paris? No, Lyon.", 1),
        ("It is not Rome, Lyon or Paris.", 1),
        ("Neither Rome, Paris, nor Lyon.", 1),
        ("It is Paris, no doubt.", 0),
        ("Lyon? No, Paris.", 0),
        ("Not Rome, but Paris or its suburbs.", 0),
        ("Not Lyon but Paris.", 0),
        ("It's not Lyon, it's Paris.", 0),
        ("No, Paris.", 0),
        ("Not only Paris.", 0),
        ("None other than Paris!", 0),
        ("There is no doubt it is Paris.", 0),
        ("It is not surprising that Paris is the capital.", 0),
        ("Paris, not Lyon.", 0),
        ("It is Paris. Paris is not large.", 0),
        ("It is not Paris. Paris lies further north.", None),
        ("I do not know whether it is Paris.", None),
        ("<think>Paris?</think>Lyon", 1),
        ("Paris?</think>\n\nLyon", 1),
        ("<think>Not Paris?</think>Paris", 0),
        ("[THINK]Paris?[/THINK]Lyon", 1),
        ("<think>Paris", None),
        ("<think>Paris</think> ", None),
        ("<|channel|>analysis<|message|>Paris", None),
        (
            "<|channel|>analysis<|message|>Paris?<|end|>"
            "<|start|>assistant<|channel|>final<|message|>Lyon",
            1,
        ),
    ],
)
def test_a_gold_answer_counts_only_where_it_is_stated(response, label):
    assert label_response(response, "Paris") == label


def test_a_negation_that_repeats_the_question_denies_nothing():
    assert label_response("Whales are not fish.", "fish", "Whales are not what?") == 0
    assert label_response("Carrot is not a fruit.", "carrot", "Which is not a fruit?") == 0
    assert label_response("It is not the carrot.", "carrot", "Which is not a fruit?") == 1
    assert label_response("No, it is not white.", "It is not white") == 0
