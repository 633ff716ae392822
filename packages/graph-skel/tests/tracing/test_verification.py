import html
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from graph_skel import (
    SAMPLE,
    CircuitPipeline,
    GraphSkelError,
    Supernode,
    Tracer,
    as_skeleton,
    read_graph,
    verify,
)
from graph_skel.causal.results import Ablation, Patching, Zeroing, correlation
from graph_skel.labels.names import name_groups

PROMPT = "w1 w2 w3 w4"
RAISING_RIVALS = [
    "11_2492_8",
    "10_2225_8",
    "10_2549_8",
    "11_2306_8",
    "10_2981_8",
    "8_641_8",
    "9_2416_8",
    "10_331_8",
    "9_1482_8",
]


@pytest.fixture(scope="module")
def skeleton(tracer):
    return CircuitPipeline().skeletonize(tracer.trace(PROMPT))


def test_one_neuron_is_predicted_by_the_file_and_measured_in_the_model(skeleton, tracer, hooked):
    graph = skeleton.graph
    node, token = int(np.flatnonzero(graph.is_feature)[0]), graph.features[graph.top_logit]
    groups = Supernode("one", (node,)), Supernode("out", (graph.top_logit,))
    result = verify(replace(skeleton, groups=groups), tracer)
    assert list(result.groups) == ["one"]
    assert result.groups["one"].predicted == pytest.approx(-graph.effects[node], rel=1e-3)

    def zero(site, values):
        if site == ("neuron", graph.layers[node]):
            values[graph.positions[node], graph.indices[node]] = 0

    ids = graph.trace.token_ids
    before, after = hooked(tracer.model, ids)[0], hooked(tracer.model, ids, zero)[0]
    found, change = result.groups["one"], after - before
    assert result.logit == pytest.approx(float(before[token] - before.mean()), abs=1e-4)
    assert found.measured == pytest.approx(float(change[token] - change.mean()), abs=1e-4)
    assert found.probability == pytest.approx(float(after.softmax(0)[token]), rel=1e-3)
    assert found.top_tokens[1][0] == tracer.tokenizer.decode(after.topk(2).indices[1])


def judged(measured, probability, **figures):
    """The verdict on a target with a score of 4 and a probability of 0.5."""
    ablation = Ablation(30, -3, measured, probability, (("other", 0.5),), failed=False)
    fixed = {"token": "it", "logit": 4, "probability": 0.5, "top_tokens": (("it", 0.5),)}
    fixed |= {"groups": {}, "skeleton": ablation, "error_share": 0, "is_difference": False}
    fixed["subject"] = None
    if "alone" in figures:
        return Patching(**fixed | {"baseline_probability": 0, "has_same_answer": False} | figures)
    return Zeroing(
        **fixed | {"random": (0,), "random_probability": 0.5, "random_size": 1} | figures
    )


@pytest.mark.parametrize(
    ("result", "opening"),
    [
        (judged(-4, 0.01), "explains the prediction"),
        (judged(-6, 0.6), "does not explain the prediction"),
        (judged(-4, 0.01, random_probability=0.012), "does not explain the prediction"),
        (judged(-1, 0.2), "explains only part"),
        (judged(-0.3, 0.01, is_difference=True), "does not explain the prediction"),
        (judged(-4, 0.01, baseline_logit=0, alone=0.9), "explains the prediction"),
        (judged(-4, 0.01, baseline_logit=0, alone=1, has_same_answer=True), "does not explain"),
        (judged(-4, 0.01, baseline_logit=0, alone=1.7), "explains only part"),
        (judged(-4, 0.01, baseline_logit=0, alone=0.1), "does not explain the prediction"),
    ],
)
def test_the_verdict_follows_the_probability_the_controls_and_alone(result, opening):
    assert result.verdict.startswith(f"This skeleton {opening}")


