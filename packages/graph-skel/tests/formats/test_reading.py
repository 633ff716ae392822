import json

import numpy as np
import pytest

from graph_skel import GraphFormatError, pinned_skeleton, read_graph
from graph_skel.columns import Kind
from graph_skel.errors import NotAGraphError
from graph_skel.formats import links as links_module
from graph_skel.formats import nodes as nodes_module
from graph_skel.graph import parse_graph

CHAIN = [("E", "F", 2.5), ("F", "L", -1.5)]


def parse(document):
    return parse_graph(json.dumps(document).encode())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_encodings_and_line_ends_make_no_difference(graph_json, tmp_path, encoding):
    text = json.dumps(graph_json(CHAIN, {"F": {"clerp": "café 大"}}), indent=1, ensure_ascii=False)
    path = tmp_path / "my graph.json"
    path.write_text(text, encoding, newline="\r\n")
    graph = read_graph(path)
    assert (graph.name, graph.labels[0]) == ("my graph", "café 大")
    assert graph.weights.toarray().tolist() == [[0, 2.5, 0], [0, 0, 0], [-1.5, 0, 0]]


def test_nodes_read_in_every_dialect():
    nodes = [
        {"node_id": 1, "feature_type": "embedding", "layer": -1, "clerp": None},
        {"node_id": "2", "feature_type": "lorsa", "layer": 3, "label": "[old] [group] new"},
        {"node_id": "a", "feature_type": "lorsa error", "layer": "3", "ctx_idx": 4},
        {"node_id": "b", "feature_type": "attn_error", "layer": 3.0, "clerp": "[group]"},
        {"node_id": "c", "feature_type": "from the future", "layer": "4", "clerp": "[0-9]*4"},
        {"node_id": "d", "feature_type": "logit", "layer": "L", "token_prob": 1},
    ]
    graph = parse({"nodes": nodes, "links": [{"source": 1, "target": "2", "weight": 1}]})
    kinds = [Kind.EMBEDDING, Kind.FEATURE, Kind.ERROR, Kind.ERROR, Kind.OTHER, Kind.LOGIT]
    assert graph.kinds.tolist() == kinds
    assert graph.layers.tolist() == [-1, 3, 3, 3, 4, 5]
    assert graph.labels == ("", "new", "", "", "[0-9]*4", "")
    assert (graph.probabilities[5], graph.weights[1, 0], graph.positions[2]) == (1, 1, 4)


@pytest.mark.parametrize(
    ("pins", "supernodes"),
    [
        (["F", "gone", "L"], [["g", "F", "gone"], ["again", "F"], []]),
        ("F, gone,L", '[["g", "F"]]'),
        ('["F", "L", "gone"]', [["g", "F"]]),
    ],
)
def test_pins_read_as_arrays_or_strings_and_may_name_lost_nodes(make_graph, pins, supernodes):
    graph = make_graph(CHAIN, qParams={"pinnedIds": pins, "supernodes": supernodes})
    assert (graph.pins, graph.supernodes) == ((1, 2), (("g", (1,)),))
    assert "1 of the pinned ids" in graph.notes[0]


@pytest.mark.parametrize("params", [None, {}, {"pinnedIds": None, "supernodes": ""}])
def test_pins_may_be_absent(make_graph, params):
    assert make_graph(CHAIN, qParams=params, metadata=None).pins == ()


@pytest.mark.parametrize("error_first", [True, False])
def test_a_feature_wins_the_id_that_it_shares_with_an_error_node(graph_json, error_first):
    document = graph_json([*CHAIN, ("F", "L", 0.5)], qParams={"pinnedIds": ["F"]})
    twin = {"node_id": "F", "feature_type": "mlp reconstruction error", "layer": "1"}
    document["nodes"].insert(0 if error_first else 3, twin)
    graph = parse(document)
    (feature,) = np.flatnonzero(graph.is_feature)
    assert (len(graph), graph.pins) == (4, (feature,))
    assert graph.weights[graph.top_logit, feature] == -1
    assert graph.magnitudes[graph.top_logit, feature] == 2
    assert "counted as the feature's" in graph.notes[0]


def test_haiku_graphs_are_pinned_by_their_viewer_ids(make_graph):
    graph = make_graph(
        CHAIN,
        {"F": {"jsNodeId": "F_-0"}},
        metadata={"scan": "jackl-circuits-runs-1-4-sofa-v3_0"},
        qParams={"pinnedIds": ["F_-0"]},
    )
    assert pinned_skeleton(graph).query_params()["pinnedIds"] == ["F_-0"]


