import json
from collections import defaultdict

import pytest

from graph_skel import HEADS_SAMPLE, GraphSkelError, as_skeleton, compare


def labels(groups):
    """Without the claim about the output, which a generated name may end with."""
    return [group.label.partition(" → ")[0] for group in groups]


def test_features_are_matched_across_numberings_and_a_shared_step_has_one_name(state):
    result = compare(state("Texas"), state("Ohio", paired=True))
    (shared,) = result.shared
    assert list(shared.features) == [("transcoder", 1, 1), ("transcoder", 1, 2)]
    assert [labels(result.only(n)) for n in (0, 1)] == [["Texas"], ["Ohio"]]
    for skeleton in result.skeletons:
        members = dict(skeleton.groups)[shared.label]
        assert sorted(skeleton.graph.ids[node] for node in members) == ["capital a", "capital b"]
    assert result.overlap[0, 1] == pytest.approx(2 / 6)


def test_a_feature_that_one_skeleton_left_out_is_shared_unless_it_is_faint(state):
    pins = {"pinnedIds": ["Ohio a", "L"]}
    texas, ohio = state("Texas"), state("Ohio", pins=pins)
    assert [len(group.features) for group in compare(texas, ohio).shared] == [2]
    ohio["links"][1]["weight"] = 1e-3  # from "capital a" to the logit
    assert [list(group.features) for group in compare(texas, ohio).shared] == [
        [("transcoder", 1, 2)]
    ]


def test_a_step_is_drawn_for_every_graph_that_it_is_listed_for(state):
    without_texas = state("Ohio", "Texas", pins={"pinnedIds": ["Ohio a", "L"]})
    result = compare(state("Texas"), without_texas, state("Utah"))
    assert (0, 1) in [group.graphs for group in result.groups]
    for group in result.groups:
        drawn = [n for n, each in enumerate(result.skeletons) if group.label in dict(each.groups)]
        assert tuple(drawn) == group.graphs


def test_three_graphs_have_steps_of_all_of_some_and_of_one(state):
    graphs = [state("Texas"), state("Ohio", "Texas"), state("Utah")]
    for graph in graphs:
        members = defaultdict(list)
        for node in graph["nodes"][3:]:
            members[node["clerp"]].append(node["node_id"])
        graph["qParams"]["supernodes"] = [[label, *ids] for label, ids in members.items()]
    result = compare(graphs)
    found = [(*labels([group]), result.scope(group), group.graphs) for group in result.groups]
    assert found == [
        ("capital", "all", (0, 1, 2)),
        ("Texas", "some", (0, 1)),
        ("Ohio", "one", (1,)),
        ("Utah", "one", (2,)),
    ]


def test_a_lone_feature_of_a_shared_step_is_an_extra_and_is_not_counted_as_shared(state):
    groups = [["seat", "capital a", "capital b", "Utah a"], ["own", "Texas a", "Texas b"]]
    result = compare(state("Texas", "Utah", pins={"supernodes": groups}), state("Ohio"))
    (shared,) = result.shared
    assert (len(shared.features), list(shared.extras)) == (2, [("transcoder", 2, 5)])
    assert [len(shared.members(number)) for number in (0, 1)] == [3, 2]


def test_authors_names_are_used_but_one_prompts_name_is_not_given_to_all(state):
    def grouped(name, shared, own):
        groups = [[shared, "capital a", "capital b"], [own, f"{name} a", f"{name} b"]]
        return state(name, pins={"supernodes": groups})

    agreed = compare(grouped("Texas", "seat", "place"), grouped("Ohio", "seat", "place"))
    assert labels(agreed.groups) == ["seat", "place", "place (in B)"]
    assert labels(compare(grouped("Texas", "say Texas", "x"), state("Ohio")).shared) == ["capital"]


def test_a_shared_name_that_quotes_a_token_quotes_each_prompts(state):
    graphs = [state("Texas"), state("Ohio")]
    for graph in graphs:
        head = {"feature_type": "attention_head", "clerp": f"moves “{graph['metadata']['slug']}”"}
        for number, node in enumerate(graph["nodes"][3:5]):
            node.update(head, head=number)
    assert labels(compare(graphs).shared) == ["moves “Texas” / “Ohio”"]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({}, {"scan": "other"}),
        ({"info": {"neuronpedia_source_set": "a"}}, {"info": {"neuronpedia_source_set": "b"}}),
        ({"scan": "lab/one"}, {"scan": "lab/two"}),
    ],
)
def test_graphs_of_different_models_or_transcoders_are_refused(state, first, second):
    with pytest.raises(GraphSkelError, match="cannot be matched"):
        compare(state("Texas", **first), state("Ohio", **second))


def test_two_names_for_one_set_of_transcoders_are_not_refused(state):
    hosted = {"scan": "gemma-2-2b", "info": {"neuronpedia_source_set": "gemmascope-transcoder-16k"}}
    assert compare(
        state("Texas", **hosted), state("Ohio", scan="mntss/gemma-scope-transcoders")
    ).shared


@pytest.mark.parametrize("graphs", [(), (None,), ([1, 2],), ("one.json",)])
def test_too_few_graphs_or_wrong_types_raise_our_own_error(graphs):
    with pytest.raises(GraphSkelError):
        compare(*graphs)


def test_the_command_writes_what_it_prints_for_files_of_one_name(cli, state, tmp_path):
    paths = [tmp_path / name / "g.json" for name in ("Texas", "Ohio")]
    for path in paths:
        path.parent.mkdir()
        path.write_text(json.dumps(state(path.parent.name)))
    result = cli("compare", *paths, "--output_dir", tmp_path)
    assert "In all: 2 features\n    2  capital" in result.stdout
    saved = json.loads((tmp_path / "comparison.json").read_text())
    assert saved["groups"][0]["features"][0]["nodes"] == {
        "g (A)": ["capital a"],
        "g (B)": ["capital a"],
    }
    assert [group["scope"] for group in saved["groups"]] == ["all", "one", "one"]
    assert (tmp_path / "comparison.html").is_file()


def test_dallas_and_oakland_share_the_capital_route_and_not_the_state(shared_graphs):
    paths = [
        shared_graphs / "curated" / f"capital-state-{city}.json" for city in ("dallas", "oakland")
    ]
    result = compare(paths)
    assert {"capital", "state", "say a capital"} <= set(labels(result.shared))
    assert "Texas-related" in labels(result.only(0))
    assert "California" in labels(result.only(1))


@pytest.mark.parametrize(("receiver", "giver"), [("Anna", "Paul"), ("John", "Mary")])
@pytest.mark.parametrize("is_saved", [False, True])
def test_shared_heads_are_named_by_what_they_look_at_in_each_prompt(
    other_names, receiver, giver, is_saved
):
    graphs = [HEADS_SAMPLE, other_names(receiver, giver, swapped=True)]
    result = compare([as_skeleton(graph).to_json() if is_saved else graph for graph in graphs])
    names = {row["id"]: row["group"] for row in result.skeletons[0].members()}
    assert names["9_h9_14"] == f"moves “Mary” / “{receiver}” to the end"
    assert names["8_h6_14"] == f"moves “John” / “{giver}” to the end, to steer attention"