def test_the_error_share_counts_the_first_mlp_also_for_version_1(skeleton, tracer, model_folder):
    document = json.loads(skeleton.to_json())
    record = document["metadata"]["neuron_trace"]
    old = {"model": model_folder, "token_ids": record["token_ids"], "version": 1}
    document["metadata"]["neuron_trace"] = old
    assert verify(document).error_share == pytest.approx(record["error_share"], abs=1e-3)
    # The links of the same trace, which count it as part of the embeddings, flatter.
    assert (
        CircuitPipeline().skeletonize(document).figures.error_share < record["error_share"] - 0.05
    )


def test_the_default_skeleton_has_the_neurons_that_the_real_model_needs(skeleton, tracer):
    by_flow = CircuitPipeline(selection="balanced", size=skeleton.figures.features)
    other = verify(by_flow.skeletonize(skeleton.graph), tracer)
    assert verify(skeleton, tracer).skeleton.probability < other.skeleton.probability / 2


def test_run_opens_with_the_measured_verdict_or_says_that_there_is_none(
    cli, skeleton, tracer, model_folder, tmp_path
):
    run = cli("run", "--prompt", PROMPT, "--model", model_folder, "--output_dir", tmp_path)
    assert run.stdout.splitlines()[0] == verify(skeleton, tracer).verdict
    assert "on the prompt that it was chosen on" in run.stdout
    assert cli("run", "--sample", "--output_dir", tmp_path).stdout.startswith("Not tested")


def test_on_a_paraphrase_the_neurons_are_zeroed_at_the_same_words(skeleton, tracer, hooked, places):
    graph, other = skeleton.graph, "w9 w3 w1 w2 w8 w5"
    kept = places(graph, [node for node in skeleton.nodes if graph.is_feature[node]])

    def zero(site, values):
        for position, index in kept.get(site, ()):
            values[{1: 3, 2: 4, 3: 2, 4: 6}[position], index] = 0

    ids, token = tracer.vocabulary.encode(other), graph.features[graph.top_logit]
    result = verify(skeleton, tracer, paraphrases=other)
    expected = float(hooked(tracer.model, ids, zero)[0].softmax(0)[token])
    assert result.to_dict()["paraphrases"][0]["kept"]["probability"] == pytest.approx(
        expected, 1e-3
    )
    assert any(line.startswith(f"On “{other}” it ") for line in result.findings().lines)


def test_the_seed_decides_the_random_neurons(skeleton, tracer):
    first, again, other = (verify(skeleton, tracer, seed=seed) for seed in (0, 0, 1))
    assert first == again
    assert first.random != other.random


def test_the_command_writes_results_and_a_page_and_leaves_its_input(cli, skeleton, tmp_path):
    path = skeleton.save(tmp_path / "tiny_skeleton.json")
    printed = json.loads(cli("verify", path, "--json", "--device", "cpu").stdout)
    assert path.read_bytes() == skeleton.to_json()
    assert json.loads((tmp_path / "tiny_verification.json").read_text()) == printed
    assert printed["verdict"].partition(":")[0] in (tmp_path / "tiny_verification.html").read_text()
    assert sum(row["nodes"] for row in printed["supernodes"]) == skeleton.figures.features
    assert cli("verify", path, "--device", "cpu").stdout.splitlines()[0] == printed["verdict"]


def test_a_notebook_shows_the_verdict_on_the_skeletons_page(skeleton, tracer):
    result = verify(skeleton, tracer)
    frame = result._repr_html_()
    assert frame.startswith("<iframe")
    assert f"<h2>{result.verdict}</h2>" in html.unescape(html.unescape(frame))


def test_a_trace_without_pins_is_verified_by_its_default_skeleton(skeleton, tracer):
    assert verify(tracer.trace(PROMPT), tracer) == verify(skeleton, tracer)


@pytest.mark.parametrize("baseline", [None, "w1 w5 w3 w4"])
@pytest.mark.parametrize("change", [{"rms_norm_eps": 0.5}, {"num_hidden_layers": 2}])
def test_another_model_is_refused(tracer, save_model, change, baseline):
    with pytest.raises(GraphSkelError, match="not the model that was traced"):
        verify(tracer.trace(PROMPT, baseline=baseline), save_model("llama", **change))


