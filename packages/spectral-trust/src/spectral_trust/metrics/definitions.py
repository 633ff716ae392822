"""Every metric's name, family and title: tables, plots and features all start from here."""

from dataclasses import dataclass
from typing import Literal

from spectral_trust.errors import InputError

# "attention" depends on attention weights alone; "hybrid" also reads the residual stream.
Family = Literal["attention", "hybrid"]


@dataclass(frozen=True)
class Metric:
    """A metric as users see it; ``scalar`` ones are one real number for a layer or head."""

    name: str
    family: Family
    title: str
    scalar: bool = True


LAYER_METRICS = (
    Metric("eigenvalues", "attention", "Spectrum", scalar=False),
    Metric("connectivity", "attention", "Connected", scalar=False),
    Metric("fiedler_value", "attention", "Fiedler value"),
    Metric("eig_energy", "attention", "Mean eigenvalue"),
    Metric("eig_spectral_entropy", "attention", "Eigenvalue entropy"),
    Metric("eig_hfer", "attention", "Upper-half share"),
    Metric("spectral_radius", "attention", "Spectral radius"),
    Metric("max_imaginary", "attention", "Largest imaginary part"),
    Metric("energy", "hybrid", "Dirichlet energy"),
    Metric("smoothness_index", "hybrid", "Smoothness index"),
    Metric("spectral_masses", "hybrid", "Spectral masses", scalar=False),
    Metric("spectral_entropy", "hybrid", "Spectral entropy (nats)"),
    Metric("hfer", "hybrid", "High-frequency ratio"),
)
HEAD_METRICS = (
    Metric("fiedler_value", "attention", "Fiedler value"),
    Metric("connectivity_ratio", "attention", "Connectivity ratio"),
    Metric("spectral_entropy_norm", "attention", "Eigenvalue entropy"),
    Metric("hfer", "attention", "Upper-half share"),
    Metric("spectral_radius", "attention", "Largest eigenvalue"),
)

METRIC_FAMILIES: dict[str, str] = {metric.name: metric.family for metric in LAYER_METRICS}
SCALAR_LAYER_METRICS = tuple(metric for metric in LAYER_METRICS if metric.scalar)
PER_HEAD_METRIC_NAMES = [metric.name for metric in HEAD_METRICS]
PER_HEAD_METRIC_FAMILY = "attention"

_SHORT_NAMES = {
    "fiedler": "fiedler_value",
    "entropy": "spectral_entropy",
    "smoothness": "smoothness_index",
}


def choose_layer_metrics(names: list[str] | None) -> tuple[Metric, ...]:
    """The scalar layer metrics of the given full or short names; all for ``None`` or ``all``.

    >>> [metric.name for metric in choose_layer_metrics(["hfer", "fiedler"])]
    ['fiedler_value', 'hfer']
    """
    wanted = {_SHORT_NAMES.get(name, name) for name in names or ["all"]}
    known = ["all", *(metric.name for metric in SCALAR_LAYER_METRICS)]
    if unknown := wanted.difference(known):
        raise InputError(f"{min(unknown)!r} is not a layer metric; expected {', '.join(known)}")
    return tuple(metric for metric in SCALAR_LAYER_METRICS if wanted & {"all", metric.name})
