"""From attention to weighted graphs: which tokens are nodes, and what the edges weigh."""

import operator
import reprlib
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from spectral_core import full_matmul
from spectral_trust.errors import InputError
from spectral_trust.precision import widened
from spectral_trust.settings import GraphSettings

_EPSILON = 1e-8
# One exact spectrum of this size takes minutes on a CPU, and its matrix a gigabyte.
MAX_NODES = 16_384


class TooFewTokensError(InputError):
    """A text or span has fewer than the two tokens that a graph needs."""


def select_nodes(
    length: int, token_span: Sequence[int] | None = None, indices: Sequence[int] | None = None
) -> Sequence[int]:
    """The positions, among ``length`` tokens, that become nodes: a span, an index set or all.

    ``token_span`` is ``(start, end)``, without ``end``. A bad choice raises ``InputError``.

    >>> select_nodes(8, token_span=(5, 8)), select_nodes(8, indices=[0, 4, 2])
    (range(5, 8), [0, 4, 2])
    """
    nodes: Sequence[int] = range(length)
    if token_span is not None and indices is not None:
        raise InputError("give either token_span or subgraph_indices, not both")
    if token_span is not None:
        if len(ends := _positions(token_span, "token_span")) != 2:
            raise InputError(f"token_span has {len(ends)} numbers; expected (start, end)")
        start, end = ends
        if not 0 <= start < end <= length:
            raise InputError(
                f"token span ({start}, {end}) does not fit {length} tokens; "
                f"expected 0 <= start < end <= {length}"
            )
        nodes = range(start, end)
    elif indices is not None:
        nodes = _positions(indices, "subgraph_indices")
        for index, count in Counter(nodes).items():
            if not 0 <= index < length:
                raise InputError(f"token index {index} is outside 0 to {length - 1}")
            if count > 1:
                raise InputError(f"token index {index} is given more than once")
    if len(nodes) < 2:
        raise TooFewTokensError(f"a graph needs at least 2 tokens, and this one has {len(nodes)}")
    if len(nodes) > MAX_NODES:
        raise InputError(f"a graph of {len(nodes)} tokens is past {MAX_NODES}; give a token span")
    return nodes


def _positions(given: Any, name: str) -> list[int]:
    with suppress(TypeError):
        values = given.tolist() if hasattr(given, "tolist") else list(given)
        if not any(isinstance(value, bool) for value in values):  # a mask would pass as 0s and 1s
            return list(map(operator.index, values))
    raise InputError(f"{name} is {reprlib.repr(given)}; expected whole numbers that count tokens")


def as_index(nodes: Sequence[int]) -> slice | list[int]:
    """``nodes`` as a tensor index; a range becomes a slice, which copies nothing."""
    return slice(nodes.start, nodes.stop, nodes.step) if isinstance(nodes, range) else list(nodes)


def induced(attention: Tensor, nodes: Sequence[int]) -> Tensor:
    """The attention among ``nodes``, ``(..., T, T) -> (..., n, n)``."""
    index = as_index(nodes)
    if isinstance(index, slice):
        return attention[..., index, index]
    return attention[..., index, :][..., index]


def rescaled(attention: Tensor, settings: GraphSettings) -> Tensor:
    """Attention with rows or columns scaled to sum to 1, if ``symmetrization`` asks for that."""
    if settings.symmetrization == "symmetric":
        return attention
    attention = widened(attention)
    axis = -1 if settings.symmetrization == "row_norm" else -2
    return attention / (attention.sum(axis, keepdim=True) + _EPSILON)


def merged_heads(weights: Tensor, settings: GraphSettings) -> Tensor:
    """One graph for a layer, ``(..., heads, n, n) -> (..., n, n)``."""
    weights = widened(weights)
    if weights.shape[-3] == 1:
        return weights.squeeze(-3)
    if settings.head_aggregation == "uniform":
        return weights.mean(-3)
    mass = weights.sum((-2, -1))
    share = mass / mass.sum(-1, keepdim=True).clamp_min(torch.finfo(mass.dtype).tiny)
    return full_matmul(share[..., None, :], weights.flatten(-2)).reshape_as(weights[..., 0, :, :])


def layer_graph(attention: Tensor, settings: GraphSettings) -> Tensor:
    """A layer's directed graph, from its heads' attention among the nodes."""
    return merged_heads(rescaled(attention, settings), settings)


def without_loops(weights: Tensor, settings: GraphSettings) -> Tensor:
    """``weights`` with a zero diagonal, if ``remove_self_loops`` asks for that."""
    if settings.remove_self_loops:
        weights = weights.clone()
        weights.diagonal(0, -2, -1).zero_()
    return weights


def symmetric(weights: Tensor) -> Tensor:
    """The undirected graph (W + W^T) / 2."""
    return (weights + weights.mT).mul_(0.5)
