import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from graph_skel.errors import GraphSkelError
from graph_skel.formats.reader import parse_graph, read_graph
from graph_skel.formats.traced import read_record
from graph_skel.graph import Supernode
from graph_skel.pipelines import CircuitPipeline
from graph_skel.samples import SAMPLE
from graph_skel.tracing import TraceSettings
from graph_skel.tracing.neurons import trace_neurons
from graph_skel.verification import verify

PROMPT = "w1 w2 w3 w4"


@pytest.fixture(scope="module")
def skeleton(model):
    return CircuitPipeline().skeletonize(parse_graph(trace_neurons(model, PROMPT, TraceSettings())))


def test_one_neuron_is_predicted_by_the_file_and_measured_in_the_model(skeleton, model):
    graph = skeleton.graph
    node = int(np.flatnonzero(graph.is_feature)[0])
    alone = replace(
        skeleton, groups=(Supernode("one", (node,)), Supernode("out", (graph.top_logit,)))
    )
    result = verify(alone, model)
    assert list(result.effects) == ["one"]
    assert result.correlation is None
    written = json.loads(bytes(graph.document["nodes"]))[node]["effect"]
    assert result.effects["one"].predicted == pytest.approx(-written, rel=1e-3)

    def logit():
        logits = model.network(torch.tensor([model.encode(PROMPT)])).logits[0, -1]
        return float(logits[graph.features[graph.top_logit]] - logits.mean())

    def zero(_, inputs):
        inputs[0][0, position, index] = 0

    layer, index, position = map(int, graph.ids[node].split("_"))
    with model.network.model.layers[layer].mlp.down_proj.register_forward_pre_hook(zero):
        ablated = logit()
    assert result.logit == pytest.approx(logit(), abs=1e-4)
    assert result.effects["one"].measured == pytest.approx(ablated - logit(), abs=1e-4)


def test_the_seed_decides_the_random_neurons(skeleton, model):
    first, again, other = (verify(skeleton, model, seed=seed) for seed in (0, 0, 1))
    assert first == again
    assert first.random != other.random


def test_the_command_writes_results_and_a_page_and_leaves_its_input(cli, skeleton, tmp_path):
    path = skeleton.save(tmp_path / "tiny_skeleton.json")
    printed = json.loads(cli("verify", path, "--json", "--device", "cpu").stdout)
    assert path.read_bytes() == skeleton.to_json()
    assert json.loads((tmp_path / "tiny_verification.json").read_text()) == printed
    assert (tmp_path / "tiny_verification.html").is_file()
    assert sum(row["neurons"] for row in printed["supernodes"]) == skeleton.figures.features
    assert f"{printed['kept']['measured']:+.2f}" in cli("verify", path, "--device", "cpu").stdout


def test_a_trace_without_pins_is_verified_by_its_default_skeleton(cli, skeleton, model, tmp_path):
    (path := tmp_path / "tiny.json").write_bytes(trace_neurons(model, PROMPT, TraceSettings()))
    printed = json.loads(cli("verify", path, "--json", "--device", "cpu").stdout)
    assert printed == verify(skeleton, model).to_dict()


@pytest.mark.parametrize("change", [{"rms_norm_eps": 0.5}, {"num_hidden_layers": 2}])
def test_another_model_is_refused(skeleton, save_model, change):
    with pytest.raises(GraphSkelError, match="not the model that was traced"):
        verify(skeleton, save_model("llama", **change))


def test_a_transcoder_graph_is_refused(cli, random_json, tmp_path):
    (path := tmp_path / "other.json").write_text(json.dumps(random_json(0)))
    assert "not made by graph-skel's built-in tracer" in cli("verify", path).stderr


def test_the_record_of_version_1_opens_and_a_later_one_is_refused():
    record = {"model": "openai-community/gpt2", "token_ids": [50256, 23810], "version": 1}
    graph = replace(read_graph(SAMPLE), metadata={"neuron_trace": record})
    assert read_record(graph).token_ids == (50256, 23810)
    record["version"] = 2
    with pytest.raises(GraphSkelError, match="later graph-skel"):
        read_record(graph)


@pytest.mark.slow
def test_the_samples_skeleton_holds_in_gpt2():
    result = verify(CircuitPipeline().skeletonize(SAMPLE))
    assert result.token == " Thursday"
    assert result.correlation > 0.8
    assert result.kept.measured < -result.random_change
