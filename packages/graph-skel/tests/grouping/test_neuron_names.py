import numpy as np
import pytest

from graph_skel import CircuitPipeline
from graph_skel.grouping.methods import circuit
from graph_skel.labels.names import name_groups
from graph_skel.traces import Placeholder, read_placeholder

SAY, SUPPRESS = 'say "d"', 'suppress "d"'
TRACE = {"model": "gpt2", "token_ids": [0, 1, 2, 3]}
THEM = ", promotes them, it"


@pytest.mark.parametrize(
    ("neurons", "expected"),
    [
        ([(f"{SAY}, promotes noon, dinner", 3, 1), (f"{SAY}, promotes a, b", 3, 1)], "say “d”"),
        ([(SAY, 3, 0.1), (SAY, 3, 0.1), (SUPPRESS, 3, -1)], "suppress “d”"),
        ([('on "b"', 1, 1), ('on "b"', 1, 1), ('on "a"', 0, 1)], "on “a”, “b”"),
        ([('on "c"', 2, 1), ('on "a"', 0, 1), ('on "b"', 1, 1)], "on “a” … “c”"),
        ([('on ","' + THEM, 3, 1)] * 3 + [(SAY + THEM, 3, 0.2)], "promote “them”"),
        ([('on ",", promotes nodd, cryst', 3, 1)], "carry “a” to “,”"),
        ([('on ","', 3, -1), ('on "b"', 1, -1)], "carry “a” to “,”"),
        ([("background", 1, 1)], "background"),
        ([("weekdays", 1, 1), ('on "b"', 1, 1)], "weekdays"),
    ],
)
def test_a_group_of_neurons_is_named_by_what_holds_for_its_members(make_graph, neurons, expected):
    nodes = {
        f"F{i}": {"clerp": label, "ctx_idx": position, "effect": effect}
        for i, (label, position, effect) in enumerate(neurons)
    }
    links = [("Fhub", "L", 1)]
    for name, node in nodes.items():
        is_direct = node["clerp"].startswith((SAY, SUPPRESS))
        links += [("E", name, 1), (name, "L" if is_direct else "Fhub", node["effect"])]
    nodes["L"] = {"clerp": 'Output " d" (p=0.900)', "ctx_idx": 3}
    graph = make_graph(
        links, nodes, metadata={"prompt_tokens": list("abc,"), "neuron_trace": TRACE}
    )
    assert name_groups(graph, [range(len(neurons))]) == [expected]


@pytest.mark.parametrize("token", ['"', "", ", promotes a, b", "東京"])
@pytest.mark.parametrize("words", [(), ("été", "42")])
def test_a_placeholder_reads_back_whatever_its_token(token, words):
    assert read_placeholder(str(Placeholder("on", token, words))) == ("on", token, words)


def test_a_like_label_in_another_graph_is_no_placeholder(make_graph):
    graph = make_graph([("E", "F", 1), ("F", "L", 1)], {"F": {"clerp": SAY}})
    assert graph.with_labels({0: "other"}).labels[0] == SAY


def grouped(make_graph, neurons, **options):
    """Names and sizes of the groups of neurons on the last token: (input, layer, effect)."""
    nodes, links = {"Ea": {}, "Eb": {"ctx_idx": 1}, "L": {"clerp": '"d"', "ctx_idx": 3}}, []
    for i, (source, layer, effect) in enumerate(neurons):
        label = SAY if effect > 0 else SUPPRESS
        nodes[f"F{i}"] = {"clerp": label, "ctx_idx": 3, "layer": layer, "effect": effect}
        links += [(source, f"F{i}", 1), (f"F{i}", "L", effect)]
    graph = make_graph(
        links, nodes, metadata={"prompt_tokens": list("abc,"), "neuron_trace": TRACE}
    )
    groups = CircuitPipeline(**options).skeletonize(graph).groups
    return {label: len(members) for label, members in groups if graph.is_feature[members[0]]}


def test_a_suppressor_is_not_hidden_among_neurons_that_say_the_answer(make_graph):
    neurons = [("Ea", 1, 1)] * 4 + [("Ea", 1, -1)]
    assert grouped(make_graph, neurons) == {"say “d”": 4, "suppress “d”": 1}


def test_namesakes_are_one_group_unless_different_tokens_feed_them(make_graph, monkeypatch):
    monkeypatch.setattr(
        circuit, "best_partition", lambda probabilities, *_: np.arange(len(probabilities))
    )
    neurons = [("Ea", 1, 1), ("Ea", 9, 1), ("Eb", 9, 1)]
    assert grouped(make_graph, neurons) == {"say “d” from “a”": 2, "say “d” from “b”": 1}
    assert len(grouped(make_graph, neurons, n_groups_hint=3)) == 3
