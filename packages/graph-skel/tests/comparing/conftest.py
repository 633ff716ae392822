import json
import re

import pytest

from graph_skel import HEADS_SAMPLE

# By name: the layer and index of a feature.
FEATURES = {
    "capital a": (1, 1),
    "capital b": (1, 2),
    "Texas a": (2, 1),
    "Texas b": (2, 2),
    "Ohio a": (2, 3),
    "Ohio b": (2, 4),
    "Utah a": (2, 5),
}


@pytest.fixture(scope="session")
def state(graph_json):
    """``state("Texas")``: a graph with a capital route, and a route for each state that is named.

    The first state's name is the graph's. ``paired`` numbers the features by schema version 1.
    """

    def build(*states, paired=False, pins=None, **metadata):
        links, nodes = [], {"E0": {}, "E1": {"ctx_idx": 1}, "L": {"ctx_idx": 2}}
        for name, (layer, index) in FEATURES.items():
            if name.split()[0] in ("capital", *states):
                cantor = (layer + index) * (layer + index + 1) // 2 + index
                nodes[name] = {
                    "layer": str(layer),
                    "feature": cantor if paired else layer * 100_000 + index,
                    "ctx_idx": layer - 1,
                    "clerp": name.split()[0],
                }
                links += [(f"E{layer - 1}", name, 1), (name, "L", 1)]
        tokens = ["capital", f" {states[0]}", " is"]
        metadata = {"slug": states[0], "scan": "lm", "prompt_tokens": tokens} | metadata
        metadata |= {"schema_version": 1} if paired else {}
        return graph_json(links, nodes, metadata=metadata, qParams=pins or {})

    return build


@pytest.fixture(scope="session")
def other_names():
    """``other_names(receiver, giver)``: the heads sample with these in place of Mary and John.

    With ``swapped``, the two also trade places in the prompt's first clause.
    """

    def build(receiver, giver, swapped=False):
        names = {"Mary": receiver, "John": giver}
        text = re.sub("Mary|John", lambda name: names[name[0]], HEADS_SAMPLE.read_text("utf-8"))
        document = json.loads(text)
        tokens = document["metadata"]["prompt_tokens"]
        if swapped:
            tokens[2], tokens[4] = tokens[4], tokens[2]
        return document

    return build
