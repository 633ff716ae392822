"""Two analyses side by side: which layers correspond, and how far they differ."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from spectral_trust.analysis.results import Analysis, Curve
from spectral_trust.metrics.definitions import Metric

DIFFERENCE = "B \N{MINUS SIGN} A"
# Letters that a label keeps of a beginning that both texts share.
_SHARED_LETTERS = 40


@dataclass(frozen=True)
class Comparison:
    """Analyses A and B, of two texts, two models or two sets of ablated heads."""

    a: Analysis
    b: Analysis

    @property
    def sides(self) -> dict[str, Analysis]:
        """Both analyses, by their letter."""
        return {"A": self.a, "B": self.b}

    @property
    def by_depth(self) -> bool:
        """Whether the models differ in depth, so that layers correspond by relative depth."""
        return self.a.model_layers != self.b.model_layers

    @property
    def same_heads(self) -> bool:
        """Whether both have the same layers and heads, so that head can be set beside head."""
        a, b = ([(x.layer, len(x.values)) for x in s.head_diagnostics] for s in (self.a, self.b))
        return bool(a) and a == b and not self.by_depth

    @property
    def metrics(self) -> list[Metric]:
        """The layer metrics that both have, with one meaning."""
        return [metric for metric in self.a.metrics if metric in self.b.metrics]

    @property
    def labels(self) -> list[str]:
        """A label for A and one for B, which name what differs between them."""
        pairs = list(zip(_traits(self.a), _traits(self.b), strict=True))
        pairs[-1] = _from_first_difference(*pairs[-1])
        differing = [pair for pair in pairs if pair[0] != pair[1]] or pairs[-1:]
        return [
            f"{letter}: {', '.join(pair[side] for pair in differing)}"
            for side, letter in enumerate(self.sides)
        ]

    @cached_property
    def pairs(self) -> list[tuple[int, int]]:
        """Positions in A's and B's layers that are each other's nearest by relative depth."""
        distance = np.abs(self.a.depths[:, None] - self.b.depths)
        nearest_b, nearest_a = distance.argmin(1), distance.argmin(0)
        return [(a, int(b)) for a, b in enumerate(nearest_b) if nearest_a[b] == a]

    @cached_property
    def difference(self) -> Curve:
        """B minus A in each pair of layers, which goes by the number of A's layer."""
        in_a, in_b = np.transpose(self.pairs)
        a, b = self.a.values, self.b.values
        values = {m.name: b[m.name][in_b] - a[m.name][in_a] for m in self.metrics}
        return Curve(DIFFERENCE, [self.a.layers[position] for position in in_a], values)

    @property
    def pair_names(self) -> list[str]:
        """Each pair's layer, or both layers where their numbers differ."""
        numbers = [(self.a.layers[a], self.b.layers[b]) for a, b in self.pairs]
        if all(a == b for a, b in numbers):
            return [str(a) for a, _ in numbers]
        return [f"A {a}, B {b}" for a, b in numbers]


def _from_first_difference(a: str, b: str) -> tuple[str, str]:
    """Two texts without most of their shared beginning, which would fill a label."""
    shared = next((at for at, x in enumerate(a) if b[at : at + 1] != x), len(a))
    start = a.rfind(" ", 0, max(shared - _SHARED_LETTERS, 0))
    return (f"…{a[start:]}", f"…{b[start:]}") if start > 0 and a != b else (a, b)


def _traits(analysis: Analysis) -> list[str]:
    ablated = ", ".join(f"{layer}:{head}" for layer, head in analysis.ablated_heads)
    return [
        analysis.model,
        f"ablated {ablated}" if ablated else "no ablation",
        " ".join((analysis.response or analysis.text).split()),
    ]
