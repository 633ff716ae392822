"""The chance that a researcher would put two features in one supernode: a logistic model."""

import functools
import json
from collections.abc import Mapping
from importlib.resources import files

import numpy as np

from graph_skel.graph import AttributionGraph, Floats, Indices
from graph_skel.grouping.pairs import pair_evidence
from graph_skel.scoring.impact import LabelSimilarity
from graph_skel.similarity.lexical import label_similarity


@functools.cache
def fitted_coefficients() -> Mapping[str, float]:
    """The weight of each kind of `pair_evidence`, as ``tools/fit_grouping.py`` wrote it."""
    return dict(json.loads(files(__package__).joinpath("coefficients.json").read_bytes()))


def pair_chances(
    graph: AttributionGraph,
    features: Indices,
    coefficients: Mapping[str, float] | None = None,
    similarity: LabelSimilarity = label_similarity,
) -> Floats:
    """For each pair of ``features``, the chance that they share a supernode.

    Args:
        graph: The whole graph.
        features: Node indices, ``(n,)``.
        coefficients: The weight of each kind of `pair_evidence`. By default the shipped ones.
        similarity: Cosines between labels. Another measure needs coefficients fitted with it.

    Returns:
        A symmetric ``(n, n)`` matrix.
    """
    evidence = pair_evidence(graph, features, similarity)
    weights = coefficients or fitted_coefficients()
    log_odds = np.sum([weight * evidence[name] for name, weight in weights.items()], axis=0)
    chances: Floats = (1 + np.tanh(log_odds / 2)) / 2
    return chances
