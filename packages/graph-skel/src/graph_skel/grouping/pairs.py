"""Evidence that two features belong in one supernode, for every pair at once."""

import numpy as np
from scipy.sparse import csr_array

from graph_skel.graph import AttributionGraph, Floats, Indices
from graph_skel.labels.lexical import label_similarity
from graph_skel.labels.roles import trace_wiring


def pair_evidence(graph: AttributionGraph, features: Indices) -> dict[str, Floats]:
    """Symmetric ``(n, n)`` measures by name. None depends on the scale of the weights."""
    wiring = trace_wiring(graph, features)
    positions = graph.positions[features]
    depth = graph.layers[features].clip(min=0) / max(graph.layers.max(), 1)
    labels = [graph.labels[node] for node in features]
    labelled = np.array([bool(label) for label in labels], dtype=float)
    real = np.flatnonzero(~graph.is_error)
    return {
        "intercept": np.ones((len(features), len(features))),
        "distance": np.log1p(abs(positions[:, None] - positions)),
        "depth": (depth[:, None] + depth) / 2,
        "origins": _nearness(_cosines(csr_array(wiring.origins))),
        "inputs": _nearness(_cosines(graph.weights[features][:, real].maximum(0))),
        "outputs": _nearness(_cosines(graph.weights[:, features].T.tocsr())),
        "both_labelled": np.outer(labelled, labelled),
        "labels": label_similarity(labels),
    }


def _cosines(profiles: csr_array) -> Floats:
    rows: Floats = profiles[:, np.unique(profiles.indices)].toarray()
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    rows /= np.where(lengths > 0, lengths, 1)
    return rows @ rows.T


def _nearness(cosines: Floats) -> Floats:
    """Minus the log of each node's rank among the other's neighbours, averaged over the two."""
    count = len(cosines)
    # Rounded, so that equal cosines tie whatever the order of summation.
    distances = (1 - cosines).round(9)
    np.fill_diagonal(distances, np.inf)
    ranks = np.empty((count, count))
    for row, (values, ordered) in enumerate(zip(distances, np.sort(distances), strict=True)):
        ranks[row] = ordered.searchsorted(values, "left") + ordered.searchsorted(values, "right")
    logs = np.log((ranks + 1) / 2)
    return -(logs + logs.T) / 2
