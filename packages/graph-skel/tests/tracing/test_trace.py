import dataclasses
import json
import os
import subprocess
import sys
from pathlib import Path

import jsonschema
import numpy as np
import pytest
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from graph_skel import Tracer, TraceSettings, read_graph
from graph_skel.columns import GraphData
from graph_skel.errors import GraphSkelError
from graph_skel.models.vocabulary import Vocabulary
from graph_skel.scoring.paths import Flow
from graph_skel.tracing import pruning
from graph_skel.tracing.settings import trace_name

PROMPT = "w1 café <b>& 東京 w7"


def fields(**types):
    properties = {
        name: {"type": t} if isinstance(t, str | list) else t for name, t in types.items()
    }
    return {"type": "object", "properties": properties, "required": list(types)}


def array(items):
    return {"type": "array", "items": items}


# What version 1.0.0 of Neuronpedia's graph schema requires.
NEURONPEDIA = fields(
    metadata=fields(
        slug="string", scan="string", prompt="string", prompt_tokens=array({"type": "string"})
    ),
    qParams="object",
    nodes=array(
        fields(
            node_id="string",
            feature=["integer", "null"],
            layer=["string", "integer"],
            ctx_idx="integer",
            feature_type="string",
            jsNodeId="string",
            clerp="string",
        )
    ),
    links=array(fields(source="string", target="string", weight="number")),
)


def traced(tracer, prompt=PROMPT, **settings):
    return tracer.trace(prompt, **settings)


@pytest.fixture(scope="module")
def document(tracer):
    return json.loads(traced(tracer).to_json())


@pytest.mark.parametrize("baseline", [None, "w1 w5 <b>& 東京 w7"])
def test_the_file_has_what_neuronpedia_requires(tracer, baseline):
    document = json.loads(traced(tracer, baseline=baseline).to_json())
    assert all(node["clerp"] and not set(node["clerp"]) & set("<>&") for node in document["nodes"])
    jsonschema.validate(document, NEURONPEDIA)
    assert document["metadata"]["prompt_tokens"] == [
        "<|endoftext|>",
        *(f" {w}" for w in PROMPT.split()),
    ]
    assert len({node["node_id"] for node in document["nodes"]}) == len(document["nodes"])


def test_a_character_of_several_tokens_stays_readable(tracer):
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    single_bytes = Tokenizer(models.BPE({byte: i for i, byte in enumerate(alphabet)}, []))
    single_bytes.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    single_bytes.decoder = decoders.ByteLevel()
    loaded = Vocabulary(PreTrainedTokenizerFast(tokenizer_object=single_bytes), tracer.model.config)
    assert loaded.pieces(single_bytes.encode("東é .").ids) == ["", "", "東", "", "é", " ", "."]


def test_logits_are_the_models_likeliest_tokens(tracer):
    expected = (
        tracer.model(torch.tensor([tracer.vocabulary.encode(PROMPT)]))
        .logits[0, -1]
        .softmax(0)
        .topk(4)
    )
    wanted = float(expected.values[:2].sum()) + 1e-4
    for settings, count in [({"max_n_logits": 4}, 4), ({"desired_logit_prob": wanted}, 3)]:
        graph = traced(tracer, **settings)
        assert graph.features[graph.is_logit].tolist() == expected.indices[:count].tolist()
        assert np.allclose(graph.probabilities[graph.is_logit], expected.values[:count], 1e-4)


def test_evidence_is_what_the_neuron_writes_and_where_it_fires(tracer, document, hooked):
    network, tokens = tracer.model, document["metadata"]["prompt_tokens"]
    _, values = hooked(network, tracer.vocabulary.encode(PROMPT))
    for node in (node for node in document["nodes"] if node["feature_type"] == "mlp_neuron"):
        layer, index, position = map(int, node["node_id"].split("_"))
        along = values["neuron", layer][:, index, 0]
        written = network.model.layers[layer].mlp.down_proj.weight[:, index] * along[position]
        logits = network.lm_head(network.model.norm(written))
        assert node["promotes"] == list(map(tracer.tokenizer.decode, logits.topk(5).indices))
        assert node["suppresses"][0] == tracer.tokenizer.decode(logits.argmin())
        assert node["fires_on"][0][0] == tokens[(along * along[position].sign()).argmax()]


