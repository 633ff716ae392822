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
# Past this many entries in all heads' vectors, each gets 4 bits in place of 8.
_FINE_ENTRIES = 700_000


def head_data(analysis: Analysis) -> dict[str, Any]:
    """The tokens and each layer's heads as JSON values, with arrays in base64."""
    count = len(analysis.nodes)
    heads = sum(len(layer.values) for layer in analysis.head_diagnostics)
    points = np.clip(_POINTS // max(heads, 1), _FEWEST_POINTS, _MOST_POINTS)
    evenly = np.linspace(0, count - 1, min(count, points)).round().astype(int)
    indices = np.union1d(evenly, range(min(count, 3)))
    bits = 8 if heads * count <= _FINE_ENTRIES else 4
    return {
        "bits": bits,
        "nodes": analysis.nodes,
        "pieces": [[piece.text, piece.stop] for piece in whole_pieces(analysis.token_texts)],
        "indices": indices.tolist(),
        "layers": [
            {"number": layer.layer, "heads": len(layer.values), "values": _packed(layer.values)}
            | ({} if (x := layer.eigenvalues) is None else {"spectra": _packed(x[:, indices])})
            | ({} if layer.graphs is None else _graphs(layer.graphs, bits))
            for layer in analysis.head_diagnostics
        ],
    }


def _graphs(graphs: HeadGraphs, bits: int) -> dict[str, str]:
    vectors = graphs.fiedler_vectors / np.abs(graphs.fiedler_vectors).max(1, keepdims=True)
    top = 2 ** (bits - 1) - 1
    # From 0 for -1 to 2 * top for 1. Sizes are rounded up, so that no sign is lost.
    levels = top + np.sign(vectors) * np.ceil(top * (np.abs(vectors) - _NO_SIDE))
    if bits == 4:
        levels = np.pad(levels, ((0, 0), (0, levels.shape[1] % 2)))
        levels = 16 * levels[:, ::2] + levels[:, 1::2]
    return {
        "vectors": _packed(levels, "u1"),
        "edges": _packed(graphs.edges, "<u2"),
        "weights": _packed((255 * graphs.weights.clip(0, 1)).round(), "u1"),
    }


def _packed(values: Array, dtype: str = "<f4") -> str:
    return base64.b64encode(values.astype(dtype).tobytes()).decode()
