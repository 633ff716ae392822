"""Spectral metrics of every attention head."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from spectral_core import NonFiniteError, laplacian_eigvalsh
from spectral_trust.config import GSPConfig
from spectral_trust.errors import InputError
from spectral_trust.graphs import induced, rescaled, select_nodes
from spectral_trust.metrics.definitions import PER_HEAD_METRIC_FAMILY, PER_HEAD_METRIC_NAMES
from spectral_trust.metrics.finite import assert_finite_attention
from spectral_trust.metrics.formulas import Array, head_values

_DEFAULTS = GSPConfig()


@dataclass(slots=True, eq=False)
class PerHeadDiagnostics:
    """One layer's heads: ``values`` is ``(heads, metrics)``, ``eigenvalues`` ``(heads, n)``."""

    layer: int
    values: Array
    metric_names: list[str] = field(default_factory=PER_HEAD_METRIC_NAMES.copy)
    family: str = PER_HEAD_METRIC_FAMILY
    eigenvalues: Array | None = field(default=None, repr=False)

    def metric(self, name: str) -> Array:
        """One metric of every head, ``(heads,)``."""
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


def graph_spectra(weights: Sequence[Tensor], config: GSPConfig = _DEFAULTS) -> list[Tensor]:
    """Laplacian spectra of ready directed graphs, each ``(..., n, n)``, in one solver call."""
    # Attention from a plain model call tracks gradients, which would choose the slow solver.
    detached = [graph.detach() if graph.requires_grad else graph for graph in weights]
    return laplacian_eigvalsh(
        detached, config.normalization, self_loops=not config.remove_self_loops
    )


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


def per_head_metrics_all_layers(
    attentions: Sequence[Tensor | None] | Tensor | None,
    config: GSPConfig | None = None,
    token_span: Sequence[int] | None = None,
) -> list[PerHeadDiagnostics]:
    """Per-head metrics of one text, from a model's ``output_attentions``.

    Each layer is ``(heads, T, T)`` or ``(1, heads, T, T)``. A layer that is ``None`` is left out,
    and the others keep their numbers.

    >>> uniform = torch.full((2, 4, 4), 0.25)
    >>> per_head_metrics_all_layers([uniform])[0].metric("fiedler_value").round(4)
    array([1., 1.], dtype=float32)
    """
    given = () if attentions is None else attentions
    present = {layer: weights for layer, weights in enumerate(given) if weights is not None}
    return _diagnose(list(present), list(present.values()), config or _DEFAULTS, token_span)


def per_head_metrics(
    attention: Tensor,
    config: GSPConfig | None = None,
    token_span: Sequence[int] | None = None,
    layer: int = -1,
) -> PerHeadDiagnostics:
    """Per-head metrics of one layer's attention, ``(heads, T, T)`` or ``(1, heads, T, T)``."""
    return _diagnose([layer], [attention], config or _DEFAULTS, token_span)[0]


def _diagnose(
    layers: list[int], attentions: list[Tensor], config: GSPConfig, span: Sequence[int] | None
) -> list[PerHeadDiagnostics]:
    if not attentions or attentions[0] is None:
        raise InputError(
            "there is no attention to analyse: SDPA and flash attention return none. Load the "
            'model with attn_implementation="eager", or use GSPDiagnosticsFramework.analyze_heads'
        )
    if not isinstance(attentions[0], Tensor):
        attentions = [torch.as_tensor(attention) for attention in attentions]
    length = _token_count(attentions)
    # A span in the call is more specific than the index set of a config that may be shared.
    nodes = select_nodes(length, span, config.subgraph_indices if span is None else None)
    if nodes != range(length):
        attentions = [induced(attention, nodes) for attention in attentions]
    try:
        spectra = graph_spectra([rescaled(weights, config) for weights in attentions], config)
    except NonFiniteError:
        assert_finite_attention(attentions, layers=layers)
        raise
    return diagnose_heads(layers, spectra)


def _token_count(attentions: list[Tensor]) -> int:
    first = attentions[0].shape
    for shape in {attention.shape for attention in attentions}:
        if len(shape) == 4 and shape[0] != 1:
            raise InputError(f"attention holds a batch of {shape[0]}; pass one text at a time")
        if len(shape) not in (3, 4) or len(shape) != len(first) or shape[-2:] != first[-1:] * 2:
            raise InputError(
                f"attention has shape {tuple(shape)}; expected (heads, T, T) in every layer, "
                "from one forward pass without a cache"
            )
    return first[-1]


def stack_feature_vector(
    diagnostics: Sequence[PerHeadDiagnostics], metrics: Sequence[str] | None = None
) -> Array:
    """One flat vector, ordered by layer, then head, then metric."""
    if not diagnostics:
        raise InputError("there are no layers to stack")
    if metrics is None:
        return np.concatenate([layer.values for layer in diagnostics]).ravel()
    names = [metrics] if isinstance(metrics, str) else metrics
    columns = [np.concatenate([layer.metric(name) for layer in diagnostics]) for name in names]
    return np.stack(columns, axis=-1).ravel()


def layer_delta_features(
    diagnostics: Sequence[PerHeadDiagnostics], metric: str = "spectral_radius"
) -> Array:
    """Each head's change in ``metric`` from one layer to the next, flat: (layers - 1) * heads."""
    return np.diff([layer.metric(metric) for layer in diagnostics], axis=0).ravel()
