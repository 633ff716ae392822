"""Generating answers and labelling them."""

import json

import pytest
import torch

from spectral_trust.answering import generation
from spectral_trust.answering.generation import generate_answers
from spectral_trust.answering.gold import read_gold
from spectral_trust.answering.labelling import label_response
from spectral_trust.capture import encode_prompt
from spectral_trust.errors import InputError
from spectral_trust.tables.rows import read_rows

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
        ("", ["Paris"], 1),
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


def test_batched_answers_are_the_greedy_ones_and_are_labelled(
    tiny_model, tiny_tokenizer, tiny_model_dir, gsp_cli, write_jsonl, read_jsonl, tmp_path
):
    tools = [{"name": "area", "parameters": {}}]
    questions = [
        {"prompt": "Why?", "answers": ["yes"], "Label": 1, "note": "kept"},
        {"prompt": "Why ever not?", "answers": ["never said"]},
        {"prompt": ""},
        {"prompt": "Area?", "tools": tools, "accepted_calls": ACCEPTED},
        {"prompt": "No gold"},
    ]
    path, out = write_jsonl(tmp_path / "q.jsonl", questions), tmp_path / "a.jsonl"
    options = "--model", tiny_model_dir, "--max_new_tokens", 4, "--prefill", "yes "
    result = gsp_cli("answer", path, "--out", out, *options)
    assert "skipped row 3: the prompt is empty" in result.stderr
    rows = read_jsonl(out)
    assert [row["label"] for row in rows] == [0, 1, None, 1, None]
    assert (rows[0]["note"], "Label" in rows[0]) == ("kept", False)
    for row in rows[:2] + rows[3:]:
        prompt = encode_prompt(tiny_tokenizer, row["prompt"], tools=row.get("tools"))
        with torch.no_grad():
            logits = tiny_model(torch.tensor([prompt + row["response_ids"]])).logits[0]
        assert logits[len(prompt) + 3 : -1].argmax(-1).tolist() == row["response_ids"][4:]
    assert [row.number for row in read_rows(out) if not row.error] == [1, 2, 4, 5]


def test_an_interrupted_run_writes_nothing_and_a_rerun_does_only_the_rest(
    answers_file, tiny_config, read_jsonl, tmp_path, monkeypatch
):
    asked = []

    def echo(model, tokenizer, prompts, max_new_tokens):
        asked.extend(prompts)
        return [prompt[6:10] for prompt in prompts]

    def interrupt(done, total):
        if done >= 30:
            raise KeyboardInterrupt

    monkeypatch.setattr("spectral_trust.jobs.resuming.CHUNK_ROWS", 10)
    monkeypatch.setattr(generation, "generate", echo)
    out = tmp_path / "a.jsonl"
    with pytest.raises(KeyboardInterrupt):
        generate_answers(answers_file, tiny_config, out, progress=interrupt)
    assert not out.exists()
    generate_answers(answers_file, tiny_config, out)
    assert len(asked) == 40
    assert all(row["response"] == row["group"] for row in read_jsonl(out))
    assert list(tmp_path.iterdir()) == [out]


def test_the_input_is_never_the_output(answers_file, tiny_config):
    with pytest.raises(InputError, match="is an input"):
        generate_answers(answers_file, tiny_config, answers_file)


def test_a_prefill_can_name_the_rows_tool(tiny_config, write_jsonl, read_jsonl, tmp_path):
    rows = [{"prompt": "Go", "tools": [{"function": {"name": "area"}}]}, {"prompt": "Go"}]
    path, out = write_jsonl(tmp_path / "q.jsonl", rows), tmp_path / "a.jsonl"
    generate_answers(path, tiny_config, out, max_new_tokens=1, prefill='{"name": "{tool}"')
    called, toolless = read_jsonl(out)
    assert called["response"].startswith('{"name": "area"')
    assert "exactly one tool" in toolless["error"]


def test_an_answered_row_keeps_nothing_that_belongs_to_an_earlier_exchange(
    tiny_model_dir, gsp_cli, write_jsonl, read_jsonl, tmp_path
):
    row = {"messages": [{"role": "user", "content": "Old?"}], "query": "New?", "probability": 0.9}
    table, out = write_jsonl(tmp_path / "q.jsonl", [row]), tmp_path / "a.jsonl"
    flags = "--model", tiny_model_dir, "--prompt-column", "query", "--max-new-tokens", 3
    assert "none is labelled" in gsp_cli("answer", table, "--out", out, *flags).stderr
    assert read_rows(out)[0].prompt == [{"role": "user", "content": "New?"}]
    assert "probability" not in read_jsonl(out)[0]
