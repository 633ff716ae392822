import json
import pickle
import shutil
import subprocess

import networkx as nx
import pytest

import graph_skel
from graph_skel import CircuitPipeline, GraphSkelError, pinned_skeleton
from graph_skel.grouping import methods

NAME = 'a "b" \\N &lt; <i> 東京'


@pytest.fixture
def document(graph_json):
    links = [("E", "F1", 1), ("E", "F2", 1), ("F1", "L", 1), ("F2", "L", -4), ("E", "L", 5)]
    pins = {"pinnedIds": ["E", "L"], "supernodes": [[NAME, "F1", "F2"]]}
    return graph_json(links, {"F1": {"activation": 2.5, "clerp": "one"}}, qParams=pins)


def test_the_table_has_a_row_for_each_member(document):
    rows = {row["id"]: row for row in pinned_skeleton(document).members()}
    assert json.loads(json.dumps(rows, allow_nan=False)).keys() == {"E", "F1", "F2", "L"}
    expected = {"group": NAME, "kind": "feature", "label": "one", "activation": 2.5, "token": "a"}
    assert expected.items() <= rows["F1"].items()
    assert (rows["F2"]["flow"], rows["F2"]["effect"]) == pytest.approx((0.4, -0.4))


def test_flow_that_needs_no_feature_is_reported(cli, document, tmp_path):
    (path := tmp_path / "g.json").write_text(json.dumps(document))
    assert json.loads(cli("score", path, "--json").stdout)["direct_flow"] == pytest.approx(0.5)
    printed = cli("run", "--graph", path, "--output_dir", tmp_path, "--no_html").stdout
    assert "flow kept 100% (50% needs no feature)" in printed


def test_the_networkx_graph_keeps_its_lists_and_can_be_written_as_graphml(document, tmp_path):
    diagram = pickle.loads(pickle.dumps(pinned_skeleton(document).to_networkx()))
    assert diagram.copy().nodes[1]["nodes"] == ["F2", "F1"]
    nx.write_graphml(diagram, tmp_path / "g.graphml")
    read = nx.read_graphml(tmp_path / "g.graphml")
    assert (read.nodes["1"]["label"], read.nodes["1"]["nodes"]) == (NAME, "F2 F1")
    assert read.edges["1", "2"] == {"weight": -3, "share": -0.3}


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_graphviz_draws_names_as_they_were_typed(document):
    dot = pinned_skeleton(document).to_dot()
    drawn = subprocess.run(["dot", "-Tjson"], input=dot.encode(), capture_output=True, check=True)
    layout = json.loads(drawn.stdout)
    texts = [op.get("text") for node in layout["objects"] for op in node.get("_ldraw_", [])]
    assert NAME in texts
    assert [edge.get("arrowhead") for edge in layout["edges"]] == [None, None, "tee"]


def test_a_notebook_shows_the_page(document):
    assert pinned_skeleton(document)._repr_html_().startswith("<iframe")


@pytest.mark.parametrize(
    "function",
    [
        graph_skel.prune_graph,
        graph_skel.TopImpactScorer().score,
        graph_skel.other_sizes,
        pinned_skeleton,
        CircuitPipeline(),
        lambda graph: graph_skel.agreement(graph, graph),
    ],
)
def test_a_graph_may_be_given_in_any_form_and_nothing_else(function, document, tmp_path):
    (path := tmp_path / "g.json").write_text(json.dumps(document))
    forms = document, path, str(path), graph_skel.read_graph(path), pinned_skeleton(document)
    assert len({type(function(form)) for form in forms}) == 1
    with pytest.raises(GraphSkelError, match="not int"):
        function(3)


@pytest.mark.parametrize(
    "call",
    [
        lambda graph: graph_skel.render_page(graph, sizes="other.json"),
        lambda graph: graph_skel.render_page(graph, findings="text"),
        lambda graph: graph_skel.render_page(graph, effects="text"),
        lambda graph: graph_skel.render_page(graph, feature_store="hub"),
        lambda graph: graph_skel.other_sizes(graph, sizes=["5"]),
        lambda graph: CircuitPipeline(labeling_model="gpt2")(graph),
        lambda graph: CircuitPipeline(feature_store="hub")(graph),
        lambda graph: graph_skel.MapperPipeline(lens="fiedler")(graph),
        lambda graph: graph_skel.LLMGroupingPipeline(model="gpt2")(graph),
        lambda graph: graph_skel.CustomPipeline(method="circuit")(graph),
        lambda graph: graph_skel.CustomPipeline(method=lambda *_: ["group"])(graph),
    ],
)
def test_text_in_place_of_an_object_is_refused(call, document):
    with pytest.raises(GraphSkelError, match=r"not str|is '5'"):
        call(document)


def test_a_new_grouping_method_is_one_file(cli, document, tmp_path, monkeypatch):
    (tmp_path / "named.py").write_text(
        "from graph_skel import Group\n"
        "def build(*, start: int = 0):\n"
        "    return lambda graph, nodes, scores: [\n"
        "        Group((node,), f'number {k}') for k, node in enumerate(nodes, start)\n"
        "    ]\n"
    )
    monkeypatch.setattr(methods, "__path__", [*methods.__path__, str(tmp_path)])
    (path := tmp_path / "g.json").write_text(json.dumps(document))
    run = ["run", "--graph", path, "--output_dir", tmp_path, "--no_html", "--grouping", "named"]
    assert "number 43" in cli(*run, "--grouping_option", "start=40").stdout
    for option, cause in ("start=x", "Expected `int`"), ("stop=1", "it has start"):
        result = cli(*run, "--grouping_option", option)
        assert result.exit_code
        assert cause in result.stderr
