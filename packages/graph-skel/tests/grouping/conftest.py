import numpy as np
import pytest


@pytest.fixture(scope="session")
def planted_json(graph_json):
    """``planted_json(seed, size)``: an unlabelled graph whose features ``F<role><k>`` have 4 roles.

    Roles a and b read one token each. Roles c and d sit side by side on the last token, in the same
    layers, and differ in their links alone.
    """

    def build(seed=0, size=5):
        rng = np.random.default_rng(seed)
        roles = {role: [f"F{role}{k}" for k in range(size)] for role in "abcd"}
        layers = [["E0"], roles["a"], roles["c"], ["L0"]], [["E1"], roles["b"], roles["d"], ["L1"]]
        links = [
            (source, target, float(rng.uniform(0.5, 1.5)))
            for chain in layers
            for step in range(3)
            for source in chain[step]
            for target in chain[step + 1]
        ]
        nodes = {"E0": {}, "E1": {"ctx_idx": 1}}
        nodes |= {"L0": {"ctx_idx": 2, "token_prob": 0.6}, "L1": {"ctx_idx": 2, "token_prob": 0.3}}
        for role, position, layer in zip("abcd", (0, 1, 2, 2), (1, 1, 12, 12), strict=True):
            for name in roles[role]:
                nodes[name] = {"ctx_idx": position, "layer": str(layer + int(rng.integers(3)))}
        return graph_json(links, nodes)

    return build


@pytest.fixture(scope="session")
def grouped():
    """``grouped(method, graph)``: the ids in each group of the whole graph, as a set of strings."""

    def run(method, graph, scores=None):
        nodes = np.flatnonzero(~graph.is_error)
        groups = method(graph, nodes, np.ones(len(graph)) if scores is None else scores)
        assert sorted(node for group in groups for node in group.members) == nodes.tolist()
        return {" ".join(sorted(graph.ids[node] for node in group.members)) for group in groups}

    return run
