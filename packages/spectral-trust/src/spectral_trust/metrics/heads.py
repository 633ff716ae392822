"""Spectral metrics of every attention head."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from spectral_core import laplacian_eigvalsh
from spectral_trust.errors import InputError
from spectral_trust.metrics.definitions import PER_HEAD_METRIC_FAMILY, PER_HEAD_METRIC_NAMES
from spectral_trust.metrics.formulas import Array, head_values
from spectral_trust.metrics.head_graphs import HeadGraphs
from spectral_trust.settings import DEFAULT_GRAPH, GraphSettings

# One call of the solver takes about this much attention. Larger batches are no faster.
_CPU_BATCH_BYTES = 64 << 20
_GPU_BATCH_BYTES = 512 << 20


@dataclass(slots=True, eq=False)
class PerHeadDiagnostics:
    """One layer's heads: ``values`` is ``(heads, metrics)``, in the order of ``metric_names``.

    ``eigenvalues``, ``(heads, n)``, and ``graphs`` are for the report, and are not saved.
    """

    layer: int
    values: Array
    metric_names: list[str] = field(default_factory=PER_HEAD_METRIC_NAMES.copy)
    family: str = PER_HEAD_METRIC_FAMILY
    eigenvalues: Array | None = field(default=None, repr=False)
    graphs: HeadGraphs | None = field(default=None, repr=False)

    def metric(self, name: str) -> Array:
        """The metric called ``name`` of every head, ``(heads,)``."""
        if name not in self.metric_names:
            expected = ", ".join(self.metric_names)
            raise InputError(f"{name!r} is not a per-head metric; expected {expected}")
        return self.values[:, self.metric_names.index(name)]

    def to_dict(self) -> dict[str, Any]:
        """The metrics as JSON values."""
        return {
            "layer": self.layer,
            "metric_names": list(self.metric_names),
            "family": self.family,
            "values": self.values.tolist(),
        }


def graph_spectra(
    weights: Sequence[Tensor], settings: GraphSettings = DEFAULT_GRAPH
) -> list[Tensor]:
    """Laplacian spectra of directed graphs, each ``(..., n, n) -> (..., n)``, in one call."""
    # Attention from a plain model call tracks gradients, which would choose the slow solver.
    detached = [graph.detach() if graph.requires_grad else graph for graph in weights]
    return laplacian_eigvalsh(
        detached, settings.normalization, self_loops=not settings.remove_self_loops
    )


def batch_bytes(sample: Tensor) -> int:
    """How many bytes of graphs to gather for one call of the solver, on ``sample``'s device."""
    return _CPU_BATCH_BYTES if sample.is_cpu else _GPU_BATCH_BYTES


def head_spectra(
    layers: Iterable[Tensor],
    settings: GraphSettings,
    on_heads: Callable[[int], None] = lambda _: None,
) -> list[Tensor]:
    """As ``graph_spectra``, in batches of bounded size, for layers ``(..., heads, n, n)``.

    A large layer is solved a few heads at a time, and ``on_heads`` is told how many each time.
    """
    spectra: list[Tensor] = []
    waiting: list[Tensor] = []
    size = 0
    for layer in layers:
        if layer.nbytes <= (limit := batch_bytes(layer)):
            waiting.append(layer)
            if (size := size + layer.nbytes) < limit:
                continue
        spectra += graph_spectra(waiting, settings) if waiting else []
        waiting, size = [], 0
        if layer.nbytes > limit:
            threads = torch.get_num_threads()  # each of them needs a matrix to work on
            step = threads * max(1, layer.shape[-3] * limit // layer.nbytes // threads)
            parts = []
            for heads in layer.split(step, -3):
                parts += graph_spectra([heads], settings)
                on_heads(heads.shape[-3])
            spectra.append(torch.cat(parts, -2))
    return spectra + (graph_spectra(waiting, settings) if waiting else [])


def diagnose_heads(layers: Sequence[int], spectra: Sequence[Tensor]) -> list[PerHeadDiagnostics]:
    """Diagnostics of several layers of one text from their spectra, each ``(..., heads, n)``."""
    if len({spectrum.device for spectrum in spectra}) > 1:
        spectra = [spectrum.cpu() for spectrum in spectra]
    eigenvalues = torch.cat(list(spectra), -2).numpy(force=True)
    eigenvalues = eigenvalues.reshape(eigenvalues.shape[-2:])
    values, start, diagnostics = head_values(eigenvalues), 0, []
    for layer, spectrum in zip(layers, spectra, strict=True):
        heads = slice(start, start := start + spectrum.shape[-2])
        diagnostics.append(PerHeadDiagnostics(layer, values[heads], eigenvalues=eigenvalues[heads]))
    return diagnostics
