import csv
import json
from itertools import combinations

import networkx as nx
import numpy as np
import pytest

from graph_skel import CircuitPipeline, prune_graph, read_graph
from graph_skel.graph import parse_graph
from graph_skel.scoring import paths
from graph_skel.scoring.coverage import Figures


def dense_flow(document):
    """A function from kept feature ids to the share of flow kept, by a dense solve."""
    ids = [node["node_id"] for node in document["nodes"]]
    shares = np.zeros((len(ids), len(ids)))
    for link in document["links"]:
        if link["source"][0] != "R":
            shares[ids.index(link["target"]), ids.index(link["source"])] += abs(link["weight"])
    shares /= shares.sum(axis=1, keepdims=True).clip(min=1e-300)
    ends = np.array([node["token_prob"] for node in document["nodes"]])

    def flow(kept):
        keep = np.array([name[0] != "F" or name in kept for name in ids])
        starts = [name[0] == "E" for name in ids]
        return ends @ np.linalg.solve(np.eye(len(ids)) - shares * keep, starts)

    return lambda kept: flow(kept) / flow(ids)


def select(document, selection, size):
    graph = parse_graph(json.dumps(document).encode())
    return {graph.ids[node] for node in prune_graph(graph, selection=selection, size=size).nodes}


@pytest.mark.parametrize("seed", range(8))
def test_no_swap_improves_the_flow_selection_and_it_is_near_the_best(random_json, seed):
    document = random_json(seed, features=10, density=0.5)
    flow, features = dense_flow(document), {f"F{i}" for i in range(10)}
    kept = select(document, "flow", 4) & features
    assert len(kept) <= 4
    for old in kept:
        assert all(flow(kept - {old} | {new}) <= flow(kept) + 1e-9 for new in features - kept)
    assert flow(kept) >= 0.95 * max(map(flow, combinations(features, 4)))


@pytest.mark.parametrize("selection", ["flow", "balanced"])
def test_every_kept_node_is_on_a_kept_path_from_an_embedding_to_a_logit(random_json, selection):
    for seed in range(12):
        document = random_json(seed, features=25, density=0.25)
        whole = nx.DiGraph((link["source"], link["target"]) for link in document["links"])
        for size in (3, 8, 40):
            kept = select(document, selection, size)
            assert sum(name[0] == "F" for name in kept) <= size
            part = whole.subgraph(kept)
            for node in kept:
                if node[0] != "L":
                    assert any(name[0] == "L" for name in nx.descendants(part, node))
                if node[0] == "F":
                    assert any(name[0] == "E" for name in nx.ancestors(part, node))


def test_the_balanced_selection_keeps_a_long_branch_that_most_flow_gives_up(graph_json):
    branch = [("E1", "Fa", 1), ("Fa", "Fb", 1), ("Fb", "Fc", 1), ("Fc", "L", 25)]
    crowd = [link for i in range(6) for link in [("E2", f"F{i}", 1), (f"F{i}", "L", 12.5)]]
    document = graph_json(branch + crowd)
    assert dense_flow(document)(select(document, "flow", 5)) == pytest.approx(0.625)
    assert {"E1", "Fa", "Fb", "Fc", "E2"} <= select(document, "balanced", 5)


def test_flow_that_needs_no_feature_does_not_shrink_the_default_size(graph_json):
    links = [link for i in range(24) for link in [("E", f"F{i}", 1), (f"F{i}", "L", 1)]]
    kept = select(graph_json([*links, ("E", "L", 1000)]), "balanced", None)
    assert len(kept - {"E", "L"}) == 20  # the fewest of 24 that make 80%


def test_a_graph_whose_embeddings_were_pruned_away_still_has_a_skeleton(graph_json):
    document = graph_json([("F1", "F2", 1), ("F2", "L", 3), ("F3", "L", 1)])
    assert select(document, "flow", 2) == {"F1", "F2", "L"}
    assert select(graph_json([], {"L": {}}), "balanced", None) == {"L"}


@pytest.mark.parametrize("selection", ["flow", "balanced", "top_impact"])
def test_no_size_takes_the_pins_past_neuronpedias_limit(graph_json, selection):
    links = [link for i in range(260) for link in [(f"E{i}", f"F{i}", 1), (f"F{i}", "L", 1 + i)]]
    kept = select(graph_json(links), selection, 1000)
    assert 190 < len(kept) <= 200
    assert "F259" in kept


def test_the_shortcut_for_large_graphs_changes_nothing(random_json, monkeypatch):
    document = random_json(0, features=300, density=0.05)
    expected = select(document, "flow", 20)
    monkeypatch.setattr(paths, "MANY_LINKS", 0)
    monkeypatch.setattr(paths, "FEW_NODES", 1)
    assert select(document, "flow", 20) == expected
    skeleton = CircuitPipeline(selection="flow", size=20).skeletonize(
        parse_graph(json.dumps(document).encode())
    )
    assert skeleton.figures.flow == pytest.approx(dense_flow(document)(expected))


@pytest.mark.slow
def test_published_figures_are_reproduced_and_the_flow_selection_beats_them(shared_graphs):
    table = (shared_graphs / "published_results.tsv").read_text().splitlines()
    flows = []
    for row in csv.DictReader(table, delimiter="\t"):
        graph = read_graph(shared_graphs / "curated" / f"{row['graph']}.json")
        published = Figures(graph, prune_graph(graph).nodes, 0)
        assert (published.features, f"{published.flow:.3f}") == (int(row["size"]), row["flow"])
        nodes = prune_graph(graph, selection="flow", size=published.features).nodes
        flows.append(Figures(graph, nodes, 0).flow)
        assert flows[-1] >= published.flow - 1e-12
    assert np.mean(flows) >= 0.522


def test_the_default_skeleton_of_the_dallas_prompt_holds_dallas(shared_graphs):
    skeleton = CircuitPipeline().skeletonize(shared_graphs / "curated/capital-state-dallas.json")
    graph, nodes = skeleton.graph, skeleton.nodes
    assert " Dallas" in {graph.token(node) for node in nodes[graph.is_feature[nodes]]}
