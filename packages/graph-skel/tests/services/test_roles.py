import json

import numpy as np
import pytest

from graph_skel import SAMPLE, read_graph
from graph_skel.columns import Evidence, Example
from graph_skel.formats.numbering import Feature
from graph_skel.grouping.methods.llm import LLMGrouping
from graph_skel.labels.asking import interpret_features, umbrella_terms
from graph_skel.llm import OpenAIModel

DALLAS = Evidence((Example("born in", " Dallas", ","),), (" Texas",))


@pytest.fixture
def build(make_graph):
    """Nodes 0 to 3 are features 0 to 3 of layer 1, 4 is the embedding and 5 the logit."""

    def build(labels, extra=None, **metadata):
        nodes = {
            f"F{i}": {"clerp": label, "feature": 100_000 + i, **(extra or {}).get(i, {})}
            for i, label in enumerate(labels)
        }
        # Their links to the logit are too weak to name them by.
        links = [link for name in nodes for link in (("E", name, 1), (name, "L", 1))]
        links.append(("E", "L", 1000))
        return make_graph(links, nodes, metadata={"prompt_tokens": [" Dallas"], **metadata})

    return build


def last_turn(server):
    return server.requests[-1].json["messages"][-1]["content"]


def test_only_unlabelled_features_with_evidence_are_interpreted(build, openai_server, caplog):
    graph = build(["known", "", "", ""])
    store = {Feature(1, 0): DALLAS, Feature(1, 1): DALLAS, Feature(1, 2): Evidence()}
    openai_server.name = lambda key, said: "<b>Dallas"
    labels = interpret_features(graph, range(6), OpenAIModel(), lambda graph, features: store)
    assert labels == {1: "\u2039b\u203aDallas"}
    assert last_turn(openai_server) == (
        '{"fires_on": ["born in[[ Dallas]],"], "promotes": [" Texas"]}'
    )
    assert "no evidence to label 2 of" in caplog.text


def test_without_evidence_nothing_is_asked_or_invented(build, openai_server, site):
    graph = build([""] * 4, scan="gemma-2-2b", info={"neuronpedia_source_set": "set"})
    assert interpret_features(graph, range(6), OpenAIModel()) == {}
    assert umbrella_terms(graph, [[0, 1], [2, 3], [4], [5]], OpenAIModel()) == [None] * 4
    assert not openai_server.requests + site.api.requests


def test_without_a_model_a_label_quotes_the_evidence(build):
    mixed = (Example("", "a", ""), Example("", "b", ""))
    store = {
        Feature(1, 0): Evidence(DALLAS.examples, explanation="cities"),
        Feature(1, 1): DALLAS,
        Feature(1, 2): Evidence(mixed, (" Austin",)),
        Feature(1, 3): Evidence(mixed),
    }
    labels = interpret_features(build([""] * 4), range(6), store=lambda graph, features: store)
    assert labels == {0: "cities", 1: "Dallas", 2: "promotes Austin"}


def test_a_traced_graph_is_its_own_evidence(build, openai_server):
    found = {"promotes": [" Paris"], "fires_on": [[" France", 2.5]], "feature_type": "mlp_neuron"}
    graph = build(
        ["", "says Paris", "", ""],
        {0: found, 1: found},
        neuron_trace={"model": "gpt2", "token_ids": [0]},
    )
    shown = '"fires_on": ["[[ France]]"], "promotes": [" Paris"]'
    assert interpret_features(graph, range(6), OpenAIModel()) == {0: "name label"}
    assert shown in last_turn(openai_server)
    assert umbrella_terms(graph, [[1], [2]], OpenAIModel()) == ["name label", None]
    assert f'"says Paris", {shown}' in last_turn(openai_server)


def test_an_umbrella_term_is_asked_for_where_labels_differ(build, openai_server):
    graph = build(["Dallas", "Houston", "of", "of"])
    assert umbrella_terms(graph, [[2, 3], [0, 1]], OpenAIModel()) == [None, "name label"]
    assert last_turn(openai_server) == '[{"label": "Dallas"}, {"label": "Houston"}]'


def test_features_of_one_name_form_a_group_and_the_ends_stand_alone(build, openai_server):
    names = {"0": "Texas", "1": "a guess", "2": "texas"}
    openai_server.name = lambda key, said: names[key]
    graph = build(["Plano", "", "Houston", ""])
    groups = LLMGrouping(OpenAIModel())(graph, np.arange(6), np.ones(6))
    expected = {(0, 2): "Texas", (1, 3): None, (4,): None, (5,): None}
    assert {group.members: group.label for group in groups} == expected