def test_a_transcoder_graph_is_refused(cli, random_json, tmp_path):
    (path := tmp_path / "other.json").write_text(json.dumps(random_json(0)))
    assert "not made by graph-skel's built-in tracer" in cli("verify", path).stderr


def test_the_record_of_version_1_opens_and_a_later_one_is_refused():
    graph = read_graph(path := Path(__file__).with_name("version_1_trace.json"))
    assert graph.trace.nodes[0].role == "on"
    assert (graph.trace.version, graph.trace.token_ids[:2]) == (1, (50256, 23810))
    with pytest.raises(GraphSkelError, match="later graph-skel"):
        read_graph(path.read_bytes().replace(b'"version":1', b'"version":99'))


@pytest.fixture(scope="module")
def gpt2():
    return Tracer(device="cpu")


@pytest.mark.slow
def test_in_gpt2_a_group_that_is_said_to_say_a_token_makes_it_likelier(gpt2):
    targets = {
        "The capital of France is the city of": "Paris",
        "One, two, three,": "four",
        "The dog wagged its": "tail",
        "Bees make wax and": "honey",
    }
    results = [verify(gpt2.trace(prompt, target=word), gpt2) for prompt, word in targets.items()]
    results.append(verify(SAMPLE, gpt2))
    claims = [
        (label, result.probability - group.probability)
        for result in results
        for label, group in result.groups.items()
        if label.startswith(("say ", "suppress ")) and f"“{result.token.strip()}”" in label
    ]
    assert len(claims) >= len(targets)
    assert [label for label, fall in claims if label.startswith("say ") != (fall > 0)] == []


@pytest.mark.slow
def test_in_gpt2_predicted_and_measured_effects_correlate_over_several_prompts(gpt2):
    prompts = [  # every fourth of those that the manual's figure comes from
        "The Eiffel Tower is located in the city of",
        "Water is made of hydrogen and",
        "one, two, three, four,",
        "When Mary and John went to the store, John gave a drink to",
        "It was not only cheap but",
        "The movie was dull and far too long. I really",
    ]
    graphs = list(map(gpt2.trace, prompts))
    by_attribution = map(CircuitPipeline(selection="flow").skeletonize, graphs)
    results = [verify(skeleton, gpt2) for skeleton in by_attribution]
    assert correlation(group for result in results for group in result.groups.values()) > 0.8
    # The default also keeps neurons that make up for others, which no linear attribution sees.
    results = [verify(graph, gpt2) for graph in graphs]
    assert correlation(group for result in results for group in result.groups.values()) > 0.75
    assert sum(-r.skeleton.measured for r in results) > 2 * sum(r.random_change for r in results)


@pytest.mark.slow
def test_a_baseline_with_the_same_answer_explains_nothing(caplog):
    tracer = Tracer("HuggingFaceTB/SmolLM2-135M-Instruct", device="cpu")
    prompt, baseline = (f"What is the capital of {land}?" for land in ("France", "Germany"))
    options = {
        "response": "The capital of France is Paris.",
        "target": "Paris",
        "against": "Berlin",
    }
    options |= {"baseline": baseline, "chat": True, "size": 10}
    own = tracer.trace(prompt, baseline_response="The capital of Germany is Berlin.", **options)
    assert (verify(own, tracer).has_same_answer, "hardly differ" in caplog.text) == (False, False)
    shared = verify(tracer.trace(prompt, **options), tracer)
    assert (shared.explains, "hardly differ" in shared.verdict) == ("no", True)
    assert "baseline_response" in caplog.text


def test_a_group_that_raises_a_logit_and_lowers_its_probability_is_not_said_to_say_it():
    """The trace is gpt2's, of version 3. Zeroing these neurons takes “Paris” from 10% to 17%."""
    graph = read_graph(Path(__file__).with_name("version_3_trace.json"))
    members = [graph.ids.index(name) for name in RAISING_RIVALS]
    assert graph.effects[members].sum() > 2
    assert not name_groups(graph, [members])[0].startswith("say")
    assert any(label.startswith("say “Paris”") for label, _ in as_skeleton(graph).groups)
