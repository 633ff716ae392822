"""Attention read from the caller's own passes, and what other threads see meanwhile."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.testing import assert_close
from transformers import PreTrainedConfig

from spectral_trust.attention import capture, record_attention
from spectral_trust.models import Example, ablated

IDS = torch.randint(2, 250, (2, 9), generator=torch.Generator().manual_seed(0))
MASK = torch.tensor([[1] * 9, [0] * 3 + [1] * 6])
CLOSE = {"atol": 3e-5, "rtol": 1e-4}


def in_another_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result(timeout=60)


def assert_generation_is_read(model, reference, close=CLOSE, **options):
    inputs = {"input_ids": IDS.to(model.device), "attention_mask": MASK.to(model.device)}
    options |= {"max_new_tokens": 3, "min_new_tokens": 3, "do_sample": False, "use_cache": True}
    plain = model.generate(**inputs, **options)
    with record_attention(model) as layers:
        output = model.generate(**inputs, **options)
    assert torch.equal(output, plain)
    steps = [layer.rows[1].cpu() for layer in layers if layer.layer == layers[-1].layer]
    rows = torch.cat([torch.nn.functional.pad(r, (0, 11 - r.shape[-1])) for r in steps], 1)
    expected = reference(output[1:, 3:-1].cpu(), output_attentions=True).attentions
    assert_close(rows[:, 3:, 3:], [a for a in expected if a is not None][-1][0], **close)
    assert not rows[:, :3].any()
    assert not rows[..., :3].any()


def test_a_padded_generation_with_a_cache_gives_eager_attention(architecture, build_model):
    model = build_model(architecture, "eager" if architecture == "gemma2" else None)
    assert_generation_is_read(model, build_model(architecture, "eager"))


@pytest.mark.parametrize("implementation", ["eager", "sdpa"])
@pytest.mark.parametrize("name", ["llama", "gemma3"])
def test_a_static_cache_is_read_too(name, implementation, build_model):
    model = build_model(name, implementation)
    assert_generation_is_read(model, build_model(name, "eager"), cache_implementation="static")


def test_a_compiled_model_is_recorded_without_compiling_and_compiles_afterwards(build_model):
    model, graphs = build_model("llama"), []
    compiled = torch.compile(model, backend=lambda graph, _: graphs.append(graph) or graph.forward)
    with record_attention(model) as layers:
        compiled(IDS)
    assert (len(layers), graphs) == (3, [])
    torch.compile(torch.sin, backend=lambda graph, _: graphs.append(graph) or graph.forward)(IDS)
    assert len(graphs) == 1


def test_transformers_is_as_it_was_once_nobody_listens(tiny_model):
    before = dict(vars(PreTrainedConfig))
    with record_attention(tiny_model):
        in_another_thread(lambda: capture(tiny_model, [Example([3, 4], [1])], id))
        assert dict(vars(PreTrainedConfig)) != before
    assert dict(vars(PreTrainedConfig)) == before


@pytest.mark.parametrize("implementation", ["eager", "sdpa"])
def test_a_recorded_pass_keeps_its_logits_and_gradients(implementation, build_model):
    model = build_model("llama", implementation)
    with record_attention(model, hidden=True) as layers:
        logits = model(IDS).logits
    logits.sum().backward()
    assert torch.equal(logits, model(IDS).logits)
    assert [(x.rows.shape, x.hidden.shape) for x in layers] == [((2, 4, 9, 9), (2, 9, 32))] * 3


@pytest.mark.parametrize("implementation", ["eager", None])
@pytest.mark.parametrize("name", ["gpt2", "gemma2", "bloom"])
def test_another_threads_pass_is_untouched_by_reading_and_ablation(
    name, implementation, build_model
):
    model, seen = build_model(name, implementation), []
    expected = model(IDS, attention_mask=MASK).logits

    def meanwhile(_):
        seen.append(in_another_thread(lambda: model(IDS, attention_mask=MASK).logits))

    with ablated(model, [(0, 1)]):
        capture(model, [Example(IDS[0].tolist(), range(9))], meanwhile)
        with record_attention(model, meanwhile):
            model(IDS)
    assert len(seen) == 6
    assert all(torch.equal(logits, expected) for logits in seen)


def test_a_pass_that_is_under_way_survives_the_start_of_a_recording(build_model):
    model, halfway, go_on = build_model("llama", "eager"), threading.Event(), threading.Event()
    expected = model(IDS).logits

    def pause(*_):
        halfway.set()
        go_on.wait()

    model.model.layers[1].register_forward_pre_hook(pause)
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(lambda: model(IDS).logits)
        halfway.wait()
        with record_attention(model) as layers:
            go_on.set()
            assert torch.equal(running.result(), expected)
    assert not layers


@pytest.mark.parametrize("name", ["llama", "bloom"])
def test_two_threads_record_at_the_same_moment(name, build_model):
    model, together = build_model(name), threading.Barrier(2, timeout=60)

    def read(ids, wait=together.wait):
        rows = []
        capture(model, [Example(ids, range(9))], lambda layer: [wait(), rows.append(layer.rows)])
        return torch.cat(rows)

    with ThreadPoolExecutor(2) as pool:
        found = list(pool.map(read, IDS.tolist()))
    assert_close(found, [read(ids, lambda: None) for ids in IDS.tolist()])


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@pytest.mark.parametrize("name", ["llama", "gemma3", "bloom"])
def test_generation_on_cuda_is_read(name, build_model):
    close = {"atol": 1e-3, "rtol": 0}
    assert_generation_is_read(build_model(name).cuda(), build_model(name, "eager"), close)
