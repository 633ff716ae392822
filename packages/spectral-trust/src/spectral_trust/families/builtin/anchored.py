"""The anchored graph: the answer's tokens, and two nodes that stand for the prompt."""

from collections.abc import Sequence

from spectral_trust.families.family import Family
from spectral_trust.families.reading import Reading, eigenvalues_of
from spectral_trust.metrics.definitions import PER_HEAD_METRIC_NAMES
from spectral_trust.metrics.formulas import Array, head_values


def anchored(readings: Sequence[Reading]) -> list[Array]:
    """The five per-head metrics of each exchange's anchored graph, ``(L, H, 5)``.

    Its two extra nodes are the first token and the rest of the prompt.
    """
    from torch.nn.functional import pad

    graphs = []
    for reading in readings:
        graph = pad(reading.within, (2, 0, 2, 0))
        graph[..., 2:, 0] = reading.first
        graph[..., 2:, 1] = (reading.prompt - reading.first).clamp(min=0)
        graphs.append(graph)
    return [head_values(values) for values in eigenvalues_of(graphs)]


FAMILY = Family("anchored", anchored, PER_HEAD_METRIC_NAMES, title="Anchored graph", batched=True)
