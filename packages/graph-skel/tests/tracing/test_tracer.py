"""A `Tracer` on models as people hold them, and what it is asked to explain."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForImageTextToText, PreTrainedTokenizerFast

from graph_skel import GraphSkelError, Target, Tracer, steer, verify, write_trace
from graph_skel.tracing.request import read_request
from graph_skel.tracing.settings import TraceSettings

PROMPT, BASELINE = "w1 w2 w3 w4", "w1 w9 w3 w4"


def same(one, other):
    return one.ids == other.ids and np.allclose(
        one.weights.toarray(), other.weights.toarray(), 1e-3, 1e-5
    )


def test_the_callers_model_stays_as_it_was_even_while_it_is_traced(tiny_network, tokenizer):
    network = tiny_network("gpt2")
    expected = Tracer(network, tokenizer).trace(PROMPT, baseline=BASELINE, size=5)
    network.set_attn_implementation("sdpa")
    network.train().requires_grad_(True)

    def state(*_):
        modules = list(network.modules())
        return (
            network.config._attn_implementation,
            all(module.training for module in modules),
            sum(len(m._forward_hooks) + len(m._forward_pre_hooks) for m in modules),
            all(p.requires_grad and p.grad is None for p in network.parameters()),
        )

    states = [state()]
    with torch.inference_mode():
        graph = Tracer(network, tokenizer).trace(
            PROMPT, baseline=BASELINE, size=5, progress=lambda *_: states.append(state())
        )
    assert {*states, state()} == {("sdpa", True, states[0][2], True)}
    assert same(graph, expected)


def test_threads_can_share_a_tracer(tracer):
    prompts = [f"w{number} w2 w3" for number in range(4)]
    with ThreadPoolExecutor(4) as pool:
        assert all(map(same, pool.map(tracer.trace, prompts), map(tracer.trace, prompts)))


def test_half_precision_weights_are_computed_with_in_float32(tiny_network, tokenizer, monkeypatch):
    monkeypatch.setattr("graph_skel.models.layouts.MAX_FLOAT32_PARAMETERS", 0)
    half = tiny_network("llama").bfloat16()
    full = tiny_network("llama").bfloat16().float()
    for options in ({}, {"baseline": BASELINE, "size": 5}):
        assert same(*(Tracer(each, tokenizer).trace(PROMPT, **options) for each in (half, full)))
    assert half.dtype == torch.bfloat16


def test_a_trace_follows_changed_weights(tiny_network, tokenizer):
    tracer = Tracer(network := tiny_network("gemma"), tokenizer)
    before = tracer.trace(PROMPT)
    network.model.norm.weight.data += 1
    assert same(after := tracer.trace(PROMPT), Tracer(network, tokenizer).trace(PROMPT))
    assert not same(before, after)


def test_mistral_3_is_loaded_in_its_wrapper(tiny_network, tokenizer, tmp_path):
    text = tiny_network("ministral3")
    vision = {"model_type": "pixtral", "num_hidden_layers": 1, "num_attention_heads": 1}
    vision |= {"hidden_size": 8, "intermediate_size": 8, "head_dim": 8, "image_size": 28}
    config = AutoConfig.for_model(
        "mistral3", text_config=text.config, vision_config=vision, tie_word_embeddings=False
    )
    wrapper = AutoModelForImageTextToText.from_config(config)
    wrapper.model.language_model, wrapper.lm_head = text.model, text.lm_head
    wrapper.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    loaded = Tracer(tmp_path, tokenizer, device_map="cpu")
    assert same(loaded.trace(PROMPT), Tracer(text, tokenizer).trace(PROMPT))


def test_a_missing_quantisation_library_gets_one_line(cli, save_model, tmp_path):
    path = Path(save_model("llama"), "config.json")
    quantised = {"quantization_config": {"quant_method": "bitsandbytes", "load_in_4bit": True}}
    path.write_text(json.dumps(json.loads(path.read_text()) | quantised))
    result = cli("trace", "--prompt", "w1", "--model", path.parent, "--output_dir", tmp_path)
    assert (result.exit_code, len(result.stderr.splitlines())) == (1, 1), result.stderr
    assert "bitsandbytes" in result.stderr


def test_an_unknown_layout_is_named(tiny_network, tokenizer):
    with pytest.raises(GraphSkelError, match=r'type "phi"; the known layouts are gpt2, gpt_neox'):
        Tracer(tiny_network("phi"), tokenizer)


@pytest.mark.parametrize(
    "call",
    [
        lambda tracer: Tracer(3),
        lambda tracer: Tracer(tracer.model),
        lambda tracer: Tracer(tracer.model.model, tracer.tokenizer),
        lambda tracer: tracer.trace(["w1"]),
        lambda tracer: tracer.trace("w1", {}),
        lambda tracer: tracer.trace("w1", target=3),
        lambda tracer: tracer.trace("w1", target=Target("far", (9999,))),
        lambda tracer: tracer.trace("w1", baseline=3),
        lambda tracer: tracer.trace("w1", colour="red"),
        lambda tracer: write_trace("w1", settings=3),
        lambda tracer: verify(3),
        lambda tracer: steer(tracer.trace("w1"), "say"),
    ],
)
def test_a_wrong_type_raises_our_own_error(tracer, call):
    with pytest.raises(GraphSkelError):
        call(tracer)


@pytest.mark.parametrize(("target", "against"), [(["w7"], []), (["w7", "w8"], ["w9", "w2", "w3"])])
def test_the_score_is_the_mean_logit_of_the_targets_less_that_of_the_rest(
    tracer, hooked, target, against
):
    graph = tracer.trace(PROMPT, target=target, against=against)
    logits, _ = hooked(tracer.model, graph.trace.token_ids)
    ours, theirs = map(tracer.tokenizer.convert_tokens_to_ids, (target, against))
    expected = logits[ours].mean() - (logits[theirs] if against else logits).mean()
    assert verify(graph, tracer).logit == pytest.approx(float(expected), abs=1e-4)
    assert graph.probabilities[graph.is_logit] == pytest.approx(
        [float(logits.softmax(0)[ours].sum())], 1e-3
    )


def test_each_target_object_gets_a_logit(tracer):
    graph = tracer.trace(PROMPT, target=[Target("a", (5, 6), (7,)), Target("b", (8,), weight=2)])
    assert {graph.outputs[node] for node in np.flatnonzero(graph.is_logit)} == {"a", "b"}
    assert verify(graph, tracer).token == graph.outputs[graph.top_logit]


def test_exactly_the_links_between_positions_name_heads(tracer):
    graph = tracer.trace(PROMPT)
    targets, sources = graph.weights.nonzero()
    crossing = graph.positions[sources] != graph.positions[targets]
    routes = graph.trace.routes
    assert set(routes) == set(zip(sources[crossing], targets[crossing], strict=True))
    assert all(route.heads and not route.inputs for route in routes.values())


@pytest.fixture(scope="module")
def pieces(tiny_network):
    """A tracer whose tokens are characters, a few with a leading space, and a chat template."""
    vocabulary = {token: at for at, token in enumerate(["<s>", "<a>", *"Ġabcd:", "Ġa", "Ġb", "Ċ"])}
    inner = Tokenizer(models.BPE(vocabulary, [("Ġ", "a"), ("Ġ", "b")]))
    inner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    inner.decoder = decoders.ByteLevel()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=inner, bos_token="<s>", eos_token="<a>")
    tokenizer.chat_template = "<s>{{ messages[0].content }}{{ '<a>' if add_generation_prompt }}"
    return Tracer(tiny_network("llama"), tokenizer)


@pytest.mark.parametrize(("likely", "spelled"), [(" a", " a vs b"), ("a", "a vs b")])
def test_words_are_spelled_together_as_the_model_finds_likelier(pieces, likely, spelled):
    probabilities = torch.zeros(1, 64)
    probabilities[0, pieces.tokenizer.encode(likely)] = 1
    settings = TraceSettings(target=["a"], against=["b"])
    (target,) = read_request(pieces.vocabulary, "cd", settings).targets(probabilities)
    assert target.label == spelled
    assert pieces.tokenizer.decode(target.against) == likely.replace("a", "b")


def test_a_word_is_explained_inside_the_answer_to_a_chat(pieces):
    options = {"chat": True, "response": "cb d b c", "target": "b"}
    graph = pieces.trace("dd:", baseline="cc:", size=3, **options)
    assert "".join(graph.tokens) == "<s>dd:<a>cb d"
    assert "".join(graph.baseline.tokens) == "<s>cc:<a>cb d"
    assert graph.outputs[graph.top_logit] == " b"
    with pytest.raises(GraphSkelError, match="control token <a>"):
        pieces.trace("dd<a>", **options)


@pytest.mark.parametrize("against", [None, "a"])
def test_a_baseline_takes_its_own_response(pieces, against):
    options = {"chat": True, "response": "cb d b c", "target": "b", "against": against}
    graph = pieces.trace("dd:", baseline="cc:", baseline_response="dc c a d", size=3, **options)
    assert "".join(graph.baseline.tokens) == "<s>cc:<a>dc c"


@pytest.mark.parametrize("baseline", [None, BASELINE])
@pytest.mark.parametrize(
    ("target", "against", "label", "following"),
    [
        ("w7 w1", "w8 w1", "w7 vs w8", ""),
        ("w5 w6 w7 w1", "w5 w6 w8", "w7 vs w8", " w5 w6"),
        (["w5 w1", "w7"], ["w5 w2", "w8 w2"], "w7 vs w8", ""),
        ("w7 w1", None, "w7", ""),
    ],
)
def test_an_answer_of_several_tokens_counts_by_the_first_that_tells(
    tiny_network, tokenizer, caplog, baseline, target, against, label, following
):
    tracer = Tracer(tiny_network("gpt2"), tokenizer)
    graph = tracer.trace(PROMPT, baseline=baseline, size=3, target=target, against=against)
    assert graph.outputs[graph.top_logit] == label
    assert "".join(graph.tokens).endswith(PROMPT + following)
    assert not baseline or "".join(graph.baseline.tokens).endswith(baseline + following)
    assert f'several tokens, so "{label}" is explained' in caplog.text
