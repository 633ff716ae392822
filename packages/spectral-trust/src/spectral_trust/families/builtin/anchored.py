"""The anchored graph: the answer's tokens, and two nodes that stand for the prompt."""

from spectral_trust.families.family import Family
from spectral_trust.families.reading import Readings, eigenvalues_of
from spectral_trust.metrics.definitions import PER_HEAD_METRIC_NAMES
from spectral_trust.metrics.formulas import Array, head_values


def anchored(readings: Readings) -> list[Array]:
    """The five per-head metrics of each exchange's anchored graph, ``(L, H, 5)``.

    Its two extra nodes are the first token and the rest of the prompt.
    """
    from torch.nn.functional import pad

    graphs = pad(readings.within, (2, 0, 2, 0))
    graphs[..., 2:, 0] = readings.first
    graphs[..., 2:, 1] = (readings.prompt - readings.first).clamp(min=0)
    return [head_values(values) for values in eigenvalues_of(readings.graphs(graphs, added=2))]


FAMILY = Family("anchored", anchored, PER_HEAD_METRIC_NAMES, title="Anchored graph", batched=True)
