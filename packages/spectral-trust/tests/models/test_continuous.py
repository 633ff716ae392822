"""A batch that stays full, on shared prefixes, gives each prompt's own greedy answer."""

import random

import pytest
import torch

from spectral_trust.answering import continuing
from spectral_trust.answering.continuing import continue_prompts
from spectral_trust.attention.prefill import prefill
from spectral_trust.jobs.batcher import Batcher
from spectral_trust.models.continuous import can_generate_continuously, generate_continuously

ENDS = list(range(40))  # so that random answers end at different lengths


def shuffled_prompts():
    """Two passages under one system prompt, a repeat, a prompt inside others, and strangers."""
    draw = random.Random(0)

    def text(length):
        return [draw.randrange(40, 250) for _ in range(length)]

    system = text(10)
    passages = [system + text(25), system + text(30)]
    prompts = [passage + text(n) for passage in passages for n in (1, 4, 7)]
    prompts += [prompts[1], passages[0], text(50), text(3), text(1)]
    draw.shuffle(prompts)
    return dict(enumerate(prompts))


@torch.no_grad()
def require_greedy(model, prompts, answers, budget):
    """One plain pass over each prompt and its answer predicts that answer, and then its end."""
    assert answers.keys() == prompts.keys()
    for key, answer in answers.items():
        logits = model(torch.tensor([prompts[key] + answer], device=model.device)).logits[0]
        *chosen, following = logits[len(prompts[key]) - 1 :].argmax(-1).tolist()
        assert chosen == answer
        assert len(answer) == budget or following in ENDS


def answers_of(model, tokenizer, prompts, budget=6):
    model.generation_config.eos_token_id = ENDS
    return dict(continue_prompts(model, tokenizer, prompts, budget, Batcher(3)))


def test_each_answer_is_the_greedy_one(architecture, build_model, tiny_tokenizer, monkeypatch):
    monkeypatch.setattr("spectral_trust.models.continuous._SPARE_COLUMNS", 3)
    model, prompts = build_model(architecture, "eager"), shuffled_prompts()
    require_greedy(model, prompts, answers_of(model, tiny_tokenizer, prompts), 6)
    if architecture in ("gpt2", "llama", "mistral", "gemma3", "gpt_oss", "qwen3_5", "lfm2"):
        assert can_generate_continuously(model) == (architecture not in ("qwen3_5", "lfm2"))


@pytest.mark.parametrize("name", ["llama", "mistral", "gemma3"])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_fused_attention_gives_the_same(name, device, build_model, tiny_tokenizer):
    model, prompts = build_model(name, "sdpa").to(device), shuffled_prompts()
    require_greedy(model, prompts, answers_of(model, tiny_tokenizer, prompts), 6)


def test_layers_that_share_their_keys_generate_rightly(build_model, tiny_tokenizer):
    sizes = {"vocab_size_per_layer_input": 264, "hidden_size_per_layer_input": 8, "head_dim": 8}
    layers = {"layer_types": ["sliding_attention", "full_attention"] * 2, "sliding_window": 5}
    shared = {"num_kv_shared_layers": 2, "num_key_value_heads": 2}
    model = build_model("gemma3n_text", "eager", **sizes, **layers, **shared)
    prompts = shuffled_prompts()
    require_greedy(model, prompts, answers_of(model, tiny_tokenizer, prompts), 6)


def test_a_prefix_is_read_once_and_the_batch_stays_full(build_model):
    model, seen = build_model("llama"), []
    model.get_input_embeddings().register_forward_pre_hook(lambda _, ids: seen.append(ids[0]))
    prompts = [[7] * 10 + [8 + i % 2] * 40 + [20 + i, 5, 6] for i in range(8)]
    budgets = [12, 2, 2, 2, 2, 2, 2, 2]
    list(
        generate_continuously(model, prompts, prefill(model, prompts, 2), budgets, [], batch_size=2)
    )
    read = torch.cat([ids.flatten() for ids in seen if ids.shape[1] > 1]).tolist()
    assert [read.count(token) for token in (7, 8, 9)] == [10, 40, 40]
    assert [len(ids) for ids in seen if ids.shape[1] == 1] == [2] * 12 + [1] * 2


def test_a_row_near_the_context_limit_shortens_no_other(build_model, tiny_tokenizer):
    model = build_model("gpt2", max_position_embeddings=16)
    prompts = {0: list(range(50, 64)), 1: [50, 60]}
    answers = dict(continue_prompts(model, tiny_tokenizer, prompts, 8, Batcher(2)))
    assert [len(answers[key]) for key in prompts] == [2, 8]


def test_a_row_that_gives_nan_spoils_no_other(build_model, tiny_tokenizer):
    model, prompts = build_model("llama"), shuffled_prompts()
    model.get_input_embeddings().weight.data[1] = torch.nan
    answers = answers_of(model, tiny_tokenizer, prompts | {99: [1] * 60})
    assert str(answers.pop(99)) == "the model gave NaN"
    require_greedy(model, prompts, answers, 6)


def test_the_rest_is_answered_after_memory_runs_out(build_model, tiny_tokenizer, monkeypatch):
    def failing(*arguments):
        yield next(generate_continuously(*arguments))
        raise torch.OutOfMemoryError

    monkeypatch.setattr(continuing, "generate_continuously", failing)
    model, prompts = build_model("llama"), shuffled_prompts()
    require_greedy(model, prompts, answers_of(model, tiny_tokenizer, prompts), 6)
