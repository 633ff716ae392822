import json

import networkx as nx
import pytest

import graph_skel
from graph_skel import (
    HEADS_SAMPLE,
    SAMPLE,
    Choice,
    CircuitPipeline,
    FiedlerLens,
    GraphSkelError,
    MapperPipeline,
    other_sizes,
    pinned_skeleton,
)
from graph_skel.graph import parse_graph


@pytest.fixture
def graph(random_json):
    return parse_graph(json.dumps(random_json(1, features=24, density=0.3)).encode())


def test_edges_between_groups_are_directed_signed_sums(make_graph):
    links = [("E", "F1", 1), ("F1", "F2", 9), ("F1", "L", 1), ("F2", "L", -4), ("R", "L", 5)]
    graph = make_graph(links, qParams={"pinnedIds": ["L"], "supernodes": [["g", "F1", "F2"]]})
    diagram = pinned_skeleton(graph).to_networkx()
    assert (diagram.nodes[0]["label"], sorted(diagram.nodes[0]["nodes"])) == ("g", ["F1", "F2"])
    assert "(p=0.900)" in diagram.nodes[1]["label"]
    assert list(diagram.edges(data=True)) == [(0, 1, {"weight": -3, "share": -0.3})]


@pytest.mark.parametrize(
    "make",
    [
        CircuitPipeline,
        MapperPipeline,
        pytest.param(lambda **kw: MapperPipeline(lens=FiedlerLens(), **kw), marks=pytest.mark.slow),
    ],
)
def test_pipelines_return_the_same_kind_of_networkx_graph(graph, make):
    diagram = make(size=9)(graph)
    assert isinstance(diagram, nx.DiGraph)
    ids = [name for _, names in diagram.nodes(data="nodes") for name in names]
    assert len(set(ids)) == len(ids)
    assert sum(name[0] == "F" for name in ids) == 9
    assert all(label for _, label in diagram.nodes(data="label"))


def test_an_authors_labels_stay_as_typed_and_are_made_distinct(make_graph):
    groups = [["a < b & <i>", "F1"], ["twin", "F2"], ["twin", "F3"], ["", "F4"]]
    graph = make_graph([(f, "L", 1) for _, f in groups], qParams={"supernodes": groups})
    labels = {group.label for group in pinned_skeleton(graph).groups}
    assert len(labels - {""}) == 4
    assert {"a < b & <i>", "twin"} <= labels


def test_keep_pins_groups_exactly_what_is_pinned(random_json):
    pins = ["F1", "F5", "F6", "R0", "L2"]
    graph = parse_graph(json.dumps(random_json(2) | {"qParams": {"pinnedIds": pins}}).encode())
    skeleton = CircuitPipeline(keep_pins=True).skeletonize(graph)
    assert sorted(skeleton.query_params()["pinnedIds"]) == sorted(pins)


def test_keep_pins_refuses_more_pins_than_a_file_may_hold(make_graph):
    names = [f"F{i}" for i in range(201)]
    graph = make_graph([(name, "L", 1) for name in names], qParams={"pinnedIds": names})
    with pytest.raises(GraphSkelError, match="201 nodes; the limit is 200"):
        CircuitPipeline(keep_pins=True).skeletonize(graph)


def test_other_sizes_differ_from_the_skeleton_and_keep_more_flow_as_they_grow(graph):
    pipeline = CircuitPipeline(size=10)
    others = other_sizes(pipeline.skeletonize(graph), pipeline, sizes=[15, 10, 5])
    assert [other.figures.features for other in others] == [5, 15]
    assert others[0].figures.flow < others[1].figures.flow


def test_every_export_resolves():
    assert all(getattr(graph_skel, name) for name in graph_skel.__all__)


@pytest.mark.parametrize("options", [{}, {"n_groups_hint": 4}, {"selection": "flow"}])
@pytest.mark.parametrize("sample", [None, SAMPLE, HEADS_SAMPLE])
def test_the_slider_shows_what_a_run_at_that_size_gives(random_json, sample, options):
    graph = graph_skel.as_graph(sample or random_json(3, features=60, density=0.2))
    pipeline = CircuitPipeline(**options)
    start = pipeline.skeletonize(graph)
    for shown in [start, *other_sizes(start, pipeline, sizes=[5, 20])]:
        run = CircuitPipeline(size=shown.figures.features, **options).skeletonize(graph)
        assert run.groups == shown.groups


def test_fewer_groups_are_the_same_steps(random_json):
    graph = graph_skel.as_graph(random_json(3, features=60, density=0.2))
    few, more = (
        {
            m
            for _, m in CircuitPipeline(n_groups_hint=n).skeletonize(graph).groups
            if graph.is_feature[m[0]]
        }
        for n in (2, 5)
    )
    assert (len(few), len(more), few < more) == (2, 5, True)


@pytest.mark.parametrize("hint", [5, 8, 12, 25])
def test_a_number_of_groups_keeps_the_name_movers_and_their_name(hint):
    skeleton = CircuitPipeline(n_groups_hint=hint).skeletonize(HEADS_SAMPLE)
    names = {row["id"]: row["group"] for row in skeleton.members()}
    assert skeleton.figures.groups == hint
    assert names["9_h9_14"].startswith("moves “Mary” to the end")
    assert names["10_h7_14"].startswith("moves “Mary” to the end, against the target")
    assert names["9_h9_14"] != names["10_h7_14"]


def test_a_selection_of_your_own_is_grouped_and_named(graph):
    def last_layer(focus, scores, sizes):
        is_kept = graph.is_logit | (graph.layers == graph.layers[graph.is_feature].max())
        return (Choice(is_kept.nonzero()[0]) for _ in sizes)

    skeleton = CircuitPipeline(selection=last_layer).skeletonize(graph)
    assert sorted(graph.ids[node] for node in skeleton.nodes) == ["F22", "F23", "L0", "L1", "L2"]


def test_a_members_effect_is_the_one_in_the_file():
    stated = {n["node_id"]: n.get("effect") for n in json.loads(HEADS_SAMPLE.read_bytes())["nodes"]}
    rows = CircuitPipeline().skeletonize(HEADS_SAMPLE).members()
    assert [row["effect"] for row in rows] == [stated[row["id"]] for row in rows]
