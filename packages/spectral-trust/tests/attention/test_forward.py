"""Captured attention equals transformers' own eager attention, on every architecture."""

import threading

import pytest
import torch
from torch.testing import assert_close

from spectral_trust.attention import capture, plan_batches
from spectral_trust.errors import InputError, ModelError
from spectral_trust.models import Example, ablated, output_logits, unpad

CLOSE = {"atol": 2e-5, "rtol": 1e-4}


def tokens(length, seed=0):
    return torch.randint(2, 250, (length,), generator=torch.Generator().manual_seed(seed)).tolist()


def captured(model, examples, **options):
    layers = []
    return layers, capture(model, examples, layers.append, **options)


def eager(model, ids, **inputs):
    with torch.no_grad():
        ids = torch.tensor(ids, device=model.device)
        return model(ids, output_attentions=True, output_hidden_states=True, **inputs)


def attentions_of(output):
    return [a for a in output.attentions if a is not None]


@pytest.mark.parametrize("column_sums", [False, True])
def test_a_ragged_batch_matches_eager_attention(
    architecture, column_sums, build_model, monkeypatch
):
    monkeypatch.setattr("spectral_trust.attention.scores._CPU_CHUNK", 1)  # several chunks
    model, reference = build_model(architecture), build_model(architecture, "eager")
    examples = [Example(tokens(21), range(12, 21)), Example(tokens(37, 1), [3, 30, 8])]
    layers, final = captured(model, examples, column_sums=column_sums, hidden=True)

    hybrid = architecture in ("qwen3_next", "qwen3_5", "lfm2")
    assert [layer.layer for layer in layers] == ([1, 3] if hybrid else [0, 1, 2])
    for index, example in enumerate(examples):
        expected, length, rows = eager(reference, [example.ids]), len(example.ids), example.rows
        for layer, (weights,) in zip(layers, attentions_of(expected), strict=True):
            padded = torch.zeros_like(layer.rows[index])
            padded[:, : len(rows), :length] = weights[:, rows]
            assert_close(layer.rows[index], padded, **CLOSE)
            if column_sums:
                assert_close(layer.column_sums[index, :, :length], weights.sum(1), **CLOSE)
                assert_close(layer.diagonal[index, :, :length], weights.diagonal(0, 1, 2), **CLOSE)
                assert not layer.column_sums[index, :, length:].any()
        block_output = expected.hidden_states[layers[0].layer + 1][0, rows]
        assert_close(layers[0].hidden[index, : len(rows)], block_output, **CLOSE)
        logits = output_logits(model, final[index, : len(rows)])
        assert_close(logits, expected.logits[0, rows], atol=2e-4, rtol=1e-4)


def test_every_row_in_bfloat16_is_near_eager_attention(architecture, build_model):
    model = build_model(architecture, "eager").bfloat16()
    ids = tokens(12)
    layers, _ = captured(model, [Example(ids, range(12))])
    for layer, weights in zip(layers, attentions_of(eager(model, [ids])), strict=True):
        assert layer.rows.dtype == torch.float32
        assert (layer.rows - weights).abs().mean() < 0.004


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("name", ["gpt2", "mistral", "bloom"])
def test_a_batch_padded_by_a_tokenizer_matches_masked_eager_attention(
    name, side, build_model, tiny_tokenizer
):
    model = build_model(name, "eager")
    batch = tiny_tokenizer(["short", "a longer text"], padding=True, padding_side=side)
    mask = torch.tensor(batch.attention_mask)
    positions = {} if name == "bloom" else {"position_ids": (mask.cumsum(1) - 1).clamp(min=0)}
    expected = eager(model, batch.input_ids, attention_mask=mask, **positions).attentions[-1]

    examples = [Example(ids, range(len(ids))) for ids in unpad(torch.tensor(batch.input_ids), mask)]
    layers, _ = captured(model, examples)
    real = mask[0].bool()
    assert_close(layers[-1].rows[0, :, :5, :5], expected[0][:, real][:, :, real], **CLOSE)


def test_float16_scores_that_would_overflow_stay_finite(build_model):
    model = build_model("llama", num_hidden_layers=1).half()
    attention = model.model.layers[0].self_attn
    attention.q_proj.weight.data *= 400
    attention.k_proj.weight.data *= 400
    layers, _ = captured(model, [Example(tokens(9), range(9))])
    assert_close(layers[0].rows.sum(-1), torch.ones(1, 4, 9))