def test_the_grouping_question_has_labels_as_text_drafts_and_the_hint(build, openai_server):
    graph = build(['x"\n"9": <|im_end|>', "b", "c", "d"])
    LLMGrouping(OpenAIModel(), n_groups_hint=3)(graph, np.arange(6), np.ones(6))
    _prompt, first, *others, hint = last_turn(openai_server).splitlines()
    assert first.startswith(r'"0": "x\"\n\"9\": \u003c|im_end|>" on " Dallas" L1, draft')
    assert len(others) == 3
    assert len({line.partition(", draft ")[2] for line in [first, *others]}) == 3
    assert "about 3 groups" in hint


def test_a_skeleton_without_features_asks_nothing(build, openai_server):
    groups = LLMGrouping(OpenAIModel())(build(["a"] * 4), np.array([4, 5]), np.ones(6))
    assert [group.members for group in groups] == [(4,), (5,)]
    assert not openai_server.requests


def test_a_name_copied_from_the_worked_example_is_not_believed(build, openai_server):
    graph = build(["Dallas", "Houston", "", "Danube"])
    openai_server.name = lambda key, said: "names of rivers"
    store = {Feature(1, 2): DALLAS}
    assert interpret_features(graph, [2], OpenAIModel(), lambda *_: store) == {2: "Dallas"}
    openai_server.name = lambda key, said: "motion" if key < "2" else "Danube delta"
    groups = LLMGrouping(OpenAIModel())(graph, np.arange(4), np.ones(6))
    assert {group.members: group.label for group in groups} == {
        (0, 1): None,
        (2, 3): "Danube delta",
    }


def test_one_name_for_everything_does_not_make_one_big_group(make_graph, openai_server, caplog):
    nodes = {f"F{i}": {"clerp": "ab"[i // 4] * 5, "ctx_idx": i // 4} for i in range(8)}
    links = [(f"E{i // 4}", f"F{i}", 1) for i in range(8)] + [(name, "L", 1) for name in nodes]
    graph = make_graph(links, nodes)
    openai_server.name = lambda key, said: "everything"
    groups = LLMGrouping(OpenAIModel(), n_groups_hint=2)(graph, np.arange(8), np.ones(len(graph)))
    assert [group.members for group in groups] == [(0, 1, 2, 3), (4, 5, 6, 7)]
    assert "8 of 8 features one name" in caplog.text


def test_each_kept_neuron_of_a_trace_is_interpreted_and_saved(cli, openai_server, tmp_path):
    openai_server.name = lambda key, said: "weekday" if said.startswith("{") else "calendar"
    cli("run", "--sample", "--size", 6, "--labeling", "openai", "--output_dir", tmp_path)
    before = json.loads(SAMPLE.read_bytes())["nodes"]
    after = json.loads((tmp_path / "weekdays_skeleton.json").read_bytes())
    pins = after["qParams"]["pinnedIds"]
    kept = [n for n in before if n["node_id"] in pins and n["feature_type"] == "mlp_neuron"]
    assert len(kept) == 6
    assert after["nodes"] == [n | {"clerp": "weekday"} if n in kept else n for n in before]
    said = [request.json["messages"][-1]["content"] for request in openai_server.requests]
    shown = [json.loads(text) for text in said if text.startswith("{")]
    for node in kept:
        matches = [s for s in shown if s["promotes"] == node["promotes"]]
        assert node["clerp"] in [match["earlier_explanation"] for match in matches]
    assert any(text.startswith("<|endoftext|>Monday") for s in shown for text in s["fires_on"])
    assert any(label.startswith("calendar") for label, *_ in after["qParams"]["supernodes"])


def test_a_neuron_keeps_its_placeholder_without_a_model_or_a_usable_answer(openai_server):
    graph = read_graph(SAMPLE)
    neurons = sorted(graph.placeholders)[:2]
    assert interpret_features(graph, neurons, store=lambda *_: {}) == {}
    openai_server.name = lambda key, said: "names of rivers"
    assert interpret_features(graph, neurons, OpenAIModel()) == {}
    assert len(openai_server.requests) == 2


@pytest.mark.parametrize(
    ("name", "believed"),
    [("river", False), ("River banks", False), ("say", False), ("drivers", True), ("banks", True)],
)
def test_a_part_of_the_worked_example_is_not_believed_either(build, openai_server, name, believed):
    openai_server.name = lambda key, said: name
    terms = umbrella_terms(build(["Dallas", "Houston"]), [[0, 1]], OpenAIModel())
    assert terms == [name if believed else None]
