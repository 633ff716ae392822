"""Layer metrics as a table that PGFPlots reads with ``\\addplot table``."""

from collections.abc import Mapping

from spectral_trust.analysis.results import Curve

# The first five are the columns of spectral-trust 0.3.0, so its LaTeX sources keep working.
_COLUMNS = {
    "energy": "Energy",
    "hfer": "HFER",
    "spectral_entropy": "Entropy",
    "fiedler_value": "Fiedler",
    "smoothness_index": "Smoothness",
    "eig_energy": "EigEnergy",
    "eig_spectral_entropy": "EigEntropy",
    "eig_hfer": "EigHFER",
    "spectral_radius": "SpecRad",
    "max_imaginary": "MaxImag",
    "first_token_share": "FirstTokenShare",
}


def latex_table(curves: Mapping[str, Curve]) -> str:
    """A column for each metric and curve, named with the curve's key as a suffix.

    >>> print(latex_table({"1": Curve("", [0, 2], {"fiedler_value": [0.5, 1e-9]})}), end="")
    Layer Fiedler1
    0 0.5
    2 1e-09
    """
    columns = {}
    for name, title in _COLUMNS.items():
        for suffix, curve in curves.items():
            for part, values in (("", curve.values), ("Std", curve.spread or {})):
                if name in values:
                    by_layer = zip(curve.layers, values[name], strict=True)
                    columns[title + suffix + part] = dict(by_layer)
    rows = [" ".join(["Layer", *columns])]
    for layer in sorted({layer for curve in curves.values() for layer in curve.layers}):
        cells = (f"{column.get(layer, float('nan')):.8g}" for column in columns.values())
        rows.append(" ".join([str(layer), *cells]))
    return "\n".join(rows) + "\n"