def test_the_feature_number_gives_the_neuron_back(tracer):
    graph = traced(tracer)
    nodes = np.flatnonzero(graph.is_feature)
    names = [f"{graph.layers[n]}_{graph.indices[n]}_{graph.positions[n]}" for n in nodes]
    assert names == [graph.ids[node] for node in nodes]


def test_each_limit_shrinks_the_graph_and_strands_no_neuron(tracer):
    whole = traced(tracer)
    assert traced(tracer, max_feature_nodes=7).is_feature.sum() == 7
    assert traced(tracer, node_threshold=0.2).is_feature.sum() < whole.is_feature.sum()
    sparse = traced(tracer, edge_threshold=0.01)
    assert sparse.weights.nnz < whole.weights.nnz / 2
    assert (Flow(sparse).through(sparse.is_feature)[sparse.is_feature] > 0).all()


def test_the_first_layer_is_part_of_the_embeddings_unless_its_neurons_are_asked_for(tracer):
    assert 0 not in traced(tracer).layers
    graph = traced(tracer, all_neurons=True)
    assert 0 in graph.layers[graph.is_error]


def test_the_batch_size_changes_nothing(tracer):
    one, many = traced(tracer, graph_batch_size=1), traced(tracer)
    assert one.ids == many.ids
    assert np.allclose(one.weights.toarray(), many.weights.toarray(), 1e-3, 1e-6)


def test_one_token_and_one_layer_still_give_a_graph(tracer, save_model):
    assert traced(tracer, "w3").tokens == ("<|endoftext|>", " w3")
    assert traced(tracer, "<|endoftext|> w3").tokens == ("<|endoftext|>", " w3")
    shallow = traced(Tracer(save_model("llama", num_hidden_layers=1), device="cpu"))
    assert shallow.weights.nnz
    assert not shallow.is_feature.any()


def test_a_model_that_departs_from_its_layout_is_refused(tracer):
    with (
        tracer.model.model.layers[1].register_forward_hook(lambda _, __, output: 2 * output),
        pytest.raises(GraphSkelError, match="a hook or custom code"),
    ):
        traced(Tracer(tracer.model, tracer.tokenizer))


def test_too_many_links_are_refused(tracer, monkeypatch):
    monkeypatch.setattr(pruning, "MAX_TRACED_LINKS", 10)
    with pytest.raises(GraphSkelError, match="lower `edge_threshold`"):
        traced(tracer)


def test_different_traces_get_different_names():
    names = [trace_name(prompt, TraceSettings()) for prompt in ("東京", "大阪", "../a", "a")]
    assert len({*names, trace_name("a", TraceSettings(model="other"))}) == 5
    assert all(Path(name).name == name for name in names)


def test_run_goes_from_a_prompt_to_a_skeleton_with_every_flag(cli, model_folder, tmp_path):
    flags = (
        "--desired_logit_prob 0.9 --max_n_logits 3 --max-feature-nodes 40 --graph_batch_size 8 "
        "--node_threshold 0.6 --edge_threshold 0.9 --device cpu"
    )
    common = ["--prompt", PROMPT, "--model", model_folder, *flags.split(), "--output_dir"]
    path = Path(cli("trace", *common, tmp_path / "alone").stdout.strip())
    assert list(path.parent.iterdir()) == [path]
    assert cli("run", *common, tmp_path).exit_code == 0
    assert (tmp_path / path.name).read_bytes() == path.read_bytes()
    skeleton = read_graph(tmp_path / f"{path.stem}_skeleton.json")
    assert (skeleton.is_feature.sum(), skeleton.is_logit.sum()) == (40, 3)
    assert skeleton.supernodes


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--prompt", ""], "the prompt is empty"),
        (["--prompt", " "], "no tokens"),
        (["--prompt", "w1 \udce9"], "not UTF-8"),
        (["--prompt", "w1 " * 512], "513 tokens; the limit is 512"),
        (["--node_threshold", "nan"], "--node_threshold is nan"),
        (["--max_feature_nodes", "0"], "at least 1"),
        (["--max_feature_nodes", "99999"], "the limit is 16,384"),
        (["--device", "abacus"], 'device "abacus"'),
        (["--transcoders", "gemma"], "go together"),
        (["--device", "cpu", "--device_map", "auto"], "not both"),
        (["--dtype", "bfloat16"], "an option of --tracer circuit-tracer"),
        (["--target", "zebra"], 'no token for "zebra"'),
        (["--target", "w1 w2", "--against", "w1"], 'no token tells "w1 w2"'),
        (["--target", "w2", "--against", "w2"], "on both sides"),
        (["--against", "w2"], "needs a --target"),
        (["--response", "w3", "--target", "w2"], "does not hold the target"),
        (["--chat"], "chat template"),
        (["--baseline", "w1"], "the same tokens"),
        (["--measure", "kl"], "--measure needs a --baseline"),
        (["--baseline", "w2", "--size", "0"], "at least 1"),
        (["--baseline", "w2", "--all_neurons"], "no meaning with --baseline"),
        (["--model", "/no/such/folder"], "cannot load the model /no/such/folder"),
    ],
)
def test_bad_input_gets_one_line_and_no_file(cli, model_folder, tmp_path, flags, cause):
    result = cli(
        "trace", "--prompt", "w1", "--model", model_folder, "--output_dir", tmp_path, *flags
    )
    assert result.exit_code == 1
    assert cause in result.stderr.splitlines()[-1]
    assert not list(tmp_path.iterdir())


