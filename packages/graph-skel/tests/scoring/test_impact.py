import json
import math
from collections import defaultdict

import numpy as np
import pytest

from graph_skel import TopImpactScorer, VNSWeights, prune_graph
from graph_skel.graph import parse_graph
from graph_skel.scoring.impact import choose_sinks


def enumerate_paths(document):
    """Signed shares by source, and every path from each node as (nodes, signed mass)."""
    links = [link for link in document["links"] if link["source"][0] != "R"]
    totals, outputs = defaultdict(float), defaultdict(dict)
    for link in links:
        totals[link["target"]] += abs(link["weight"])
    for link in links:
        outputs[link["source"]][link["target"]] = link["weight"] / totals[link["target"]]

    def walk(node):
        yield [node], 1.0
        for target, share in outputs[node].items():
            for rest, mass in walk(target):
                yield [node, *rest], share * mass

    return outputs, {node["node_id"]: list(walk(node["node_id"])) for node in document["nodes"]}


def brute_force(document, sinks):
    outputs, paths = enumerate_paths(document)
    top, *rivals = sinks

    def mass(node, sink, sign):
        return sum(max(sign * m, 0) for path, m in paths[node] if path[-1] == sink)

    def total(node, sink):
        return mass(node, sink, 1) + mass(node, sink, -1)

    def net(node, sink):
        return mass(node, sink, 1) - mass(node, sink, -1)

    def gateway(node, sink):
        flows = [abs(share) * total(target, sink) for target, share in outputs[node].items()]
        if not any(flows) or len(flows) == 1:
            return float(any(flows))
        entropy = -sum(f / sum(flows) * math.log(f / sum(flows)) for f in flows if f)
        return 1 - entropy / math.log(len(flows))

    def dominates(node, sink):
        routes = [p for start in paths if start[0] == "E" for p, _ in paths[start] if p[-1] == sink]
        return bool(routes) and all(node in route for route in routes)

    return {
        "importance": [sum(w * total(n, s) for s, w in sinks.items()) for n in paths],
        "competition": [
            sum(sinks[s] * abs(net(n, top) - net(n, s)) for s in rivals) for n in paths
        ],
        "suppress_alt": [sum(sinks[s] * mass(n, s, -1) for s in rivals) for n in paths],
        "suppress_top": [mass(n, top, -1) for n in paths],
        "gateway": [sum(w * gateway(n, s) for s, w in sinks.items()) for n in paths],
        "dominator": [float(any(dominates(n, s) for s in sinks)) for n in paths],
    }


@pytest.mark.parametrize("density", [0.15, 0.3, 0.7])
def test_sub_scores_equal_sums_over_enumerated_paths(random_json, density):
    for seed in range(20):
        document = random_json(seed, features=6, density=density)
        graph = parse_graph(json.dumps(document).encode())
        scores = TopImpactScorer().score(graph)
        sinks = {graph.ids[node]: weight for node, weight in zip(*scores.sinks, strict=True)}
        for name, expected in brute_force(document, sinks).items():
            np.testing.assert_allclose(scores.parts[name], expected, atol=1e-12, err_msg=name)


@pytest.mark.parametrize(
    ("probabilities", "weights"),
    [
        ([0.9, 0.06], [1]),
        ([0.88, 0.1], [1, 0.5]),
        ([0.5, 0.04], [1]),
        ([0.4, 0.2, 0.15, 0.15, 0.1], [1, 0.2, 0.15, 0.15]),
    ],
)
def test_rival_logits_become_sinks_only_when_the_top_is_in_doubt(
    make_graph, probabilities, weights
):
    nodes = {f"L{i}": {"token_prob": p} for i, p in enumerate(probabilities)}
    sinks = choose_sinks(make_graph([("E", "L0", 1)], nodes))
    assert sinks.nodes.tolist() == list(range(len(weights)))
    assert sinks.weights == pytest.approx(weights)


def test_the_faintest_bypass_ends_a_dominator(make_graph):
    chain = [("E", "F", 1), ("F", "L", 1)]
    for links, expected in [(chain, 1), ([*chain, ("E", "L", 1e-30)], 0)]:
        graph = make_graph(links)
        assert TopImpactScorer().score(graph).parts["dominator"][graph.ids.index("F")] == expected


def test_priors_follow_kind_and_label(make_graph):
    cases = {
        "L": ({}, 1),
        "F1": ({"clerp": "Texas"}, 1),
        "F2": ({}, 0.6),
        "F3": ({"clerp": "Assistant turn"}, 0.3),
        "F4": ({"clerp": "ecosystems"}, 1),
        "F5": ({"clerp": "x", "feature_type": "unexplored node"}, 0.7),
        "F6": ({"clerp": "x", "feature_type": "bias"}, 0.6),
        "R": ({"clerp": "Err"}, 0.05),
        "E1": ({"clerp": 'Emb: "a"'}, 0.5),
        "E2": ({"clerp": 'Emb: ":"', "ctx_idx": 1}, 0.3),
    }
    nodes = {name: fields for name, (fields, _) in cases.items()}
    graph = make_graph([], nodes, metadata={"prompt_tokens": ["a", ":"]})
    assert TopImpactScorer().score(graph).prior == pytest.approx([p for _, p in cases.values()])


def test_group_boost_pools_importance_over_chains_of_like_labels(make_graph):
    labels = {"F1": "a", "F2": "b", "F3": "c", "F4": "d", "F5": "", "F6": ""}
    graph = make_graph(
        [(name, "L", weight) for name, weight in zip(labels, [4, 3, 2, 5, 5, 1], strict=True)],
        {name: {"clerp": label} for name, label in labels.items()},
    )

    def cosines(texts):
        angles = np.array([{"a": 0, "b": 0.5, "c": 1, "d": 2}[text] for text in texts])
        return np.cos(angles[:, None] - angles)

    boost = TopImpactScorer(label_similarity=cosines).score(graph).parts["group_boost"]
    assert boost[:6] == pytest.approx([0.45 / 3**0.5] * 3 + [0.25, 0.25, 0.05])


def test_a_score_is_explained_by_its_weighted_parts(make_graph):
    graph = make_graph([("E", "F", 1), ("F", "L", -1), ("E", "L", 3)])
    node = graph.ids.index("F")
    scores = TopImpactScorer(VNSWeights(gateway=1)).score(graph)
    terms = {"gateway": 1, "importance": 0.25, "suppress_top": 0.025, "group_boost": 0.0125}
    explained = {name: value for name, value in scores.explain(node).items() if value}
    assert list(explained) == list(terms)
    assert explained == pytest.approx({name: 0.6 * value for name, value in terms.items()})
    assert scores.total[node] == pytest.approx(0.6 * sum(terms.values()))


def test_published_pruning_keeps_sinks_an_embedding_and_important_nodes(make_graph):
    links = [("E", "F3", 1), ("F1", "L", 70), ("F2", "L", 27), ("F3", "L", 3), ("R", "L", 500)]
    graph = make_graph(links)

    def kept(scorer, **options):
        return {graph.ids[node] for node in prune_graph(graph, scorer, **options).nodes}

    assert kept(TopImpactScorer()) == {"L", "E", "F1", "F2"}
    assert kept(TopImpactScorer(max_nodes=3)) == {"L", "E", "F1"}
    assert kept(TopImpactScorer(min_importance_for_selection=0)) == {"L", "E", "F1", "F2", "F3"}
    assert kept(TopImpactScorer(), size=1) == {"L", "E", "F1"}
