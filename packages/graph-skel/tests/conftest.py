import json
from pathlib import Path

import numpy as np
import pytest

SHARED = Path(__file__).resolve().parents[4] / "shared" / "data" / "graphs"
TYPES = {
    "E": "embedding",
    "F": "cross layer transcoder",
    "L": "logit",
    "R": "mlp reconstruction error",
}


def _graph_json(links, nodes=None, **top_level):
    overrides = nodes or {}
    ids = dict.fromkeys([*overrides, *(end for link in links for end in link[:2])])
    records = []
    for number, name in enumerate(ids):
        kind = name[0] if name[0] in TYPES else "F"
        record = {
            "node_id": name,
            "feature": number,
            "layer": {"E": "E", "L": "20"}.get(kind, "1"),
            "ctx_idx": 0,
            "feature_type": TYPES[kind],
            "token_prob": 0.9 if kind == "L" else 0,
            "clerp": f'Output "{name}" (p=0.900)' if kind == "L" else "",
        }
        records.append(record | overrides.get(name, {}))
    return {
        "metadata": {"slug": "test", "scan": "test", "prompt_tokens": ["a", " b", " c"]},
        "qParams": {},
        "nodes": records,
        "links": [{"source": s, "target": t, "weight": w} for s, t, w in links],
    } | top_level


@pytest.fixture(scope="session", autouse=True)
def _without_the_users_keys_or_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GRAPH_SKEL_CACHE", str(tmp_path_factory.mktemp("cache")))
        for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL", "NEURONPEDIA_API_KEY"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(scope="session")
def graph_json():
    """``graph_json([(source, target, weight)], nodes={id: fields}, **top_level)``, a document.

    An id's first letter gives its kind: E an embedding, L a logit, R an error, else a feature.
    """
    return _graph_json


@pytest.fixture(scope="session")
def make_graph():
    """`graph_json`, read into an AttributionGraph."""
    from graph_skel.graph import parse_graph

    return lambda *args, **kwargs: parse_graph(json.dumps(_graph_json(*args, **kwargs)).encode())


@pytest.fixture(scope="session")
def random_json():
    """``random_json(seed, features=8, density=0.4)``: a signed DAG with errors and three logits."""

    def build(seed, features=8, density=0.4):
        rng = np.random.default_rng(seed)
        starts, logits = ["E0", "E1", "E2", "R0", "R1"], ["L0", "L1", "L2"]
        order = starts + [f"F{i}" for i in range(features)]
        links = [
            (source, target, float(rng.normal()))
            for place, target in enumerate(order + logits)
            for source in order[:place]
            if target not in starts and rng.random() < density
        ]
        nodes = {name: {"ctx_idx": int(rng.integers(3))} for name in order}
        for place, name in enumerate(order[3:]):
            nodes[name]["layer"] = str(max(place - 2, 0) // 2)
        nodes["R1"]["layer"] = "1"
        for name, p in zip(logits, rng.dirichlet([2, 1, 1]), strict=True):
            nodes[name] = {"token_prob": float(p), "ctx_idx": 2}
        return _graph_json(links, {str(name): nodes[name] for name in rng.permutation(list(nodes))})

    return build


@pytest.fixture(scope="session")
def shared_graphs():
    """The folder of real graphs, with ``curated/`` and ``plain/``; skips where it is absent."""
    if not SHARED.is_dir():
        pytest.skip("the reference graphs are not here")
    return SHARED


@pytest.fixture(scope="session")
def cli():
    """``cli("run", "--graph", path)``: the command line, in this process."""
    from typer.testing import CliRunner

    from graph_skel.cli import app

    return lambda *args: CliRunner().invoke(app, list(map(str, args)), catch_exceptions=False)
