"""What the page's script needs to draw a clicked head, packed small."""

import base64
from typing import Any

import numpy as np

from spectral_trust.analysis.results import Analysis
from spectral_trust.metrics.formulas import Array
from spectral_trust.metrics.head_graphs import HeadGraphs
from spectral_trust.report.lettering import whole_pieces

# Eigenvalues drawn: in all, so that a large model's page stays small, and of one head.
_POINTS, _FEWEST_POINTS, _MOST_POINTS = 40_000, 32, 256
# An entry of a Fiedler vector under this share of the largest may have either sign.
_NO_SIDE = 1e-6


def head_data(analysis: Analysis) -> dict[str, Any]:
    """The tokens and each layer's heads as JSON values, with arrays in base64."""
    count = len(analysis.nodes)
    heads = sum(len(layer.values) for layer in analysis.head_diagnostics)
    points = np.clip(_POINTS // max(heads, 1), _FEWEST_POINTS, _MOST_POINTS)
    evenly = np.linspace(0, count - 1, min(count, points)).round().astype(int)
    indices = np.union1d(evenly, range(min(count, 3)))
    return {
        "nodes": analysis.nodes,
        "pieces": [[piece.text, piece.stop] for piece in whole_pieces(analysis.token_texts)],
        "indices": indices.tolist(),
        "layers": [
            {"number": layer.layer, "heads": len(layer.values), "values": _packed(layer.values)}
            | ({} if (x := layer.eigenvalues) is None else {"spectra": _packed(x[:, indices])})
            | ({} if layer.graphs is None else _graphs(layer.graphs))
            for layer in analysis.head_diagnostics
        ],
    }


def _graphs(graphs: HeadGraphs) -> dict[str, str]:
    vectors = graphs.fiedler_vectors / np.abs(graphs.fiedler_vectors).max(1, keepdims=True)
    sizes = np.ceil(127 * (np.abs(vectors) - _NO_SIDE))  # rounded up, so that no sign is lost
    return {
        "vectors": _packed(np.sign(vectors) * sizes, "i1"),
        "edges": _packed(graphs.edges, "<u2"),
        "weights": _packed((255 * graphs.weights.clip(0, 1)).round(), "u1"),
    }


def _packed(values: Array, dtype: str = "<f4") -> str:
    return base64.b64encode(values.astype(dtype).tobytes()).decode()
