"""Layer metrics as a table that PGFPlots reads with ``\\addplot table``."""

from collections.abc import Mapping

from spectral_trust.report.trajectories import Series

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
}


def latex_table(series: Mapping[str, Series]) -> str:
    """A column for each metric and series, named with the series' key as a suffix.

    >>> print(latex_table({"1": Series("", [0, 2], {"fiedler_value": [0.5, 1e-9]})}), end="")
    Layer Fiedler1
    0 0.5
    2 1e-09
    """
    columns = {}
    for name, title in _COLUMNS.items():
        for suffix, line in series.items():
            for part, values in (("", line.values), ("Std", line.spread or {})):
                if name in values:
                    by_layer = zip(line.layers, values[name], strict=True)
                    columns[title + suffix + part] = dict(by_layer)
    rows = [" ".join(["Layer", *columns])]
    for layer in sorted({layer for line in series.values() for layer in line.layers}):
        cells = (f"{column.get(layer, float('nan')):.8g}" for column in columns.values())
        rows.append(" ".join([str(layer), *cells]))
    return "\n".join(rows) + "\n"