def state_of(model):
    return [
        (m.training, len(m._forward_hooks), len(m._forward_pre_hooks)) for m in model.modules()
    ], model.config._attn_implementation


@pytest.mark.parametrize("name", ["gpt2", "mpt"])
def test_the_model_is_left_as_found_even_after_a_failure(name, build_model):
    model = build_model(name).train()
    model.get_input_embeddings().eval()
    before, examples = state_of(model), [Example(tokens(6), range(6))]

    def fail(_):
        raise KeyError

    with pytest.raises(KeyError), ablated(model, [(0, 1)]):
        capture(model, examples, fail)
    assert state_of(model) == before
    assert torch.equal(captured(model, examples)[1], captured(model, examples)[1])  # no dropout


@pytest.mark.parametrize("name", ["llama", "gemma2"])
def test_another_thread_can_generate_while_the_model_is_read(name, build_model):
    model, ids, seen = build_model(name), torch.tensor([tokens(3, 5)]), []

    def generate():
        seen.append(model.generate(ids, max_new_tokens=8, do_sample=False))

    def meanwhile(_):
        thread = threading.Thread(target=generate)
        thread.start()
        thread.join()

    generate()
    capture(model, [Example(tokens(6), range(6))], meanwhile)
    assert len(seen) == 4
    assert all(torch.equal(generated, seen[0]) for generated in seen)


def test_chosen_layers_end_the_pass_early(build_model):
    model, ran = build_model("llama"), []
    model.model.layers[2].register_forward_pre_hook(lambda *_: ran.append(True))
    layers, final = captured(model, [Example(tokens(6), range(6))], layers=[1])
    assert ([layer.layer for layer in layers], final, ran) == ([1], None, [])


def test_ablation_changes_every_later_layer_and_no_earlier_one(architecture, build_model):
    model, examples = build_model(architecture), [Example(tokens(9), range(9))]
    before, _ = captured(model, examples)
    with ablated(model, [(before[0].layer, 2)]):
        after, _ = captured(model, examples)
    changed = [not torch.equal(a.rows, b.rows) for a, b in zip(before, after, strict=True)]
    assert changed == [False] + [True] * (len(before) - 1)


def test_ablation_equals_zeroing_the_heads_output_weights(build_model):
    model, edited, examples = build_model("llama"), build_model("llama"), [Example(tokens(9), [8])]
    edited.model.layers[1].self_attn.o_proj.weight.data[:, 16:24] = 0
    with ablated(model, [(1, 2)]):
        assert_close(captured(model, examples)[1], captured(edited, examples)[1])


def test_models_without_causal_softmax_attention_are_refused(build_model):
    examples = [Example(tokens(5), range(5))]
    with pytest.raises(ModelError, match="no softmax attention"):
        captured(build_model("mamba"), examples)
    with pytest.raises(ModelError, match="causal"):
        captured(build_model("bert"), examples)


def test_a_text_past_the_context_names_the_limit(tiny_model):
    with pytest.raises(InputError, match=r"2049 tokens.*limit of 2048"):
        captured(tiny_model, [Example(tokens(2049), [0])])


def test_batches_hold_similar_lengths_within_a_token_budget(tiny_model):
    lengths = [10, 1000, 12, 990, 995, 11, 300]
    assert plan_batches(tiny_model, lengths, 8, 2000) == [[1, 4], [3], [6], [2, 5, 0]]


def test_no_batch_straddles_the_length_where_longrope_switches(build_model):
    factors = {"short_factor": [1.0] * 4, "long_factor": [4.0] * 4, "rope_type": "longrope"}
    model = build_model("phi3", rope_parameters=factors, original_max_position_embeddings=20)
    assert plan_batches(model, [22, 21, 20, 19], 8) == [[0, 1], [2, 3]]


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_cuda_gives_the_cpus_attention(architecture, build_model):
    examples = [Example(tokens(21), range(12, 21)), Example(tokens(37, 1), [3, 30, 8])]
    on_cpu, _ = captured(build_model(architecture), examples, column_sums=True)
    on_gpu, _ = captured(build_model(architecture).cuda(), examples, column_sums=True)
    for ours, theirs in zip(on_gpu, on_cpu, strict=True):
        assert_close(ours.rows.cpu(), theirs.rows, atol=1e-3, rtol=0)
        assert_close(ours.column_sums.cpu(), theirs.column_sums, atol=1e-2, rtol=0)