def test_weights_that_are_missing_or_pickled_are_refused(save_model):
    from safetensors.torch import load_file, save_file

    path = Path(save_model("llama")) / "model.safetensors"
    weights = {name: tensor.clone() for name, tensor in load_file(path).items()}
    path.unlink()
    torch.save(weights, path.with_name("pytorch_model.bin"))
    with pytest.raises(GraphSkelError, match="cannot load"):
        Tracer(str(path.parent))
    del weights["lm_head.weight"]
    save_file(weights, path)
    with pytest.raises(GraphSkelError, match=r"no weights for lm_head\.weight"):
        Tracer(str(path.parent))


def test_the_settings_load_no_torch():
    code = "import sys, graph_skel.tracing; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.slow
@pytest.mark.parametrize("name", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_a_real_model_is_traced_under_its_name(name):
    graph = Tracer(name, device="cpu").trace("Monday, Tuesday, Wednesday,")
    assert graph.outputs[graph.top_logit] == " Thursday"
    assert graph.trace.model == name


@pytest.mark.slow
def test_a_log_gets_no_loading_bar(model_folder, tmp_path):
    command = [sys.executable, "-m", "graph_skel.experiments.run_experiment", "--prompt", "w1 w2"]
    command += ["--model", model_folder, "--output_dir", tmp_path]
    env = {name: value for name, value in os.environ.items() if "PROGRESS_BARS" not in name}
    log = subprocess.run(command, capture_output=True, check=True, text=True, env=env).stderr
    assert all(line.startswith("note: ") for line in log.splitlines())


@pytest.mark.parametrize("baseline", [None, "w1 w5 <b>& 東京 w7"])
def test_a_traced_graph_is_the_same_after_saving_and_reading(tracer, baseline):
    graph = traced(tracer, baseline=baseline)
    read = read_graph(graph.to_json())
    assert (graph.source, read.trace) == (None, graph.trace)
    assert (read.weights != graph.weights).nnz == 0
    for name in {field.name for field in dataclasses.fields(GraphData)} - {"weights", "source"}:
        np.testing.assert_equal(getattr(read, name), getattr(graph, name), err_msg=name)


@pytest.mark.parametrize("against", [None, "w8"])
def test_an_output_effect_is_the_slope_of_the_real_model(tracer, hooked, against):
    graph = traced(tracer, target="w7", against=against)
    (target,), ids = graph.trace.targets, graph.trace.token_ids

    def measure(node, factor):
        def edit(site, values):
            if site == ("neuron", graph.layers[node]):
                values[graph.positions[node], graph.indices[node]] *= factor

        logs = hooked(tracer.model, ids, edit)[0].log_softmax(0)
        return float(logs[target.tokens[0]] - logs[list(target.against)].sum())

    for node in np.flatnonzero(graph.is_feature)[::8]:
        slope = (measure(node, 1.02) - measure(node, 0.98)) / 0.04
        assert graph.trace.nodes[node].output_effects == pytest.approx([slope], rel=0.02, abs=1e-3)


def test_a_python_caller_is_told_of_arguments_and_the_command_line_of_flags(cli):
    with pytest.raises(GraphSkelError, match=r"^`against` needs a `target`$"):
        TraceSettings(against=["a"])
    assert cli("trace", "--prompt", "a", "--against", "b").stderr.endswith(
        "--against needs a --target\n"
    )
