"""Per-head metrics of attention that you already have, and feature vectors made of them."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from spectral_core import NonFiniteError
from spectral_trust.errors import InputError
from spectral_trust.graphs import induced, rescaled, select_nodes
from spectral_trust.metrics.finite import assert_finite_attention
from spectral_trust.metrics.formulas import Array
from spectral_trust.metrics.heads import PerHeadDiagnostics, diagnose_heads, head_spectra
from spectral_trust.published.config import GSPConfig

_DEFAULTS = GSPConfig()


def per_head_metrics_all_layers(
    attentions: Sequence[Tensor | None] | Tensor | None,
    config: GSPConfig | None = None,
    token_span: Sequence[int] | None = None,
) -> list[PerHeadDiagnostics]:
    """Per-head metrics of one text, from a model's ``output_attentions``.

    Each layer is ``(heads, T, T)`` or ``(1, heads, T, T)``. A layer that is ``None`` is left out,
    and the others keep their numbers. ``config`` gives the graph settings, and ``token_span``,
    ``(start, end)``, the tokens that are nodes. The result has a record for each layer.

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
    """Per-head metrics of one layer's attention, ``(heads, T, T)`` or ``(1, heads, T, T)``.

    ``config`` and ``token_span`` are as in ``per_head_metrics_all_layers``, and ``layer`` is the
    number that the result carries. Its ``values`` are ``(heads, 5)``.

    >>> per_head_metrics(torch.eye(3)[None]).metric("fiedler_value")  # no token sees another
    array([0.], dtype=float32)
    """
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
    settings, whole = config.graph_settings(), nodes == range(length)
    # A generator, so that the copies of a long text's layers do not all exist at once.
    graphs = (rescaled(a if whole else induced(a, nodes), settings) for a in attentions)
    try:
        spectra = head_spectra(graphs, settings)
    except NonFiniteError:
        assert_finite_attention((induced(a, nodes) for a in attentions), layers=layers)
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
    """One text's per-head ``diagnostics`` as a vector ``(layers * heads * metrics,)``.

    It is ordered by layer, then head, then metric. ``metrics`` names those to keep; by default all.
    """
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
    """Each head's ``metric`` minus that of the same head number in the layer before.

    ``diagnostics`` are one text's. The result is flat, ``((layers - 1) * heads,)``.
    """
    return np.diff([layer.metric(metric) for layer in diagnostics], axis=0).ravel()
