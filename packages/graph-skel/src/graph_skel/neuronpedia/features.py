"""Feature dashboards from Neuronpedia."""

from collections.abc import Iterable

import msgspec

from graph_skel.neuronpedia.client import Neuronpedia

# Far below what the route takes, since each feature comes back with whole documents.
BATCH_SIZE = 64


class _Activation(msgspec.Struct):
    tokens: list[str]
    values: list[float]


class _Explanation(msgspec.Struct):
    description: str | None = None


class Dashboard(msgspec.Struct):
    """What Neuronpedia knows of a feature. ``layer`` is ``"<number>-<source set>"``."""

    layer: str
    index: int
    pos_str: list[str] = []
    neg_str: list[str] = []
    activations: list[_Activation] = []
    explanations: list[_Explanation] = []


def fetch_dashboards(
    site: Neuronpedia, model: str, source: str, features: Iterable[tuple[int, int]], examples: int
) -> dict[tuple[int, int], Dashboard]:
    """Dashboards by ``(layer, index)``, without the features that the site does not have."""
    wanted = {(f"{layer}-{source}", index): (layer, index) for layer, index in features}
    body = [
        {"modelId": model, "layer": layer, "index": index, "maxActsToReturn": examples}
        for layer, index in wanted
    ]
    return {
        wanted[found.layer, found.index]: found
        for start in range(0, len(body), BATCH_SIZE)
        for found in site.call("features", body[start : start + BATCH_SIZE], reply=list[Dashboard])
        if (found.layer, found.index) in wanted
    }
