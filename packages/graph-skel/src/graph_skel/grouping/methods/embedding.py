"""Mapper: cover the scores with intervals, and cluster a lens within each.

After Rosen, Hajij and Wang, "Homology-Preserving Multi-Scale Graph Skeletonization Using Mapper
on Graphs" (2023).
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, Protocol, TypeVar

import numpy as np

from graph_skel.columns import Floats, Indices
from graph_skel.errors import OptionError
from graph_skel.graph import AttributionGraph
from graph_skel.grouping.method import Group, groups_from_clusters
from graph_skel.similarity.embeddings import DEFAULT_EMBEDDING_MODEL, embed_labels

Key = TypeVar("Key")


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


def cluster_1d_dict(values: Mapping[Key, float], threshold: float = 0.3) -> list[list[Key]]:
    """Complete-link clusters of numbers, in ascending order: none spans more than ``threshold``.

    Takes a number under each key, and returns the keys of each cluster.

    >>> cluster_1d_dict({"a": 0.0, "b": 1.0, "c": 0.2, "d": 0.45})
    [['a', 'c'], ['d'], ['b']]
    """
    from scipy.cluster.hierarchy import fcluster, linkage

    keys = sorted(values, key=values.__getitem__)
    if len(keys) < 2:
        return [keys] if keys else []
    tree = linkage([[values[key]] for key in keys], method="complete")
    clusters: dict[int, list[Key]] = {}
    for key, cluster in zip(keys, fcluster(tree, threshold, criterion="distance"), strict=True):
        clusters.setdefault(cluster, []).append(key)
    return list(clusters.values())


@dataclass(frozen=True)
class MapperGrouping:
    """Groups features that have like scores and like values under ``lens``.

    Embeddings, logits and the features that the lens cannot place stand alone.
    """

    lens: Lens = field(default_factory=SupernodeLens)
    n_intervals: int = 5
    """Equal intervals over the features' scores."""
    overlap: float = 0.001
    """How far an interval reaches into the next, as a share of its length."""
    threshold: float = 0.3
    """The widest range of lens values within a group."""

    def __post_init__(self) -> None:
        if self.n_intervals < 1:
            raise OptionError(f"n_intervals is {self.n_intervals}; expected 1 or more")
        if not 0 <= self.overlap < 1:
            raise OptionError(f"overlap is {self.overlap}; expected at least 0 and less than 1")
        if not self.threshold >= 0:
            raise OptionError(f"threshold is {self.threshold}; expected 0 or more")

    def __call__(self, graph: AttributionGraph, nodes: Indices, scores: Floats, /) -> list[Group]:
        if not graph.is_feature[nodes].any():
            return groups_from_clusters(nodes, [])
        values = self.lens(graph, nodes)
        is_feature = graph.is_feature[nodes]
        features, values = nodes[is_feature], values[is_feature]
        intervals = self._first_interval(scores[features])
        clusters = []
        for interval in np.unique(intervals):
            inside = (intervals == interval) & ~np.isnan(values)
            placed = dict(zip(features[inside], values[inside], strict=True))
            clusters += cluster_1d_dict(placed, self.threshold)
        return groups_from_clusters(nodes, clusters)

    def _first_interval(self, scores: Floats) -> Indices:
        """Groups are disjoint, so a score in two intervals counts in the lower one."""
        length = np.ptp(scores) / self.n_intervals
        upper_ends = scores.min() + length * (np.arange(1, self.n_intervals) + self.overlap)
        return np.searchsorted(upper_ends, scores)


def build(
    *,
    lens: Literal["label", "fiedler"] = "label",
    embedding_model: str = SupernodeLens.model_name,
    n_intervals: int = MapperGrouping.n_intervals,
    overlap: float = MapperGrouping.overlap,
    threshold: float = MapperGrouping.threshold,
) -> MapperGrouping:
    """``--grouping embedding``."""
    chosen = SupernodeLens(embedding_model) if lens == "label" else FiedlerLens()
    return MapperGrouping(chosen, n_intervals, overlap, threshold)
