import json
from pathlib import Path

import numpy as np
import pytest

import graph_skel
from graph_skel import FeatureKey, GraphSkelError, as_graph, as_skeleton

OWN_LABELS = Path(__file__).with_name("own_labels.json")


def test_a_persons_label_is_shown_and_saved_and_the_nodes_stay_as_they_were(cli, tmp_path):
    result = cli("run", "--graph", OWN_LABELS, "--keep_pins", "--output_dir", tmp_path)
    assert "my own label" in result.stdout
    assert "my own label" in (tmp_path / "own_labels_skeleton.html").read_text()
    saved = json.loads((tmp_path / "own_labels_skeleton.json").read_text())
    assert json.loads(saved["qParams"]["clerps"]) == [["0_2_1", "my own label"]]
    assert saved["nodes"] == json.loads(OWN_LABELS.read_text())["nodes"]


@pytest.mark.parametrize(
    ("clerps", "labels"),
    [
        ([["0_5_2", "site"]], ["", "site"]),
        ('[["5", "every token"]]', ["every token", "every token"]),
        ([["0_5_1", "narrow"], ["0_5", "wide"], ["gone", "lost"]], ["narrow", "wide"]),
        ("", ["", ""]),
    ],
)
def test_each_viewers_label_keys_are_understood(clerps, labels):
    document = json.loads(OWN_LABELS.read_text())
    document["qParams"]["clerps"] = clerps
    graph = as_graph(document)
    assert list(graph.labels[3:5]) == labels
    kept = json.loads(json.loads(graph.to_json())["qParams"]["clerps"])
    assert kept == (json.loads(clerps or "[]") if isinstance(clerps, str) else clerps)


def test_a_probability_of_zero_is_shown_as_zero_and_the_graph_still_has_flow(cli, tmp_path):
    path = Path(__file__).with_name("zero_prob.json")
    result = cli("run", "--graph", path, "--output_dir", tmp_path)
    assert "p=0.000" in result.stdout
    assert "p=1.000" not in result.stdout + (tmp_path / "zero_prob_skeleton.json").read_text()
    assert as_skeleton(tmp_path / "zero_prob_skeleton.json").figures.flow > 0


@pytest.mark.parametrize(
    ("metadata", "feature"),
    [({"schema_version": 1}, 49429), ({}, 49429), ({}, 2500288), ({}, 288)],
)
def test_one_feature_has_one_key_however_its_file_numbers_it(make_graph, metadata, feature):
    nodes = {"25_288_6": {"layer": "25", "feature": feature}}
    graph = make_graph([("25_288_6", "L", 1)], nodes, metadata=metadata)
    assert graph.keys == (FeatureKey("transcoder", 25, 288), None)


def test_a_haiku_feature_has_one_key_at_whatever_depth_a_graph_puts_it(make_graph):
    nodes = {name: {"layer": layer, "feature": 400_007} for name, layer in [("A", 4), ("B", 7)]}
    metadata = {"scan": "jackl-circuits-runs-1-4-sofa-v3_0"}
    graph = make_graph([("A", "L", 1), ("B", "L", 1)], nodes, metadata=metadata)
    assert graph.keys[0] == graph.keys[1] == ("transcoder", -1, 400_007)


def test_a_head_is_a_feature_with_its_own_key_and_evidence(make_graph):
    head = {"feature_type": "attention_head", "head": 6, "feature": -1, "attention": [0.25, 0.75]}
    neuron = {"feature_type": "mlp_neuron", "feature": 34, "promotes": {"another": "shape"}}
    nodes = {"H": head, "N": neuron}
    graph = make_graph([("H", "N", 1), ("N", "L", 1)], nodes, metadata={"schema_version": 1})
    assert graph.keys[:2] == (("attention_head", 1, 6), ("mlp_neuron", 1, 6))
    assert (graph.is_feature.tolist(), graph.heads.tolist()) == ([1, 1, 0], [6, -1, -1])
    assert (graph.evidence[0].attention, bool(graph.evidence[1])) == ((0.25, 0.75), False)


def test_a_graph_made_in_memory_is_saved_whole(graph_json, tmp_path):
    document = graph_json([("E", "F", np.float32(0.5)), ("F", "L", 1)])
    path = as_graph(document).with_pins([1]).save(tmp_path / "g.json")
    saved = json.loads(path.read_text())
    assert saved.pop("qParams")["pinnedIds"] == ["F"]
    assert saved == {key: value for key, value in document.items() if key != "qParams"}


def test_every_form_gives_the_same_skeleton():
    skeleton = as_skeleton(OWN_LABELS)
    forms = [str(OWN_LABELS), json.loads(OWN_LABELS.read_text()), skeleton.to_json()]
    for form in [*forms, as_graph(skeleton)]:
        assert as_skeleton(form).groups == skeleton.groups


@pytest.mark.parametrize("wrong", [None, 3, ["g.json"], {"nodes": object()}, {}])
@pytest.mark.parametrize(
    "name", ["as_graph", "as_skeleton", "read_graph", "render_page", "skeletonize_file", "publish"]
)
def test_a_wrong_type_raises_our_own_error(name, wrong):
    with pytest.raises(GraphSkelError):
        getattr(graph_skel, name)(wrong)
