"""Traces with a baseline, against hooks on the Hugging Face model itself."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

from graph_skel import CircuitPipeline, Intervention, Tracer, as_skeleton, read_graph, steer, verify
from graph_skel.models.layouts import MODEL_TYPES

PROMPT, BASELINE = "w1 w2 w3 w4 w5 w6", "w1 w9 w3 w8 w5 w6"
A, B = 11, 12  # w7 and w8
OPTIONS = {"baseline": BASELINE, "target": "w7", "against": "w8", "size": 12}


@pytest.fixture(scope="module", params=MODEL_TYPES)
def case(request, tiny_network, tokenizer):
    tracer = Tracer(tiny_network(request.param), tokenizer)
    return tracer, tracer.trace(PROMPT, edge_threshold=1, **OPTIONS)


def check_against_hooks(tracer, graph, patched, places, measure="logit"):
    record, skeleton = graph.trace, CircuitPipeline().skeletonize(graph)
    kept = places(graph, [node for node in skeleton.nodes if graph.is_feature[node]])
    assert sum(map(len, kept.values())) == 12
    ids = record.token_ids, record.baseline.token_ids
    whole, low, removed, alone = patched(tracer.model, *ids, [A], [B], kept, measure)
    expected = pytest.approx(np.array([whole - removed, alone - low]) / (whole - low), 1e-3, 2e-3)
    result = verify(skeleton.to_json(), tracer)
    assert [result.removed, result.alone] == expected
    assert [record.baseline.removed, record.baseline.alone] == expected
    assert record.baseline.scores == pytest.approx((whole, low), 1e-3, 1e-5)


def test_removed_and_alone_are_those_of_plain_patching(case, patched, places):
    check_against_hooks(*case, patched, places)


@pytest.mark.parametrize(
    ("baseline", "measure"),
    [
        ("w1 w9 w8 w3 w4 w5 w6", "logit"),
        ("w1 w9 w5 w6", "logit"),
        ("w1 w2 w3", "probability"),
        ("w9 w1 w2 w3 w4 w5 w6", "kl"),
    ],
)
def test_so_they_are_with_other_lengths_and_measures(
    tiny_network, tokenizer, patched, places, baseline, measure
):
    tracer = Tracer(tiny_network("gpt2"), tokenizer)
    graph = tracer.trace(PROMPT, measure=measure, **OPTIONS | {"baseline": baseline})
    check_against_hooks(tracer, graph, patched, places, measure)
    node = graph.ids[np.flatnonzero(graph.is_head)[0]]
    assert steer(graph, Intervention(node, from_baseline=True), tracer).actions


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
    assert "on the pair that it was chosen on" in first
    assert f"alone it gives {graph.baseline.alone:.0%}" in first


def test_without_a_target_the_tokens_that_differ_most_are_explained(tracer, hooked):
    record = tracer.trace(PROMPT, baseline=BASELINE, size=3).trace
    one, other = (
        hooked(tracer.model, ids)[0] for ids in (record.token_ids, record.baseline.token_ids)
    )
    gain = one.softmax(0) - other.softmax(0)
    assert (*record.targets[0].tokens, *record.targets[0].against) == (gain.argmax(), gain.argmin())


def test_a_trace_of_version_2_opens_with_its_choice():
    skeleton = as_skeleton(Path(__file__).with_name("version_2_trace.json"))
    assert "moves “Mary” to the end" in dict(skeleton.groups)
    assert (skeleton.graph.trace.version, skeleton.figures.features) == (2, 40)


def test_the_heads_sample_keeps_its_largest_effects_in_few_groups(cli, tmp_path):
    printed = cli("run", "--sample_heads", "--output_dir", tmp_path).stdout
    assert "on the pair that they were chosen on" in printed.splitlines()[0]
    skeleton = as_skeleton(tmp_path / "mary_and_john_skeleton.json")
    graph = skeleton.graph
    largest = np.argsort(-np.nan_to_num(abs(graph.effects)))[:13]
    assert {*largest, graph.ids.index("3_h0_10"), graph.ids.index("0_h1_10")} <= {*skeleton.nodes}
    sizes = [abs(graph.effects[list(members)]).sum() for _, members in skeleton.groups]
    assert (skeleton.figures.groups, np.nanmin(sizes) > 0.1) == (10, True)
    for name, ids in [("rereads John", {"0_h3_10", "0_h4_10"}), ("3_h0_10", {"3_h0_10"})]:
        assert {graph.ids[node] for node in Intervention(name).nodes(skeleton, None)[0]} == ids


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
