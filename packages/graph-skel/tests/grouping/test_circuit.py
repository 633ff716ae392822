import itertools
import json
from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from graph_skel.columns import Supernode
from graph_skel.errors import OptionError
from graph_skel.graph import parse_graph
from graph_skel.grouping.methods.circuit import CircuitGrouping
from graph_skel.grouping.pairs import fitted_coefficients, origins_among, pair_evidence
from graph_skel.grouping.partition import best_partition
from graph_skel.scoring.roles import answer_effects, token_origins


def parse(document):
    return parse_graph(json.dumps(document).encode())


@pytest.mark.parametrize("size", [5, 8, 20, 45])
def test_roles_are_recovered_without_labels(planted_json, grouped, size):
    roles = {" ".join(sorted(f"F{role}{k}" for k in range(size))) for role in "abcd"}
    groups = grouped(CircuitGrouping(), parse(planted_json(size=size)))
    assert groups == roles | {"E0", "E1", "L0", "L1"}


def test_a_small_skeleton_is_not_lumped_together(planted_json):
    graph = parse(planted_json())
    nodes = np.array([graph.ids.index(name) for name in ["Fb0", "Fb1", "Fc0", "Fd0", "Fd1"]])
    groups = CircuitGrouping()(graph, nodes, np.ones(len(graph)))
    assert [[graph.ids[node] for node in group.members] for group in groups] == [
        ["Fb0", "Fb1"],
        ["Fc0"],
        ["Fd0", "Fd1"],
    ]


def test_labels_separate_features_that_are_wired_alike(make_graph, grouped):
    labels = ["Texas", "Texas cities", "Texas law", "in Texas", "Texas places"]
    labels += ["capital", "capitals", "a capital", "capital of", "state capital"]
    nodes = {f"F{k}": {"clerp": label, "layer": "15"} for k, label in enumerate(labels)}
    links = [link for name in nodes for link in [("E0", name, 1), (name, "L0", 1)]]
    groups = grouped(CircuitGrouping(), make_graph(links, nodes))
    assert groups >= {"F0 F1 F2 F3 F4", "F5 F6 F7 F8 F9"}


@pytest.mark.parametrize("hint", [1, 2, 7, 20, 50])
def test_the_hint_is_the_number_of_feature_groups(planted_json, grouped, hint):
    groups = grouped(CircuitGrouping(n_groups_hint=hint), parse(planted_json()))
    assert sum(group.startswith("F") for group in groups) == min(hint, 20)


def test_a_hint_below_one_is_refused():
    with pytest.raises(OptionError, match="n_groups_hint is 0"):
        CircuitGrouping(n_groups_hint=0)


@pytest.mark.parametrize("features", [0, 1, 2, 3, 12])
def test_random_graphs_are_partitioned_whatever_their_scale_and_order(
    random_json, grouped, features
):
    for seed in range(5):
        document = random_json(seed, features=features)
        expected = grouped(CircuitGrouping(), parse(document))
        document["nodes"].reverse()
        for link in document["links"]:
            link["weight"] *= 1024
        assert grouped(CircuitGrouping(), parse(document)) == expected


def test_the_files_own_groups_are_no_evidence(planted_json, grouped):
    document = planted_json()
    expected = grouped(CircuitGrouping(), parse(document))
    for number, node in enumerate(document["nodes"]):
        if node["node_id"].startswith("F"):
            node["clerp"] = "[odd ones] " if number % 2 else "[even] "
    graph = replace(parse(document), supernodes=(Supernode("odd ones", (5, 11, 17)),))
    assert grouped(CircuitGrouping(), graph) == expected


def test_every_kind_of_evidence_has_a_shipped_coefficient(planted_json):
    graph = parse(planted_json())
    evidence = pair_evidence(graph, np.flatnonzero(graph.is_feature))
    assert evidence.keys() == fitted_coefficients().keys()
    for values in evidence.values():
        np.testing.assert_allclose(values, values.T)


def test_one_feature_is_known_again_on_a_repeated_word(make_graph):
    nodes = {
        "F0": {"feature": 7, "ctx_idx": 0},
        "F1": {"feature": 7, "ctx_idx": 3},
        "F2": {"feature": 7, "ctx_idx": 2, "layer": "2"},
    }
    metadata = {"prompt_tokens": ["Sally", " met", " Aunt", " sally"]}
    graph = make_graph([(name, "L0", 1) for name in nodes], nodes, metadata=metadata)
    evidence = pair_evidence(graph, np.arange(3))
    assert evidence["same_feature"][0].tolist() == [1, 1, 0]
    np.testing.assert_allclose(evidence["distance"][0], np.log([1, 2, 3]))


def test_wiring_sums_paths_as_worked_by_hand(make_graph):
    links = [("E0", "F0", 3), ("E1", "F0", -1), ("R0", "F0", 9), ("F0", "F1", 1), ("E1", "F1", 1)]
    graph = make_graph([*links, ("F1", "L0", -3), ("F0", "L0", 1)])
    features = np.flatnonzero(graph.is_feature)
    np.testing.assert_allclose(origins_among(graph, features), [[3 / 4, 0], [3 / 8, 1 / 2]])
    np.testing.assert_allclose(answer_effects(graph).total[features], [1 / 4 - 3 / 8, -3 / 4])
    np.testing.assert_allclose(token_origins(graph).shares[features, :2], [[1, 0], [0.5, 0.5]])


@pytest.mark.parametrize("sizes", [(2, 2), (30, 3, 1, 1), (15, 15, 15), (2,) * 10])
def test_noisy_blocks_are_found_at_any_size(sizes):
    truth = np.repeat(np.arange(len(sizes)), sizes)
    noise = np.random.default_rng(0).uniform(0, 0.1, (len(truth),) * 2)
    probabilities = 0.6 * (truth[:, None] == truth) + noise + noise.T
    assert adjusted_rand_score(truth, best_partition(probabilities)) == 1


@pytest.mark.parametrize(("count", "chance"), list(itertools.product([2, 3, 10], [0.01, 0.95])))
def test_items_all_alike_are_one_group_and_items_all_unlike_stand_alone(count, chance):
    groups = best_partition(np.full((count, count), chance))
    assert len(set(groups)) == (1 if chance > 0.5 else count)
