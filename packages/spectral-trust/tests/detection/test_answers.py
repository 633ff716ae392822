"""Generating answers and labelling them."""

import json

import pytest
import torch

from spectral_trust.answering import generation
from spectral_trust.answering.generation import generate_answers
from spectral_trust.errors import InputError
from spectral_trust.models import encode_prompt
from spectral_trust.tables.columns import Columns
from spectral_trust.tables.rows import read_rows

ACCEPTED = [{"area": {"base": [10]}}]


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

    def echo(model, tokenizer, prompts, *_):
        for key, prompt in prompts.items():
            asked.append(prompt)
            yield key, prompt[6:10]

    def interrupt(done, total):
        if done >= 30:
            raise KeyboardInterrupt

    monkeypatch.setattr("spectral_trust.jobs.resuming.CHUNK_ROWS", 10)
    monkeypatch.setattr(generation, "continue_prompts", echo)
    out = tmp_path / "a.jsonl"
    with pytest.raises(KeyboardInterrupt):
        generate_answers(answers_file, tiny_config, out, progress=interrupt)
    assert not out.exists()
    generate_answers(answers_file, tiny_config, out)
    assert len(asked) == 40
    assert [row["response"] for row in read_jsonl(out)] == [
        r.group for r in read_rows(answers_file)
    ]
    assert list(tmp_path.iterdir()) == [out]


def test_a_slow_models_answers_are_saved_before_a_chunk_is_full(
    answers_file, tiny_config, tmp_path, monkeypatch
):
    asked, reported = [], []

    def slow(model, tokenizer, prompts, *_):
        for key, prompt in prompts.items():
            asked.append(key)
            yield key, prompt[6:10]

    monkeypatch.setattr("spectral_trust.jobs.resuming.monotonic", lambda: 4 * len(asked))
    monkeypatch.setattr(generation, "continue_prompts", slow)
    out = tmp_path / "a.jsonl"
    generate_answers(answers_file, tiny_config, out, progress=lambda done, _: reported.append(done))
    assert reported == [*range(0, 40, 3), 40]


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


@pytest.fixture
def scripted(monkeypatch, tiny_config, read_jsonl, tmp_path):
    """``scripted(rows, replies, ...)`` answers with the given texts: the summary and the rows."""

    def run(rows, replies, config=tiny_config, **options):
        def say(model, tokenizer, prompts, max_new_tokens, batcher):
            return [(key, tokenizer.encode(replies[key])[:max_new_tokens]) for key in prompts]

        monkeypatch.setattr(generation, "continue_prompts", say)
        summary = generate_answers(rows, config, tmp_path / "a.jsonl", **options)
        return summary, read_jsonl(summary.path)

    return run


def test_unjudged_and_cut_off_answers_are_marked_and_counted(scripted):
    replies = ["Paris", "Paris, which is the capital", "<think>Paris, or is it Lyon?", "Rome" * 9]
    rows = [{"prompt": "Capital?", "answers": "Paris"}] * 4
    summary, written = scripted(rows, replies, max_new_tokens=20)
    assert [row["label"] for row in written] == [0, 0, None, 1]
    assert [row["cut_off"] for row in written] == [False, True, True, True]
    assert written[2]["unjudged"] == "the response never leaves its reasoning"
    assert (summary.cut_off, summary.unjudged, summary.skipped) == (3, 1, [])


def test_reasoning_that_the_template_opened_is_no_answer(
    scripted, tiny_model, build_tokenizer, tmp_path
):
    tiny_model.save_pretrained(tmp_path / "model")
    build_tokenizer("{{ messages[0].content }}<think>\n").save_pretrained(tmp_path / "model")
    replies = ["Paris, maybe", "Paris?</think>Rome", "Rome?</think>Paris"]
    rows = [{"prompt": "Capital?", "answers": "Paris"}] * 3
    _, written = scripted(rows, replies, tmp_path / "model")
    assert [row["label"] for row in written] == [None, 1, 0]


def test_gold_is_joined_only_on_ids_that_the_user_gave(scripted):
    gold = [{"id": 1, "answers": "Rome"}, {"id": 2.0, "answers": "Oslo"}]
    with pytest.raises(InputError, match='no "id" to join'):
        scripted([{"prompt": "a"}, {"prompt": "b"}], [], gold=gold)
    _, written = scripted([{"prompt": "a"}, {"prompt": "b", "id": "2"}], ["Oslo"] * 2, gold=gold)
    assert [row["label"] for row in written] == [None, 0]


def test_calls_are_grouped_by_function_and_checked_against_its_schema(scripted):
    tool = {"name": "area", "parameters": {"properties": {"base": {"type": "integer"}}}}
    replies = [json.dumps({"name": "area", "arguments": {"base": v}}) for v in (10, 11, "10")]
    rows = [{"prompt": f"Area {i}?", "tools": [tool], "calls": ACCEPTED} for i in range(4)]
    _, written = scripted(rows, [*replies, "No."])
    assert [(row["group"], row["label"], row["fits_schema"]) for row in written] == [
        ("area", 0, True),
        ("area", 1, True),
        ("area", 1, False),
        ("area", 1, None),
    ]


@pytest.mark.parametrize(
    ("cells", "columns"),
    [
        ({"context": ["Red.", "Big."], "question": "Colour?"}, None),
        ({"context": "Red.", "prompt": "Colour?"}, None),
        ({"doc": "Red.", "q": "Colour?"}, Columns(context="doc", question="q")),
        ({"context": "Red.", "question": "Colour?"}, Columns("question")),
        ({"prompt": "<|start|>user\nHi<|end|>"}, Columns(raw_prompt=True)),
    ],
)
def test_an_answered_row_is_read_again_as_it_was_asked(cells, columns, scripted):
    _, written = scripted([cells | {"spans": [[0, 99]]}], ["Red"], columns=columns)
    [asked], [again] = read_rows([cells], columns, responses=False), read_rows(written)
    assert (again.error, again.spans, again.group_given) == (None, None, False)
    assert (again.prompt, again.question) == (asked.prompt, asked.question)
    assert again.raw_prompt == asked.raw_prompt


def test_another_file_at_the_output_is_kept_and_an_earlier_output_is_not(scripted, tmp_path):
    (tmp_path / "a.jsonl").write_text("mine")
    for reply in ("one", "two"):
        scripted([{"prompt": "Hi"}], [reply])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.1.jsonl", "a.jsonl"]
    assert (tmp_path / "a.1.jsonl").read_text() == "mine"
