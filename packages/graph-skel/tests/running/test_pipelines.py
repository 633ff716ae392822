import json

import networkx as nx
import pytest

import graph_skel
from graph_skel import (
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
