import pytest

from graph_skel import SAMPLE, CircuitPipeline, read_graph
from graph_skel.formats.stand_ins import StandIn, read_stand_in
from graph_skel.labels.names import name_groups

SAY, SUPPRESS = 'say "d"', 'suppress "d"'
THEM = ", promotes them, it"


@pytest.mark.parametrize(
    ("neurons", "expected"),
    [
        ([(f"{SAY}, promotes noon, dinner", 3, 1), (f"{SAY}, promotes a, b", 3, 1)], "say “d”"),
        ([(SAY, 3, 0.1), (SAY, 3, 0.1), (SUPPRESS, 3, -1)], "suppress “d”"),
        ([('on "b"', 1, 1), ('on "b"', 1, 1), ('on "a"', 0, 1)], "on “a”, “b”"),
        ([('on "c"', 2, 1), ('on "a"', 0, 1), ('on "b"', 1, 1)], "on “a” … “c”"),
        ([('on ","' + THEM, 3, 1)] * 2 + [(SAY + THEM, 3, 1)], "promote “them”"),
        ([('on ",", promotes nodd, cryst', 3, 1)], "carry “a” to “,”"),
        ([("background", 1, 1)], "background"),
        ([("weekdays", 1, 1), ('on "b"', 1, 1)], "weekdays"),
    ],
)
def test_a_group_of_neurons_is_named_by_what_holds_for_its_members(make_graph, neurons, expected):
    nodes = {
        f"F{i}": {"clerp": label, "ctx_idx": position, "effect": effect}
        for i, (label, position, effect) in enumerate(neurons)
    }
    links = [link for name in nodes for link in [("E", name, 1), (name, "L", 1)]]
    nodes["L"] = {"clerp": 'Output " d" (p=0.900)', "ctx_idx": 3}
    graph = make_graph(links, nodes, metadata={"prompt_tokens": list("abc,"), "neuron_trace": {}})
    assert name_groups(graph, [range(len(neurons))]) == [expected]


@pytest.mark.parametrize("token", ['"', "", ", promotes a, b", "東京"])
@pytest.mark.parametrize("words", [(), ("été", "42")])
def test_a_stand_in_reads_back_whatever_its_token(token, words):
    assert read_stand_in(str(StandIn("on", token, words))) == ("on", token, words)


def test_a_like_label_in_another_graph_is_no_stand_in(make_graph):
    graph = make_graph([("E", "F", 1), ("F", "L", 1)], {"F": {"clerp": SAY}})
    assert graph.with_labels({0: "other"}).labels[0] == SAY


def test_the_samples_namesakes_are_told_apart_by_the_token_that_feeds_them():
    graph = read_graph(SAMPLE)
    assert len(graph.stand_ins) == graph.is_feature.sum()
    diagram = CircuitPipeline()(graph)
    node_of = {label: node for node, label in diagram.nodes(data="label")}
    for day in ("“Monday”", "“Wednesday”"):
        inputs = diagram.in_edges(node_of[f"say “Thursday” from {day}"], data="weight")
        assert max(inputs, key=lambda edge: edge[2])[0] == node_of[f"Emb: {day}"]
