"""Laplacian spectra of graphs on the answer's tokens, which several families share."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from spectral_trust.metrics.formulas import Array

if TYPE_CHECKING:
    from torch import Tensor


def answer_graph(within: "Tensor") -> "Tensor":
    """Attention among the answer, ``(..., R, R)``, as a graph of at least two nodes.

    An answer of one token gains an unconnected node, so that its metrics exist and are 0.
    """
    from torch.nn.functional import pad

    return within if within.shape[-1] > 1 else pad(within, (0, 1, 0, 1))


def eigenvalues_of(graphs: Sequence["Tensor"]) -> list[Array]:
    """The normalised Laplacian's spectrum of each graph, ``(..., n, n) -> (..., n)``."""
    from spectral_trust.metrics.heads import graph_spectra

    return [values.numpy(force=True) for values in graph_spectra(graphs)]
