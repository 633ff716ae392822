"""The default selection, and the flags that steer any selection."""

import json
import subprocess
import sys
from itertools import pairwise

import numpy as np
import pytest

from graph_skel import CircuitPipeline, GraphSkelError, as_graph, other_sizes, read_graph
from graph_skel.selection.ranker import fitted_ranker
from graph_skel.selection.steps import best_disjoint

SELECTIONS = ["steps", "flow", "balanced", "top_impact"]
TOKENS = ["<bos>", "Say", " the", " opposite", " small", " is"]


@pytest.fixture(scope="module")
def document(graph_json):
    """Eight features on each of three tokens. "the" carries most flow, and "opposite" least."""
    nodes, links = {"L": {"ctx_idx": 5}}, []
    for word, position, weight in ("the", 2, 8), ("opposite", 3, 0.4), ("small", 4, 6):
        nodes[f"E{word}"] = {"ctx_idx": position}
        for k in range(8):
            nodes[name := f"F{word}{k}"] = {"ctx_idx": position, "clerp": f"{word} word" * (k < 2)}
            links += [(f"E{word}", name, 1), (name, "L", weight)]
    return graph_json(links, nodes, metadata={"prompt_tokens": TOKENS})


def feature_groups(skeleton):
    graph = skeleton.graph
    return [{graph.ids[n] for n in m} for _, m in skeleton.groups if graph.is_feature[m[0]]]


def kept(document, **options):
    return set(CircuitPipeline(**options).skeletonize(document).query_params()["pinnedIds"])


def test_a_weak_content_word_keeps_its_step_and_a_strong_filler_does_not(document):
    groups = feature_groups(CircuitPipeline().skeletonize(document))
    steps = [[f"F{word}{k}" for k in range(8)] for word in ("opposite", "small")]
    # Of "the" there is only the logit's strongest input.
    assert sorted(map(sorted, groups)) == [*steps, ["Fthe0"]]


def test_a_graph_of_few_features_is_kept_whole_and_divided_by_token(document):
    few = {f"F{word}{k}" for word in ("the", "small") for k in range(3)}
    others = [node["node_id"] for node in document["nodes"] if node["node_id"][0] == "F"]
    skeleton = CircuitPipeline(exclude=sorted(set(others) - few)).skeletonize(document)
    assert sorted(map(sorted, feature_groups(skeleton))) == [sorted(few)[:3], sorted(few)[3:]]


def test_steps_at_a_size_share_it_out_and_grow_by_adding(document):
    skeleton = CircuitPipeline().skeletonize(document)
    small, large = other_sizes(skeleton, sizes=[4, 7])
    assert (small.figures.features, small.figures.groups) == (4, 2)
    assert set(small.nodes) < set(large.nodes) < set(skeleton.nodes)


@pytest.mark.parametrize("selection", SELECTIONS)
def test_included_nodes_are_kept_within_the_size_and_excluded_ones_are_not(document, selection):
    ids = kept(
        document, selection=selection, size=4, include=["Fthe4", "OPPOSITE"], exclude="small word"
    )
    assert {"Fthe4", "Fopposite0", "Fopposite1"} <= ids
    assert not {"Fsmall0", "Fsmall1"} & ids
    assert sum(name[0] == "F" for name in ids) == 4


@pytest.mark.parametrize("selection", SELECTIONS)
@pytest.mark.parametrize("word", ["the", "opposite"])
def test_through_keeps_the_routes_from_that_token_alone(document, selection, word):
    ids = kept(document, selection=selection, size=8, through=word)
    assert ids == {"L", f"E{word}", *(f"F{word}{k}" for k in range(8))}


def test_the_flags_repeat_and_through_takes_several_tokens(cli, document, tmp_path):
    (path := tmp_path / "g.json").write_text(json.dumps(document))
    flags = ["--through", "the opposite", "--exclude", "Fthe0", "--exclude", "Fthe1", "--json"]
    result = cli("run", "--graph", path, "--output_dir", tmp_path, "--no_html", *flags)
    ids = {name for group in json.loads(result.stdout)["supernodes"] for name in group["nodes"]}
    assert {"Fthe2", "Fopposite0"} <= ids
    assert not {"Fthe0", "Fthe1", "Fsmall0"} & ids


