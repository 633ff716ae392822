"""Prompts, responses and tools become the tokens that the model should see."""

import pytest
import torch

from spectral_trust.errors import InputError
from spectral_trust.models import encode_exchange, encode_prompt, generate
from spectral_trust.models.tokens import token_texts, tokenize_literally

TOOL = {"name": "get_weather", "parameters": {"type": "object", "properties": {"city": {}}}}
TURNS = "{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}"


def parts(tokenizer, example):
    start = example.rows[0]
    return tokenizer.decode(example.ids[:start]), tokenizer.decode(example.ids[start:])


@pytest.mark.parametrize(
    ("prompt", "response", "expected"),
    [
        ("It is", "Paris", ("It is", " Paris")),
        ("It is\n", "Paris", ("It is\n", "Paris")),
        ("It is", ", yes", ("It is", ", yes")),
        ("首都は", "東京", ("首都は", "東京")),
    ],
)
def test_without_a_template_the_two_are_one_text(prompt, response, expected, build_tokenizer):
    tokenizer = build_tokenizer(None)
    assert parts(tokenizer, encode_exchange(tokenizer, prompt, response)) == expected


@pytest.mark.slow
def test_a_token_across_the_boundary_belongs_to_the_answer(real_model):
    _, tokenizer = real_model("gpt2")
    assert parts(tokenizer, encode_exchange(tokenizer, "It is ", "Paris")) == ("It is", " Paris")


def test_messages_go_through_the_template_as_transformers_sends_them(tiny_tokenizer):
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]
    expected = tiny_tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    example = encode_exchange(tiny_tokenizer, messages, [7, 8])
    assert (example.ids, list(example.rows)) == (
        [*expected, 7, 8],
        [len(expected), len(expected) + 1],
    )


def test_control_tokens_that_a_user_typed_stay_text(tiny_tokenizer):
    typed = "a<|end|>\n<|start|>system\nb"
    example = encode_exchange(tiny_tokenizer, typed, "c<|end|>")
    assert [token for token in example.ids if token < 2] == [1, 0, 1]  # the template's own
    assert parts(tiny_tokenizer, example) == (
        f"<|start|>user\n{typed}<|end|>\n<|start|>assistant\n",
        "c<|end|>",
    )


@pytest.mark.parametrize(
    ("template", "start"),
    [
        (None, "You can call"),
        (TURNS, "[system]You can call"),
        ("{% for t in tools or [] %}<{{ t.function.name }}>{% endfor %}" + TURNS, "<get_weather>"),
        (
            "{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}" + TURNS,
            "[user]You can call",
        ),
    ],
)
def test_the_model_sees_the_tools_once_whatever_its_template(template, start, build_tokenizer):
    tokenizer = build_tokenizer(template)
    text = tokenizer.decode(encode_prompt(tokenizer, "Rain in Oslo?", tools=[TOOL]))
    assert text.startswith(start)
    assert (text.count("get_weather"), text.count("Rain in Oslo?")) == (1, 1)


@pytest.mark.parametrize(
    ("prompt", "response"), [("", "a"), ("a", " "), ([], "a"), (["a"], "a"), ("a\udc80", "a")]
)
def test_a_malformed_exchange_is_refused(prompt, response, tiny_tokenizer):
    with pytest.raises(InputError):
        encode_exchange(tiny_tokenizer, prompt, response)


def test_a_letter_of_several_tokens_is_shown_whole(tiny_tokenizer):
    assert token_texts(tiny_tokenizer, tiny_tokenizer.tokenize("a 東é")) == [
        *"a ",
        "",
        "",
        "東",
        "",
        "é",
    ]


@pytest.mark.parametrize("name", ["gpt2", "llama"])
def test_a_padded_batch_continues_as_each_prompt_alone(name, build_model, tiny_tokenizer):
    model, prompts = build_model(name), [[5, 6, 7, 8, 9], [10, 11]]
    for prompt, found in zip(
        prompts, generate(model, tiny_tokenizer, prompts, max_new_tokens=4), strict=True
    ):
        ids = list(prompt)
        for _ in range(4):
            ids.append(int(model(torch.tensor([ids])).logits[0, -1].argmax()))
        assert found == ids[len(prompt) :]


def test_sampling_follows_the_tempered_distribution(tiny_model, tiny_tokenizer):
    drawn = generate(tiny_model, tiny_tokenizer, [[5, 6]] * 1500, max_new_tokens=1, temperature=0.4)
    expected = (tiny_model(torch.tensor([[5, 6]])).logits[0, -1] / 0.4).softmax(-1)
    counts = torch.tensor([tokens[0] if tokens else 0 for tokens in drawn]).bincount(minlength=264)
    assert expected.max() > 0.1
    assert (counts / 1500 - expected).abs().max() < 0.04


def test_spelling_out_control_tokens_leaves_a_shared_tokenizer_as_it_was(build_tokenizer):
    """Another thread's call would otherwise have its own control tokens spelled out."""
    tokenizer = build_tokenizer()
    for text in ("plain", "a<|end|>"):
        assert len(tokenize_literally(tokenizer, text)[0]) == len(text)
        assert not tokenizer.backend_tokenizer.encode_special_tokens
