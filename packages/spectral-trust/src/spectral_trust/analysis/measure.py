"""Layer and per-head metrics of many texts, solved in large batches while the model runs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import torch
from torch import Tensor

from spectral_core import NonFiniteError
from spectral_trust.attention import LayerCapture, SharedPrefixes, capture
from spectral_trust.errors import NonFiniteAttentionError
from spectral_trust.graphs import as_index, layer_graph, rescaled, select_nodes
from spectral_trust.metrics.finite import assert_finite_attention
from spectral_trust.metrics.head_graphs import describe_heads
from spectral_trust.metrics.heads import (
    PerHeadDiagnostics,
    batch_bytes,
    diagnose_heads,
    head_spectra,
)
from spectral_trust.metrics.layers import SpectralDiagnostics, diagnose_layers
from spectral_trust.models import Example, Model, check_length
from spectral_trust.models.anatomy import Anatomy
from spectral_trust.settings import AnalysisSettings

# Called with the share of the work that is done, from 0 at the start to 1.
OnProgress: TypeAlias = Callable[[float], None]

# The edges kept of one text, shared among all its heads so that a report stays under 5 MB.
_EDGES, _MOST_EDGES_PER_HEAD = 120_000, 2_000
# A layer's own graph needs eigenvectors, which makes it about as much work as this many heads.
_HEADS_PER_LAYER_GRAPH = 4


@dataclass(frozen=True)
class Measurement:
    """One text's diagnostics, in order of layer."""

    layers: list[SpectralDiagnostics] = field(default_factory=list)
    heads: list[PerHeadDiagnostics] = field(default_factory=list)


def measure(
    model: Model,
    examples: Sequence[Example],
    settings: AnalysisSettings,
    on_progress: OnProgress | None = None,
) -> list[Measurement]:
    """Measure the graph on each example's wanted rows, and return a record for each example.

    Memory holds one layer's attention at a time, or as many layers as fill a batch of the solver.
    """
    for example in examples:
        check_length(model, len(example.ids), settings.max_length)
        select_nodes(len(example.rows))
    anatomy, limit = Anatomy.of(model), settings.num_layers_analyze
    wanted = range(limit) if limit and limit < len(anatomy.blocks) else None
    blocks = wanted or range(len(anatomy.blocks))
    depth = sum(anatomy.attention(layer) is not None for layer in blocks) or len(blocks)
    progress = _Progress(depth * _work(examples), on_progress)
    graph = settings.graph
    plain_mean = (graph.head_aggregation, graph.symmetrization) == ("uniform", "symmetric")
    hidden, mean_heads = settings.per_layer, plain_mean and not settings.per_head
    results: dict[int, Measurement] = {}
    shared = SharedPrefixes(model, examples)
    for positions in shared.batches(settings.batch_size):
        batch = [examples[position] for position in positions]
        pending = _PendingGraphs(batch, settings, depth, progress)
        try:
            capture(
                model,
                batch,
                pending.add,
                hidden=hidden,
                mean_heads=mean_heads,
                layers=wanted,
                prefixes=shared,
            )
            pending.solve()
        except (NonFiniteError, _EnergyOverflowError) as error:
            _locate_overflow(model, batch)
            raise NonFiniteAttentionError("the residual stream's energy overflows") from error
        results.update(zip(positions, pending.results, strict=True))
    return [results[position] for position in range(len(examples))]


class _EnergyOverflowError(Exception):
    pass


def _work(examples: Sequence[Example]) -> int:
    """What one layer of the examples costs: an eigensolver's time grows with the cube."""
    return sum(len(example.rows) ** 3 for example in examples)


class _Progress:
    """Adds up the work that is done, and reports its share."""

    def __init__(self, total: int, on_progress: OnProgress | None) -> None:
        self.total, self.on_progress = max(total, 1), on_progress
        self.done = 0
        self.report()

    def report(self, under_way: float = 0) -> None:
        if self.on_progress is not None:
            self.on_progress(min((self.done + under_way) / self.total, 1))


