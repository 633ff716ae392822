"""From attention to a Laplacian."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from spectral_core import laplacian
from spectral_trust.graphs import (
    induced,
    merged_heads,
    rescaled,
    select_nodes,
    symmetric,
    without_loops,
)
from spectral_trust.precision import widened
from spectral_trust.published.config import GSPConfig


@dataclass
class GraphConstructor:
    """The steps from attention to a Laplacian, under the graph settings of ``config``.

    >>> GraphConstructor(GSPConfig(normalization="none")).construct_laplacian(torch.ones(2, 2))
    tensor([[[ 1., -1.],
             [-1.,  1.]]])
    """

    config: GSPConfig = field(default_factory=GSPConfig)

    def symmetrize_attention(self, attention: Tensor) -> Tensor:
        """Each head's undirected weights (A + A^T) / 2, ``(..., T, T) -> (..., T, T)``."""
        return symmetric(rescaled(widened(attention), self.config.graph_settings()))

    def aggregate_heads(self, attention: Tensor, attn_mask: Tensor | None = None) -> Tensor:
        """The mean of a layer's heads, ``(batch, heads, T, T) -> (batch, T, T)``.

        A token at which ``attn_mask``, ``(batch, T)``, is 0 loses its edges.
        """
        if attn_mask is not None:
            real = attn_mask.to(attention.device, torch.bool)
            attention = attention.where(real[..., None, :, None] & real[..., None, None, :], 0)
        return merged_heads(attention, self.config.graph_settings())

    def construct_laplacian(self, adjacency: Tensor) -> Tensor:
        """Each graph's Laplacian, ``(batch, T, T)``, from weights of that shape or ``(T, T)``."""
        batch = adjacency[None] if adjacency.ndim == 2 else adjacency
        settings = self.config.graph_settings()
        return laplacian(without_loops(batch, settings), settings.normalization)

    def subgraph_laplacian(self, full_adjacency: Tensor, target_indices: Sequence[int]) -> Tensor:
        """The Laplacian among the n ``target_indices``, ``(batch, T, T) -> (batch, n, n)``."""
        nodes = select_nodes(full_adjacency.shape[-1], indices=target_indices)
        return self.construct_laplacian(induced(full_adjacency, nodes))
