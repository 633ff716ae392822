"""Every metric's name, family and meaning. Pages, figures, tables and JSON all use this name."""

from dataclasses import dataclass, replace
from typing import Literal

from spectral_trust.errors import InputError

# "attention" depends on attention weights alone; "hybrid" also reads the residual stream.
MetricFamily = Literal["attention", "hybrid"]


@dataclass(frozen=True)
class Metric:
    """One number for a layer or head: what it is, and what a high or a low value says."""

    name: str
    family: MetricFamily
    meaning: str
    high: str
    low: str
    variant: str = ""  # set where a setting changes what the name means

    @property
    def title(self) -> str:
        """The name as it is shown."""
        return f"{self.name} ({self.variant})" if self.variant else self.name


_FIEDLER = Metric(
    "fiedler_value",
    "attention",
    "The second-smallest eigenvalue: how hard the tokens are to cut in two.",
    high="all tokens are tied together, as when they attend to one token",
    low="some tokens are nearly cut off from the rest",
)
_ENTROPY = Metric(
    "eig_spectral_entropy",
    "attention",
    "How equal the eigenvalues are, from 0 to 1.",
    high="all tokens are tied in alike",
    low="some tokens are tied in much more strongly than others",
)
_UPPER_HALF = Metric(
    "eig_hfer",
    "attention",
    "The share of the eigenvalues' sum in their upper half.",
    high="the graph has many weak cuts, as when attention stays local",
    low="attention is spread widely or goes to one token",
)
_RADIUS = Metric(
    "spectral_radius",
    "attention",
    "The largest eigenvalue.",
    high="links run between two sets of tokens, such as the first and the rest",
    low="tokens attend to themselves, or evenly",
)
_DIRECTED_RADIUS = replace(
    _RADIUS,
    variant="directed",
    meaning="The largest eigenvalue of the directed graph, not the undirected one: "
    "1 minus the least share of its attention that a token pays to itself.",
    high="some token hardly attends to itself",
    low="every token attends to itself",
)
LAYER_METRICS = (
    _FIEDLER,
    Metric(
        "eig_energy",
        "attention",
        "The mean eigenvalue.",
        high="tokens attend to other tokens",
        low="tokens attend to themselves",
    ),
    _ENTROPY,
    _UPPER_HALF,
    _RADIUS,
    Metric(
        "max_imaginary",
        "attention",
        "The largest imaginary part of the directed graph's eigenvalues.",
        high="attention runs in cycles",
        low="it does not, and causal attention always gives 0",
    ),
    Metric(
        "energy",
        "hybrid",
        "The squared differences between linked tokens' hidden states, summed.",
        high="linked tokens differ, or their states are large",
        low="linked tokens have like states, or small ones",
    ),
    Metric(
        "smoothness_index",
        "hybrid",
        "The energy, divided by the squared size of the hidden states.",
        high="linked tokens have unlike states",
        low="linked tokens have like states",
    ),
    Metric(
        "spectral_entropy",
        "hybrid",
        "How widely the hidden states spread over the graph's eigenvectors, in nats.",
        high="they follow many patterns across the tokens",
        low="a few patterns hold nearly all of them",
    ),
    Metric(
        "hfer",
        "hybrid",
        "The share of the hidden states at the graph's highest frequencies.",
        high="states change sharply along links",
        low="states change slowly along links",
    ),
)
# No metric of the graph: it says how far the hybrid metrics describe a single token.
FIRST_TOKEN_SHARE = Metric(
    "first_token_share",
    "hybrid",
    "The first token's share of the squared size of the hidden states.",
    high="the hybrid metrics mostly describe that one token",
    low="they describe the other tokens",
)
HEAD_METRICS = (
    _FIEDLER,
    Metric(
        "connectivity_ratio",
        "attention",
        "The second-smallest eigenvalue over the largest.",
        high="all cuts are about equally hard",
        low="one cut is much easier than the hardest",
    ),
    replace(_ENTROPY, name="spectral_entropy_norm"),
    replace(
        _UPPER_HALF,
        name="hfer",
        meaning=f"{_UPPER_HALF.meaning} Unlike a layer's hfer, it reads no hidden state.",
    ),
    _RADIUS,
)

METRIC_FAMILIES: dict[str, str] = {
    "eigenvalues": "attention",
    "connectivity": "attention",
    **{metric.name: metric.family for metric in LAYER_METRICS},
    "spectral_masses": "hybrid",
}
PER_HEAD_METRIC_NAMES = [metric.name for metric in HEAD_METRICS]
PER_HEAD_METRIC_FAMILY = "attention"

_SHORT_NAMES = {
    "fiedler": "fiedler_value",
    "entropy": "spectral_entropy",
    "smoothness": "smoothness_index",
}


def choose_layer_metrics(names: list[str] | None, *, directed: bool = False) -> list[Metric]:
    """The layer metrics of the given full or short ``names``; all for ``None`` or ``all``.

    With ``directed``, the spectral radius is described as that of the directed graph.

    >>> [metric.name for metric in choose_layer_metrics(["hfer", "fiedler"])]
    ['fiedler_value', 'hfer']
    """
    known = {metric.name: metric for metric in (*LAYER_METRICS, FIRST_TOKEN_SHARE)}
    if directed:
        known[_RADIUS.name] = _DIRECTED_RADIUS
    wanted = {_SHORT_NAMES.get(name, name) for name in names or ["all"]}
    if unknown := wanted - {"all", *known}:
        expected = ", ".join(known)
        raise InputError(f"{min(unknown)!r} is not a layer metric; expected all, {expected}")
    return [metric for name, metric in known.items() if wanted & {"all", name}]