class _PendingGraphs:
    """Reduces each layer of a batch to graphs as it arrives, and solves those that gather."""

    def __init__(
        self, batch: list[Example], settings: AnalysisSettings, depth: int, progress: _Progress
    ) -> None:
        self.batch, self.settings, self.depth, self.progress = batch, settings, depth, progress
        self.results = [Measurement() for _ in batch]
        self._clear()

    def _clear(self) -> None:
        self.numbers: list[int] = []
        # Each of these holds one tensor for every waiting layer and example, layer by layer.
        self.heads: list[Tensor] = []
        self.graphs: list[Tensor] = []
        self.signals: list[Tensor] = []
        self.size = 0

    def add(self, captured: LayerCapture) -> None:
        rows, graph = captured.rows, self.settings.graph
        if self.numbers and rows.device != (self.heads or self.graphs)[0].device:
            self.solve()
        self.numbers.append(captured.layer)
        for position, example in enumerate(self.batch):
            count = len(example.rows)
            attention = rows[position, :, :count, as_index(example.rows)]
            if self.settings.per_head:  # a copy, where a view would keep the other keys alive
                self._hold(self.heads, rescaled(attention, graph).contiguous())
            if captured.hidden is not None:
                self._hold(self.graphs, layer_graph(attention, graph).contiguous())
                self._hold(self.signals, captured.hidden[position, :count].to(rows.device))
        if self.size >= batch_bytes(rows):
            self.solve()

    def _hold(self, waiting: list[Tensor], tensor: Tensor) -> None:
        waiting.append(tensor)
        self.size += tensor.nbytes

    def solve(self) -> None:
        if not self.numbers:
            return
        work = len(self.numbers) * _work(self.batch)
        if self.heads:
            self._solve_heads(work)
        if self.graphs:
            self._solve_layers()
        self.progress.done += work
        self.progress.report()
        self._clear()

    def _solve_heads(self, work: int) -> None:
        graph, solved = self.settings.graph, 0
        steps = sum(map(len, self.heads)) + _HEADS_PER_LAYER_GRAPH * len(self.graphs)

        def count(heads: int) -> None:
            nonlocal solved
            solved += heads
            self.progress.report(work * solved / steps)

        spectra = head_spectra(self.heads, graph, count)
        for position, result in enumerate(self.results):
            own = slice(position, None, len(self.batch))
            layers = diagnose_heads(self.numbers, spectra[own])
            if self.settings.head_graphs:
                for layer, heads, values in zip(layers, self.heads[own], spectra[own], strict=True):
                    edges = min(_EDGES // (self.depth * len(heads)), _MOST_EDGES_PER_HEAD)
                    layer.graphs = describe_heads(heads, values, graph, edges)
            result.heads.extend(layers)

    def _solve_layers(self) -> None:
        step = len(self.batch)
        graphs = [torch.stack(self.graphs[position::step]) for position in range(step)]
        signals = [torch.stack(self.signals[position::step]) for position in range(step)]
        nodes = [example.rows for example in self.batch]
        solved = diagnose_layers(self.numbers, graphs, signals, nodes, self.settings)
        for result, layers in zip(self.results, solved, strict=True):
            if not all(layer.energy < torch.inf for layer in layers):
                raise _EnergyOverflowError
            result.layers.extend(layers)


def _locate_overflow(model: Model, batch: list[Example]) -> None:
    """Run again, checking as it goes, to name the first layer and head that is not finite."""
    precision = str(model.dtype).removeprefix("torch.")

    def check(captured: LayerCapture) -> None:
        layer = captured.layer
        assert_finite_attention([captured.rows], model.name_or_path, precision, layers=[layer])
        if captured.hidden is not None and not captured.hidden.isfinite().all():
            overflowed.append(layer)

    overflowed: list[int] = []
    capture(model, batch, check, hidden=True)
    if overflowed:
        raise NonFiniteAttentionError(
            f"the output of layer {overflowed[0]} is NaN or infinite ({precision}); "
            "load the model as float32 or bfloat16"
        )
