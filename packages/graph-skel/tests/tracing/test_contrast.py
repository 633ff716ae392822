"""Traces with a baseline, against hooks on the Hugging Face model itself."""

import json

import numpy as np
import pytest
import torch

from graph_skel import CircuitPipeline, Tracer, read_graph, verify
from graph_skel.models.layouts import MODEL_TYPES

PROMPT, BASELINE = "w1 w2 w3 w4 w5 w6", "w1 w9 w3 w8 w5 w6"
A, B = 11, 12  # w7 and w8
OPTIONS = {"baseline": BASELINE, "target": "w7", "against": "w8", "size": 12}


@pytest.fixture(scope="module", params=MODEL_TYPES)
def case(request, tiny_network, tokenizer):
    tracer = Tracer(tiny_network(request.param), tokenizer)
    return tracer, tracer.trace(PROMPT, edge_threshold=1, **OPTIONS)


def test_removed_and_alone_are_those_of_plain_patching(case, hooked, places):
    tracer, graph = case
    record, skeleton = graph.trace, CircuitPipeline().skeletonize(graph)
    kept = places(graph, [node for node in skeleton.nodes if graph.is_feature[node]])
    assert sum(map(len, kept.values())) == 12
    low, other = hooked(tracer.model, record.baseline.token_ids)

    def share(edit):
        logits, _ = hooked(tracer.model, record.token_ids, edit)
        high, _ = hooked(tracer.model, record.token_ids)
        return float((logits - low)[[A, B]].diff() / (high - low)[[A, B]].diff())

    def remove(site, values):
        for place in kept.get(site, ()):
            values[place] = other[site][place]

    def isolate(site, values):
        free = {place: values[place].clone() for place in kept.get(site, ())}
        if site != ("neuron", 0):
            values[:] = other[site]
        for place, value in free.items():
            values[place] = value

    expected, result = (1 - share(remove), share(isolate)), verify(skeleton, tracer)
    assert (result.removed, result.alone) == pytest.approx(expected, rel=1e-3, abs=2e-3)
    assert (record.baseline.removed, record.baseline.alone) == pytest.approx(
        expected, rel=1e-3, abs=2e-3
    )


def test_the_links_into_a_node_add_up_to_its_effect(case):
    _, graph = case
    score, baseline_score = graph.baseline.scores
    expected = np.where(graph.is_logit, score - baseline_score, abs(graph.effects))
    errors = (graph.weights.sum(axis=1) - expected)[~np.isnan(expected)]
    # The gradient is taken at six points, and random weights bend sharply between them.
    assert abs(errors).sum() < 0.05 * np.nansum(abs(expected))


def test_a_head_shows_the_models_own_attention(case):
    tracer, graph = case
    record = graph.trace
    both = torch.tensor([record.token_ids, record.baseline.token_ids])
    patterns = tracer.model(both, output_attentions=True).attentions
    heads = [node for node in json.loads(graph.to_json())["nodes"] if "head" in node]
    assert {node["feature_type"] for node in heads} == {"attention_head"}
    for node in heads:
        at = node["ctx_idx"]
        expected = patterns[int(node["layer"])][:, node["head"], at, : at + 1]
        assert np.allclose([node["attention"], node["baseline_attention"]], expected, atol=1e-3)


@pytest.mark.parametrize(
    ("silenced", "left"), [("k_proj", {"value"}), (None, {"query", "key", "value"})]
)
def test_links_into_heads_tell_query_key_and_value_apart(tiny_network, tokenizer, silenced, left):
    network = tiny_network("llama")
    for layer in network.model.layers if silenced else ():
        getattr(layer.self_attn, silenced).weight.zero_()  # attention is then uniform
    graph = Tracer(network, tokenizer).trace(PROMPT, **OPTIONS)
    position = dict(zip(graph.ids, graph.positions, strict=True))
    links = [link for link in json.loads(graph.to_json())["links"] if "_h" in link["target"]]
    assert {
        key for key in ("query", "key", "value") if any(abs(k[key]) > 1e-6 for k in links)
    } == left
    for link in links:
        assert link["query"] + link["key"] + link["value"] == pytest.approx(
            link["weight"], abs=1e-3
        )
        assert not link["query"] or position[link["source"]] == position[link["target"]]


def test_run_keeps_the_traced_choice_and_verify_opens_with_a_verdict(cli, model_folder, tmp_path):
    flags = [part for name, value in OPTIONS.items() for part in (f"--{name}", value)]
    cli("run", "--prompt", PROMPT, "--model", model_folder, "--output_dir", tmp_path, *flags)
    (path,) = tmp_path.glob("*_skeleton.json")
    graph = read_graph(path)
    assert graph.is_feature[list(graph.pins)].sum() == graph.baseline.size == 12
    first = cli("verify", path).stdout.splitlines()[0]
    assert first.startswith("This skeleton ")
    assert f"alone it gives {graph.baseline.alone:.0%}" in first


def test_without_a_target_the_tokens_that_differ_most_are_explained(tracer, hooked):
    record = tracer.trace(PROMPT, baseline=BASELINE, size=3).trace
    one, other = (
        hooked(tracer.model, ids)[0] for ids in (record.token_ids, record.baseline.token_ids)
    )
    gain = one.softmax(0) - other.softmax(0)
    assert (*record.targets[0].tokens, *record.targets[0].against) == (gain.argmax(), gain.argmin())


def test_the_heads_sample_opens_as_version_2_with_its_choice(cli, tmp_path):
    assert (
        "moves “Mary” to the end" in cli("run", "--sample_heads", "--output_dir", tmp_path).stdout
    )
    graph = read_graph(tmp_path / "mary_and_john_skeleton.json")
    assert (graph.trace.version, graph.is_feature[list(graph.pins)].sum()) == (2, 40)


@pytest.mark.slow
def test_gpt2s_indirect_object_circuit_has_its_published_classes_apart():
    prompt = "When Mary and John went to the store, {} gave a drink to"
    options = {"baseline": prompt.format("Mary"), "target": "Mary", "against": "John"}
    graph = (tracer := Tracer(device="cpu")).trace(prompt.format("John"), **options)
    skeleton = CircuitPipeline().skeletonize(graph)
    label = {graph.ids[node]: label for label, members in skeleton.groups for node in members}
    assert label["9_h9_14"] == "moves “Mary” to the end"
    assert label["10_h7_14"] == "moves “Mary” to the end, against the target"
    assert label["8_h6_14"] == "moves “John” to the end, to steer attention"
    assert verify(skeleton, tracer).explains == "yes"
