"""Write a random attribution graph of the size that an unpruned trace has.

    python tools/large_graph.py out.json                  # 14,000 nodes, 16 million links, 1.7 GB
    python tools/large_graph.py out.json --nodes 4400 --links 1600000

Links run from lower layers and earlier tokens, as in a real graph. Their weights are heavy-tailed
and mean nothing: the file is for measuring time and memory.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np

LAYERS, TOKENS, LOGITS = 26, 16, 10
# Laid out as circuit-tracer lays it out, which comes to about 105 bytes a link.
LINK = '    {\n      "source": "%s",\n      "target": "%s",\n      "weight": %r\n    }'


def _nodes(count: int, rng: np.random.Generator) -> list[dict[str, Any]]:
    places = [(layer, token) for layer in range(LAYERS) for token in range(TOKENS)]
    rows = [("embedding", -1, token) for token in range(TOKENS)]
    rows += [("mlp reconstruction error", *place) for place in places]
    chosen = np.sort(rng.integers(len(places), size=count - len(rows) - LOGITS))
    rows += [("cross layer transcoder", *places[place]) for place in chosen]
    rows += [("logit", LAYERS + 1, TOKENS - 1)] * LOGITS
    nodes = [
        {
            "node_id": f"{'E' if layer < 0 else layer}_{index}_{token}",
            "feature": max(layer, 0) * 100_000 + index,
            "layer": "E" if layer < 0 else str(layer),
            "ctx_idx": token,
            "feature_type": kind,
            "token_prob": 0.0,
            "clerp": "",
        }
        for index, (kind, layer, token) in enumerate(rows)
    ]
    for rank, node in enumerate(nodes[-LOGITS:], 1):
        node.update(token_prob=0.5**rank, clerp=f'Output "word{rank}" (p={0.5**rank:.3f})')
    return nodes


def write_large_graph(path: Path, nodes: int = 14_000, links: int = 16_000_000) -> None:
    """Write exactly that many nodes and about that many links, the same on every call."""
    rng = np.random.default_rng(0)
    records = _nodes(nodes, rng)
    ids = [node["node_id"] for node in records]
    layers = np.array([-1 if node["layer"] == "E" else int(node["layer"]) for node in records])
    tokens = np.array([node["ctx_idx"] for node in records])
    targets = range(TOKENS + LAYERS * TOKENS, nodes)

    def possible_sources(target: int) -> np.ndarray:
        return np.flatnonzero((layers < layers[target]) & (tokens <= tokens[target]))

    density = links / sum(len(possible_sources(target)) for target in targets)
    if density > 1:
        raise SystemExit(f"{nodes:,} nodes have room for only {links / density:,.0f} links")
    loudness = rng.lognormal(sigma=1.5, size=nodes) * np.where(layers < 0, 30, 1)
    metadata = {"slug": path.stem, "scan": "random", "prompt_tokens": list("abcdefghijklmnop")}
    with path.open("w", encoding="utf-8") as file:
        head = json.dumps({"metadata": metadata, "qParams": {}, "nodes": records}, indent=2)
        file.write(head.removesuffix("\n}") + ',\n  "links": [')
        separator = "\n"
        for target in targets:
            sources = possible_sources(target)
            if len(sources := sources[rng.random(len(sources)) < density]):
                weights = 0.01 * loudness[sources] * rng.standard_t(3, len(sources))
                pairs = zip(sources.tolist(), weights.tolist(), strict=True)
                file.write(
                    separator + ",\n".join(LINK % (ids[s], ids[target], w) for s, w in pairs)
                )
                separator = ",\n"
        file.write("\n  ]\n}\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("path", type=Path)
    parser.add_argument("--nodes", type=int, default=14_000)
    parser.add_argument("--links", type=int, default=16_000_000)
    write_large_graph(**vars(parser.parse_args()))
