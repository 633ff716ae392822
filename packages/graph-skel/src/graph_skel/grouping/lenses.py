"""Lenses for Mapper: one number for each node, close for nodes that belong together."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from graph_skel.graph import AttributionGraph, Floats, Indices
from graph_skel.similarity.embeddings import DEFAULT_EMBEDDING_MODEL, embed_labels


class Lens(Protocol):
    """Places nodes on a line."""

    def __call__(self, graph: AttributionGraph, nodes: Indices, /) -> Floats:
        """A value for each of ``nodes``, or NaN for one that the lens cannot place."""


@dataclass(frozen=True)
class SupernodeLens:
    """The first principal component of the labels' sentence embeddings.

    An unlabelled node has no value: having no label is not a meaning that two nodes share.
    """

    model_name: str = DEFAULT_EMBEDDING_MODEL

    def __call__(self, graph: AttributionGraph, nodes: Indices, /) -> Floats:
        values = np.full(len(nodes), np.nan)
        labels = [graph.labels[node] for node in nodes]
        labelled = np.array([bool(label) for label in labels], dtype=bool)
        if (labelled & graph.is_feature[nodes]).any():
            vectors = embed_labels([label for label in labels if label], self.model_name)
            left, spread, _ = np.linalg.svd(vectors - vectors.mean(axis=0), full_matrices=False)
            values[labelled] = _oriented(left[:, 0] * spread[0])
        return values


@dataclass(frozen=True)
class FiedlerLens:
    """The Fiedler vector of the links among the nodes, scaled to span 1. It reads no labels.

    Each connected piece gets its own vector, at least 1 away from the other pieces.
    """

    def __call__(self, graph: AttributionGraph, nodes: Indices, /) -> Floats:
        import torch
        from scipy.sparse.csgraph import connected_components

        from spectral_core import fiedler_vector

        shares = graph.shares[nodes][:, nodes].toarray()
        weights = shares + shares.T
        count, piece_of = connected_components(weights > 0, directed=False)
        values: Floats = 2.0 * piece_of
        for piece in range(count):
            if len(members := np.flatnonzero(piece_of == piece)) > 1:
                inner = weights[np.ix_(members, members)]
                # D^-1/2 gives the normalised cut's relaxation, which does not grow with degree.
                vector = fiedler_vector(torch.from_numpy(inner)).numpy() / np.sqrt(inner.sum(1))
                vector = _oriented(vector)
                values[members] += (vector - vector.min()) / np.ptp(vector)
        return values


def _oriented(vector: Floats) -> Floats:
    """The sign of an eigenvector is arbitrary: make its largest entry positive."""
    return -vector if vector[np.argmax(abs(vector))] < 0 else vector
