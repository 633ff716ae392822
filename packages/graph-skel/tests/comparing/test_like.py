import json

import pytest

from graph_skel import (
    HEADS_SAMPLE,
    CircuitPipeline,
    as_graph,
    as_skeleton,
    carry_over,
    skeletonize_file,
)

MINE = [['<my> "seat"', "capital a", "capital b"], ["Lone Star", "Texas a", "Texas b"]]


def groups_of(skeleton):
    graph = as_graph(skeleton)
    return {
        label.partition(" → ")[0]: sorted(graph.ids[node] for node in members)
        for label, members in graph.supernodes
        if graph.is_feature[members[0]]
    }


def test_like_carries_names_as_typed_keeps_new_steps_and_says_what_is_missing(cli, state, tmp_path):
    like, graph = tmp_path / "mine.json", tmp_path / "ohio.json"
    like.write_text(json.dumps(state("Texas", pins={"supernodes": MINE})))
    graph.write_text(json.dumps(state("Ohio", paired=True)))
    result = cli("run", "--graph", graph, "--like", like, "--output_dir", tmp_path)
    assert "Lone Star (0 of 2)" in result.stderr
    assert groups_of(tmp_path / "ohio_skeleton.json") == {
        '<my> "seat"': ["capital a", "capital b"],
        "Ohio": ["Ohio a", "Ohio b"],
    }
    assert "pins no nodes" in cli("run", "--graph", like, "--like", graph).stderr


def test_a_supernode_that_is_mostly_missing_says_so_in_its_name(state):
    like = state("Texas", pins={"supernodes": [["mix", "capital a", "Texas a", "Texas b"]]})
    assert groups_of(carry_over(like, state("Ohio")))["mix (1 of 3)"] == ["capital a"]


def test_a_feature_at_several_tokens_is_carried_to_the_same_token(state):
    target = state("Ohio")
    twin = next(node for node in target["nodes"] if node["node_id"] == "capital a")
    target["nodes"].append(twin | {"node_id": "later", "ctx_idx": 2})
    target["links"].append({"source": "later", "target": "L", "weight": 9})
    like = state("Texas", pins={"supernodes": [["mine", "capital a"]]})
    assert groups_of(carry_over(like, target))["mine"] == ["capital a"]


def test_our_own_name_is_not_carried_to_a_prompt_where_it_is_untrue(graph_json):
    def saying(word, name=None):
        nodes = {"F": {}, "L": {"clerp": f'Output "{word}"'}}
        pins = {"supernodes": [[name, "F"]]} if name else {}
        return graph_json([("E", "F", 1), ("F", "L", 1)], nodes, qParams=pins)

    assert groups_of(carry_over(saying("Austin", "say “Austin”"), saying("Reno"))) == {
        "say “Reno”": ["F"]
    }
    typed = carry_over(saying("Austin", "like “Austin”"), saying("Reno"))
    assert groups_of(typed) == {"like “Austin”": ["F"]}


@pytest.mark.parametrize("names", [("Anna", "Paul"), ("John", "Mary")])
def test_what_heads_did_on_one_prompt_is_not_claimed_of_another(other_names, names):
    other = as_skeleton(other_names(*names))
    assert groups_of(carry_over(as_skeleton(HEADS_SAMPLE).to_json(), other)) == groups_of(other)


def test_your_words_are_carried_and_a_token_that_is_gone_is_pointed_out(cli, other_names, tmp_path):
    mine = "moves “Mary” to the end (name movers)"
    like = json.loads(HEADS_SAMPLE.read_bytes()) | {"qParams": {"supernodes": [[mine, "9_h9_14"]]}}
    for name, document in ("like", like), ("new", other_names("Anna", "Paul")):
        (tmp_path / f"{name}.json").write_text(json.dumps(document))
    files = ["--graph", tmp_path / "new.json", "--like", tmp_path / "like.json"]
    result = cli("run", *files, "--output_dir", tmp_path, "--no_html")
    assert groups_of(tmp_path / "new_skeleton.json")[mine] == ["9_h9_14"]
    assert "new has no “Mary”" in result.stderr


@pytest.mark.parametrize(
    ("options", "left"), [({"exclude": "capital a"}, ["capital b"]), ({"through": "Ohio"}, None)]
)
def test_like_brings_back_nothing_that_was_asked_to_stay_out(state, tmp_path, options, left):
    like = state("Texas", pins={"supernodes": [["mine", "capital a", "capital b"]]})
    written = skeletonize_file(state("Ohio"), tmp_path, CircuitPipeline(**options), like=like)
    assert groups_of(written.skeleton).get("mine") == left
