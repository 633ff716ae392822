"""Layer and per-head metrics of many texts, solved in large batches while the model runs."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from spectral_core import NonFiniteError
from spectral_trust.capture import Example, LayerCapture, Model, capture, check_length, plan_batches
from spectral_trust.capture.anatomy import Anatomy
from spectral_trust.config import GSPConfig
from spectral_trust.errors import NonFiniteAttentionError
from spectral_trust.graphs import as_index, layer_graph, rescaled, select_nodes
from spectral_trust.metrics.finite import assert_finite_attention
from spectral_trust.metrics.heads import PerHeadDiagnostics, diagnose_heads, graph_spectra
from spectral_trust.metrics.layers import SpectralDiagnostics, diagnose_layers

# Reduced layers wait until they fill this much, since the solvers work best across a large batch.
_CPU_BUFFER_BYTES = 64 << 20
_GPU_BUFFER_BYTES = 512 << 20


@dataclass(frozen=True)
class Measurement:
    """One text's diagnostics, in order of layer."""

    layers: list[SpectralDiagnostics] = field(default_factory=list)
    heads: list[PerHeadDiagnostics] = field(default_factory=list)


def measure(
    model: Model, examples: Sequence[Example], config: GSPConfig, *, layers: bool, heads: bool
) -> list[Measurement]:
    """Measure the graph on each example's wanted rows: its layer metrics, per-head ones or both."""
    for example in examples:
        check_length(model, len(example.ids), config.max_length)
        select_nodes(len(example.rows))
    depth = config.num_layers_analyze
    wanted = range(depth) if depth and depth < len(Anatomy.of(model).blocks) else None
    plain_mean = (config.head_aggregation, config.symmetrization) == ("uniform", "symmetric")
    results: dict[int, Measurement] = {}
    for positions in plan_batches(model, [len(e.ids) for e in examples], config.batch_size):
        batch = [examples[position] for position in positions]
        buffer = _Buffer(batch, config, heads)
        try:
            mean_heads = plain_mean and not heads
            capture(model, batch, buffer.add, hidden=layers, mean_heads=mean_heads, layers=wanted)
            buffer.solve()
        except (NonFiniteError, _NonFiniteSignal) as error:
            _locate_overflow(model, batch)
            raise NonFiniteAttentionError("the residual stream's energy overflows") from error
        results.update(zip(positions, buffer.results, strict=True))
    return [results[position] for position in range(len(examples))]


class _NonFiniteSignal(Exception):
    pass


class _Buffer:
    """Reduces each layer of a batch as it arrives, and solves those that have gathered."""

    def __init__(self, batch: list[Example], config: GSPConfig, heads: bool) -> None:
        self.batch, self.config = batch, config
        self.wants_heads = heads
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
        rows = captured.rows
        if self.numbers and rows.device != (self.heads or self.graphs)[0].device:
            self.solve()
        self.numbers.append(captured.layer)
        for position, example in enumerate(self.batch):
            count = len(example.rows)
            attention = rows[position, :, :count, as_index(example.rows)]
            if self.wants_heads:  # a copy, where a view would keep the other keys alive
                self._hold(self.heads, rescaled(attention, self.config).contiguous())
            if captured.hidden is not None:
                self._hold(self.graphs, layer_graph(attention, self.config).contiguous())
                self._hold(self.signals, captured.hidden[position, :count].to(rows.device))
        if self.size >= (_CPU_BUFFER_BYTES if rows.is_cpu else _GPU_BUFFER_BYTES):
            self.solve()

    def _hold(self, waiting: list[Tensor], tensor: Tensor) -> None:
        waiting.append(tensor)
        self.size += tensor.nbytes

    def solve(self) -> None:
        step = len(self.batch)
        if self.heads:
            spectra = graph_spectra(self.heads, self.config)
            for position, result in enumerate(self.results):
                result.heads.extend(diagnose_heads(self.numbers, spectra[position::step]))
        if self.graphs:
            graphs = [torch.stack(self.graphs[position::step]) for position in range(step)]
            signals = [torch.stack(self.signals[position::step]) for position in range(step)]
            solved = diagnose_layers(self.numbers, graphs, signals, self.config)
            for result, layers in zip(self.results, solved, strict=True):
                if not all(layer.energy < torch.inf for layer in layers):
                    raise _NonFiniteSignal
                result.layers.extend(layers)
        self._clear()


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