def test_include_and_exclude_change_a_files_own_pins(document):
    pinned = document | {"qParams": {"pinnedIds": ["Fthe0", "Fthe1", "L"]}}
    assert kept(pinned, keep_pins=True, include="Esmall", exclude="Fthe0") == {
        "Fthe1",
        "Esmall",
        "L",
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"include": "Texas"}, '`include` "Texas": no node'),
        ({"include": "Fthe0", "exclude": "the"}, "Fthe0 is both"),
        ({"exclude": "L"}, "top logit"),
        ({"include": "word", "size": 3}, "names 6 features, and 3"),
        ({"through": "Paris"}, r"whose tokens are <bos> \| Say"),
        ({"through": "Say"}, "no path"),
        ({"through": 3}, "take text, not int"),
        ({"size": "3"}, "whole number"),
        ({"scorer": 3}, "TopImpactScorer, not int"),
    ],
)
def test_a_wish_that_cannot_be_met_is_refused_with_its_cause(document, options, message):
    with pytest.raises(GraphSkelError, match=message):
        kept(document, **options)


@pytest.mark.parametrize("options", [{}, {"size": 9}, {"selection": "flow", "n_groups_hint": 1}])
def test_a_suppressor_is_not_grouped_with_promoters_that_are_wired_alike(make_graph, options):
    weights = [1] * 7 + [-1] * 2
    links = [x for k, w in enumerate(weights) for x in [("E", f"F{k}", 1), (f"F{k}", "L", w)]]
    groups = feature_groups(CircuitPipeline(**options).skeletonize(make_graph(links)))
    assert sorted(map(len, groups)) == [2, 7]
    assert {"F7", "F8"} in groups


@pytest.mark.parametrize("features", [0, 1, 2, 13, 60])
def test_any_random_graph_has_a_default_skeleton(random_json, features):
    for seed in range(4):
        skeleton = CircuitPipeline().skeletonize(as_graph(random_json(seed, features=features)))
        assert skeleton.graph.top_logit in skeleton.nodes
        assert len(set(skeleton.nodes)) == len(skeleton.nodes)


@pytest.mark.parametrize(
    ("name", "steps"),
    [
        ("capital-state-dallas", ["Texas-related", "say Austin"]),
        ("capital-state-oakland", ["California"]),
        ("opposite_of_petit", ["negation/opposite of"]),
        ("opposite_of_small", ['Opposite of/is "X"']),
        ("opposite_of_small_zh", ["multilingual opposites of"]),
    ],
)
def test_the_default_skeleton_holds_the_researchers_key_steps(shared_graphs, name, steps):
    graph = read_graph(shared_graphs / "curated" / f"{name}.json")
    skeleton = CircuitPipeline().skeletonize(graph.with_pins([]))
    for step in steps:
        theirs = set(dict(graph.supernodes)[step])
        dice = [2 * len(theirs & set(m)) / (len(theirs) + len(m)) for _, m in skeleton.groups]
        assert max(dice) >= 0.3, step


def test_no_default_group_holds_a_clear_promoter_and_a_clear_suppressor(shared_graphs):
    """Clear means a link to the top logit of a hundredth of its input, as the manual has it."""
    paths = sorted(shared_graphs.glob("*/*.json"))
    assert paths
    for graph in map(read_graph, paths):
        weights = graph.weights[[graph.top_logit]].toarray()[0] * ~graph.is_error
        signs = np.sign(weights) * (abs(weights) > abs(weights).sum() / 100)
        for label, members in CircuitPipeline().skeletonize(graph).groups:
            assert not {-1, 1} <= set(signs[list(members)]), (graph.name, label)


def test_traced_neurons_are_kept_apart_by_a_link_of_the_other_sign(make_graph):
    weights = [0.1, 0.1, 0.1, -0.1]
    links = [x for k, w in enumerate(weights) for x in [("E", f"F{k}", 1), (f"F{k}", "L", w)]]
    graph = make_graph([*links, ("E", "L", 99)], {f"F{k}": {"effect": 1.0} for k in range(4)})
    assert {"F3"} in feature_groups(
        CircuitPipeline(selection="balanced", n_groups_hint=1).skeletonize(graph)
    )


