import errno
import json
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graph_skel import HEADS_SAMPLE, CircuitPipeline, pinned_skeleton, read_graph
from graph_skel.files import write_atomically
from graph_skel.graph import parse_graph

VALUES = st.recursive(
    st.none() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(), inner, max_size=2),
    max_leaves=4,
)


def assert_follows_the_writing_rules(before, after):
    params = after.pop("qParams")
    before.pop("qParams", None)
    assert after == before
    haiku = before["metadata"].get("scan") == "jackl-circuits-runs-1-4-sofa-v3_0"
    known = {node["jsNodeId" if haiku else "node_id"] for node in before["nodes"]}
    pins, labels = params["pinnedIds"], [label for label, *_ in params["supernodes"]]
    members = [name for _, *names in params["supernodes"] for name in names]
    assert 0 < len(set(pins)) == len(pins) <= 200
    assert sorted(members) == sorted(pins)
    assert set(pins) <= known
    assert len(set(labels)) == len(labels)
    assert all(label and not set(label) & set("<>") for label in labels)
    assert (params["sg_pos"], params["clickedId"]) == ("", "")
    assert params.get("clerps", "[]") == "[]"


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(seed=st.integers(0, 999), extra=VALUES, label=st.text(max_size=20), ascii_only=st.booleans())
def test_any_graph_comes_back_changed_only_in_its_params(
    random_json, seed, extra, label, ascii_only
):
    document = random_json(seed) | {"unknown": extra}
    document["qParams"] = {"mine": extra, "clerps": [], "sg_pos": "1,2", "clickedId": "F0"}
    for node in document["nodes"][::2]:
        node.update(clerp=label, unknown=extra)
    document["links"][0]["unknown"] = extra
    graph = parse_graph(json.dumps(document, ensure_ascii=ascii_only).encode())
    skeleton = CircuitPipeline(size=4).skeletonize(graph)
    written = json.loads(data := skeleton.to_json())
    assert written["qParams"]["mine"] == extra
    assert_follows_the_writing_rules(document, written)
    assert pinned_skeleton(parse_graph(data)).groups == skeleton.groups


def test_only_labels_that_were_empty_are_filled(graph_json):
    nodes = {"F1": {}, "F2": {"clerp": "mine"}, "F3": {"clerp": "[my group]"}, "F4": {}}
    document = graph_json([(name, "L", 1) for name in nodes], nodes)
    document["nodes"][3]["label"] = document["nodes"][3].pop("clerp")
    graph = parse_graph(json.dumps(document).encode()).with_labels(dict.fromkeys(range(5), "new"))
    written = json.loads(CircuitPipeline().skeletonize(graph).to_json())
    document["nodes"][0]["clerp"] = document["nodes"][3]["label"] = "new"
    assert_follows_the_writing_rules(document, written)


@pytest.mark.slow
def test_every_shared_graph_follows_the_rules_and_gives_the_same_bytes_twice(shared_graphs):
    paths = sorted(shared_graphs.glob("*/*.json"))
    assert paths
    for path in paths:
        data = CircuitPipeline().skeletonize(path).to_json()
        assert data == CircuitPipeline().skeletonize(path).to_json()
        assert_follows_the_writing_rules(json.loads(path.read_bytes()), json.loads(data))


def test_a_skeleton_saved_by_the_first_release_opens_whole():
    skeleton = pinned_skeleton(read_graph(Path(__file__).with_name("version_1_skeleton.json")))
    groups = {data["label"]: data["nodes"] for data in skeleton.to_networkx().nodes.values()}
    assert groups["Texas"] == ["F1", "F2"]
    assert (len(groups), skeleton.figures.flow) == (3, pytest.approx(0.9))


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = write_atomically(tmp_path / "out.json", "old")

    def filling_the_disk():
        yield b"half"
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(OSError, match=r"No space.*out\.json"):
        write_atomically(path, filling_the_disk())
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("out.json", "old")]


def test_a_graph_changed_with_replace_saves_what_it_now_holds(graph_json):
    nodes = {"F": {"activation": -2.0, "mine": 1}, "G": {"clerp": "old"}}
    links = [("E", "F", -3), ("F", "G", 1), ("G", "L", 2)]
    graph = read_graph(graph_json(links, nodes, unknown="kept"))
    weights = graph.weights.tolil()
    weights[1, 0] = 0
    changed = replace(
        graph, weights=2 * weights, labels=("", "new", *graph.labels[2:]), layers=graph.layers + 1
    )
    assert changed.magnitudes.sum() == 10
    saved = json.loads(changed.to_json())
    assert [tuple(link.values()) for link in saved["links"]] == [("E", "F", -6), ("G", "L", 4)]
    assert [(node["layer"], node["clerp"]) for node in saved["nodes"][:2]] == [
        ("2", ""),
        ("2", "new"),
    ]
    assert (saved["unknown"], saved["nodes"][0]["mine"]) == ("kept", 1)


def test_a_changed_link_of_a_trace_loses_the_parts_that_no_longer_add_up():
    graph = read_graph(HEADS_SAMPLE)
    weights = graph.weights.copy()
    weights.data[0] *= 2
    first, *others = json.loads(replace(graph, weights=weights).to_json())["links"]
    before = json.loads(HEADS_SAMPLE.read_bytes())["links"]
    assert "query" in before[0]
    assert (first["weight"], "query" in first) == (2 * before[0]["weight"], False)
    assert others == before[1:]
