import json

import numpy as np
import pytest

from graph_skel import GraphSkelError, agreement, pinned_skeleton
from graph_skel.graph import parse_graph


def neuronpedia_scores(document, pins):
    """Replacement and completeness, on a dense matrix."""
    nodes = document["nodes"]
    ids = [node["node_id"] for node in nodes]
    matrix = np.zeros((len(ids), len(ids)))
    for link in document["links"]:
        matrix[ids.index(link["target"]), ids.index(link["source"])] = link["weight"]
    places = [(node["layer"], node["ctx_idx"]) for node in nodes]
    errors = [i for i, name in enumerate(ids) if name[0] == "R"]
    for i, name in enumerate(ids):
        if name[0] == "F" and name not in pins:
            for error in errors:
                matrix[:, error] += matrix[:, i] * (places[error] == places[i])
            matrix[i] = matrix[:, i] = 0
    matrix = abs(matrix) / abs(matrix).sum(axis=1, keepdims=True).clip(min=1e-10)
    influence = [node["token_prob"] for node in nodes] @ np.linalg.inv(np.eye(len(ids)) - matrix)
    embeddings = sum(x for x, name in zip(influence, ids, strict=True) if name[0] == "E")
    return (
        embeddings / (embeddings + influence[errors].sum()),
        influence @ (1 - matrix[:, errors].sum(axis=1)) / influence.sum(),
    )


def test_figures_of_a_graph_worked_by_hand(make_graph):
    links = [("E", "F1", 3), ("R", "F1", -1), ("E", "F2", 1), ("F1", "L", 2), ("F2", "L", -6)]
    graph = make_graph(links, qParams={"pinnedIds": ["E", "F1", "L"]})
    figures = pinned_skeleton(graph).figures
    assert (figures.nodes, figures.features, figures.groups) == (3, 1, 1)
    assert figures.flow == pytest.approx(2 / 8)
    assert figures.error_share == pytest.approx(2 / 8 * 1 / 4)
    assert figures.replacement == pytest.approx(2 / 8 * 3 / 4)


@pytest.mark.parametrize("seed", range(10))
def test_replacement_and_completeness_follow_neuronpedias_recipe(random_json, seed):
    document = random_json(seed, density=0.6)
    document["qParams"] = {"pinnedIds": (pins := ["F3", "F4", "F6", "L0"])}
    figures = pinned_skeleton(parse_graph(json.dumps(document).encode())).figures
    expected = neuronpedia_scores(document, pins)
    assert (figures.replacement, figures.completeness) == pytest.approx(expected)


def test_agreement_is_over_the_features_that_both_pin(make_graph):
    links = [(f"F{i}", "L", 1) for i in range(6)]

    def grouped(*groups, **top_level):
        return make_graph(links, qParams={"supernodes": groups}, **top_level)

    first = grouped(["a", "F0", "F1"], ["b", "F2", "F3", "F4"], ["c", "L"])
    second = grouped(["x", "F0", "F1", "F5"], ["y", "F2"], ["z", "F3"])
    assert agreement(first, second) == pytest.approx((4, 4 / 6, 4 / 7))
    assert agreement(first, grouped(["x", "F5"])) == (0, 0, None)
    with pytest.raises(GraphSkelError, match="different prompts"):
        agreement(first, grouped(["x", "F5"], metadata={"prompt_tokens": ["other"]}))