def test_in_dallas_a_texas_step_feeds_say_austin(shared_graphs):
    diagram = CircuitPipeline()(shared_graphs / "curated/capital-state-dallas.json")
    names = dict(diagram.nodes(data="label"))
    feeders = [
        s for s, t, w in diagram.edges(data="weight") if names[t] == "say “Austin”" and w > 0
    ]
    assert np.any([names[source].startswith("Texas") for source in feeders])


def two_hops(graph_json, seed):
    """A two-hop prompt's graph without labels, and its steps. Most flow runs through clutter.

    "Dallas" leads to a hidden step, the state, which with "capital" leads to the answer. Each step
    is a few features with noisy, incomplete links. Each clutter feature is wired at random.
    """
    rng = np.random.default_rng(seed)
    tokens = ["<bos>", "The", " capital", " of", " the", " state", " with", " Dallas", " is"]
    plan = {  # position, first layer and sources
        "capital": (2, 1, ["E2"]),
        "Dallas": (7, 1, ["E7"]),
        "Texas": (8, 8, ["Dallas"]),
        "say a capital": (8, 9, ["capital"]),
        "say Austin": (8, 16, ["Texas", "say a capital"]),
    }
    nodes = {f"E{at}": {"ctx_idx": at} for at in range(len(tokens))} | {"L": {"ctx_idx": 8}}
    steps, links = {}, []
    for step, (position, layer, sources) in plan.items():
        steps[step] = [f"F {step} {k}" for k in range(rng.integers(4, 8))]
        for name in steps[step]:
            nodes[name] = {"ctx_idx": position, "layer": str(layer + rng.integers(3))}
            for inputs in (steps.get(source, [source]) for source in sources):
                some = rng.permutation(inputs)[: 1 + 3 * len(inputs) // 4]
                links += [(str(source), name, rng.lognormal(0, 0.5)) for source in some]
    links += [(name, "L", rng.lognormal(0, 0.5)) for name in steps["say Austin"]]
    for name in (f"F clutter {k}" for k in range(60)):
        position = int(rng.integers(1, 9))
        nodes[name] = {"ctx_idx": position, "layer": str(rng.integers(19))}
        links += [(f"E{at}", name, rng.normal()) for at in set(rng.integers(position + 1, size=3))]
        links.append((name, "L", rng.normal(0, 0.3)))
    return graph_json(links, nodes, metadata={"prompt_tokens": tokens}), steps


def recovered(graph_json, **options):
    """For each of 8 graphs and each step, the Dice overlap with the group most like it."""
    overlaps = []
    for seed in range(8):
        document, steps = two_hops(graph_json, seed)
        groups = feature_groups(CircuitPipeline(**options).skeletonize(document))
        overlaps.append(
            [
                max(2 * len(group & set(step)) / (len(group) + len(step)) for group in groups)
                for step in steps.values()
            ]
        )
    return np.array(overlaps)


def test_the_default_skeleton_recovers_each_step_of_a_planted_mechanism(graph_json):
    overlaps = recovered(graph_json)
    assert overlaps.mean(axis=0).min() > 0.7
    assert overlaps.mean() > recovered(graph_json, selection="flow").mean()


def test_the_planted_mechanism_comes_with_little_clutter(graph_json):
    """Two thirds of each graph's features are clutter."""
    shares = []
    for seed in range(8):
        features = set().union(*default_groups(two_hops(graph_json, seed)[0]))
        shares.append(np.mean(["clutter" in name for name in features]))
    assert np.mean(shares) < 0.4


@pytest.mark.parametrize(("half", "chosen"), [(0.4, [1, 2]), (0.2, [0])])
def test_two_halves_replace_the_best_group_if_they_are_worth_more_together(half, chosen):
    members = np.array([[1, 1, 1, 1], [1, 1, 0, 0], [0, 0, 1, 1]], bool)
    assert best_disjoint(members, np.array([0.5, half, half]), fitted_ranker()) == chosen


def default_groups(document, **options):
    return feature_groups(CircuitPipeline(**options).skeletonize(document))


@pytest.mark.slow
def test_ranking_steps_loads_neither_torch_nor_scikit_learn(graph_json, tmp_path):
    (path := tmp_path / "g.json").write_text(json.dumps(two_hops(graph_json, 0)[0]))
    code = "import sys, graph_skel; graph_skel.as_skeleton(sys.argv[1]); print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", code, path], text=True).split())
    assert "graph_skel.selection.ranker" in modules
    assert not modules & {"torch", "sklearn", "scipy.stats"}