@pytest.mark.parametrize("slice_bytes", [1, 50, 333])
def test_links_are_the_same_wherever_the_slices_are_cut(random_json, monkeypatch, slice_bytes):
    document = random_json(0)
    expected = parse(document).weights.toarray()
    for link in document["links"][::3]:
        link.update(note='}, {"source": "E0"},', style={"a": [{"b": 1}, {}], "c": {}}, last=0)
    monkeypatch.setattr(links_module, "SLICE_BYTES", slice_bytes)
    assert np.array_equal(parse(document).weights.toarray(), expected)
    document["links"][17]["target"] = "nowhere"
    with pytest.raises(GraphFormatError, match=r"links\[17\].target: no node has the id 'nowhere'"):
        parse(document)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"source": "E"', '"source": "L"', "cycle: F -> L -> F"),
        ('"source": "E"', '"source": "F"', "cycle: F -> F"),
        ('"source": "E"', '"source": "X"', r"links\[0\].source: no node has the id 'X'"),
        ("-1.5", "NaN", r'line 1, column \d+: NaN is not a finite number.*"target": "L"'),
        ("-1.5", "-Infinity", "Infinity is not a finite number"),
        ("-1.5", '"nan"', r"links\[1\] has weight nan"),
        ("-1.5", "1e999", r"links\[1\].weight: Number out of range"),
        ("-1.5", "null", r"links\[1\].weight: Expected `float`"),
        ("-1.5}]}", "-1.", r"line 1, column \d+: the JSON is cut off"),
        ("-1.5}]}", "-1.5},]}", "malformed JSON"),
        ('"logit"', '"lorsa"', "no node has .*logit"),
        ('"node_id": "E"', '"node_id": "F"', r'nodes\[0\] and nodes\[1\] are both "F"'),
        ('"node_id": "F"', '"id": "F"', r"node_id.*nodes\[1\]"),
        ('"token_prob": 0.9', '"token_prob": 90', 'logit "L" has probability 90'),
        ('"links"', '"edges"', 'it has no "links"'),
        ('"qParams": {}', '"qParams": {"supernodes": "a,b"}', "qParams.supernodes"),
        ('"qParams": {}', '"qParams": {"skeletonVersion": 2}', "later graph-skel"),
        pytest.param("{}", "[" * 10**5 + "]" * 10**5, "nested too deeply", id="nesting"),
    ],
)
def test_a_damaged_graph_gets_one_line_that_names_the_place(
    graph_json, tmp_path, old, new, message
):
    path = tmp_path / "bad.json"
    path.write_text(json.dumps(graph_json(CHAIN)).replace(old, new))
    with pytest.raises(GraphFormatError, match=rf"^\S*bad.json: .*{message}[^\n]*$") as caught:
        read_graph(path)
    assert not isinstance(caught.value, NotAGraphError)


def test_a_neurons_sign_convention_changes_no_link(make_graph):
    # Negating a gated neuron's input and output weights leaves the model the same.
    def weights(sign):
        links = [("E", "F", 2 * sign), ("R", "F", -0.5 * sign), ("F", "L", 3)]
        return make_graph(links, {"F": {"activation": 1.5 * sign}}).weights.toarray().tolist()

    assert weights(-1) == weights(1)
    assert weights(1)[0] == [0, 2, -0.5, 0]


def test_what_raises_a_negative_logit_still_promotes_it(make_graph):
    assert make_graph([("E", "L", 3)], {"L": {"activation": -1.5}}).weights.sum() == 3


def test_a_weight_too_small_to_divide_by_counts_as_zero(make_graph):
    assert make_graph([("E", "L", 1e-320)]).weights.sum() == 0


def test_a_legacy_code_page_is_refused_rather_than_misread(graph_json):
    text = json.dumps(graph_json(CHAIN, {"F": {"clerp": "café"}}), ensure_ascii=False)
    with pytest.raises(GraphFormatError, match="not UTF-8"):
        parse_graph(text.encode("cp1252"))


@pytest.mark.parametrize("text", [b"[1]", b'{"name": "x"}', b"3"])
def test_other_json_is_told_apart_from_a_damaged_graph(text):
    with pytest.raises(NotAGraphError):
        parse_graph(text)


@pytest.mark.parametrize(
    ("module", "limit"), [(links_module, "MAX_LINKS"), (nodes_module, "MAX_NODES")]
)
def test_a_graph_past_a_limit_is_refused(make_graph, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 1)
    with pytest.raises(GraphFormatError, match="limit"):
        make_graph(CHAIN)