def test_a_prompt_of_function_words_alone_still_has_steps(random_json):
    document = random_json(0, features=60)
    document["metadata"]["prompt_tokens"] = ["of", " the", " a"]
    assert len(default_groups(document)) > 2


def test_an_included_feature_joins_its_step_and_changes_nothing_else(graph_json):
    document, steps = two_hops(graph_json, 0)
    # A member of the step that leads nowhere, so that it has no flow.
    record = next(node for node in document["nodes"] if node["node_id"] == steps["Dallas"][0])
    document["nodes"].append(record | {"node_id": "F faint", "feature": 999})
    document["links"].append({"source": "E7", "target": "F faint", "weight": 1})
    before, after = default_groups(document), default_groups(document, include="F faint")
    (joined,) = (group for group in after if group not in before)
    assert joined - {"F faint"} in before
    assert len(joined & set(steps["Dallas"])) > 2


def test_an_included_stranger_brings_no_other_feature(graph_json):
    document, _ = two_hops(graph_json, 0)
    before = set().union(*default_groups(document))
    strangers = [f"F clutter {k}" for k in range(60) if f"F clutter {k}" not in before]
    for name in strangers[:5]:
        assert set().union(*default_groups(document, include=name)) == before | {name}


def test_no_size_has_over_14_groups_and_each_is_what_the_slider_shows(random_json):
    graph = as_graph(random_json(0, features=150, density=0.1))
    skeleton = CircuitPipeline().skeletonize(graph)
    slider = other_sizes(skeleton, sizes=[5, 20, 45, 140])
    assert [each.figures.features for each in slider[:3]] == [5, 20, 45]
    assert max(each.figures.groups for each in [skeleton, *slider]) == 14
    for each in [skeleton, *slider]:
        assert CircuitPipeline(size=each.figures.features).skeletonize(graph).groups == each.groups
    features = [set().union(*feature_groups(each)) for each in slider]
    assert all(small < large for small, large in pairwise(features))


def test_steps_make_room_for_included_features_that_stand_alone(random_json):
    graph = as_graph(random_json(0, features=150, density=0.1))
    names = [f"F{k}" for k in range(0, 150, 10)]
    groups = default_groups(graph, include=names)
    assert set().union(*groups) >= set(names)
    assert len(groups) <= 14


def test_the_top_logits_strongest_feature_is_always_kept(graph_json):
    document, _ = two_hops(graph_json, 0)
    for link in document["links"]:
        if (link["source"], link["target"]) == ("F clutter 0", "L"):
            link["weight"] = 3
    assert "F clutter 0" in kept(document)


@pytest.mark.parametrize("name", ["Dallas", "Oakland", "MichaelJordan", "Small"])
def test_real_skeletons_have_the_strongest_feature_and_no_step_for_a_function_word(
    shared_graphs, name
):
    graph = read_graph(shared_graphs / f"plain/gemma-2-2b-clt-hp-{name}.json")
    skeleton = CircuitPipeline().skeletonize(graph)
    inputs = graph.weights[[graph.top_logit]].toarray()[0] * graph.is_feature
    assert inputs.argmax() in skeleton.nodes
    assert not {"read “is”", "read “of”", "contain"} & set(dict(skeleton.groups))


def test_each_operand_of_a_sum_has_a_step(shared_graphs):
    skeleton = CircuitPipeline().skeletonize(shared_graphs / "plain/3plus5-plt.json")
    assert {"3", "5"} <= {row["token"] for row in skeleton.members() if row["kind"] == "feature"}
