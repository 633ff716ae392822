"""The feature families by name. Reading features or a detector needs this, and no torch."""

from dataclasses import dataclass
from typing import Literal

# A stored family keeps its definition for good: a changed formula takes a new name.
Kind = Literal["attention", "hybrid", "baseline"]


@dataclass(frozen=True)
class Family:
    """``kind`` says what a family reads; one that is ``per_head`` is laid out (layer, head, k)."""

    name: str
    title: str
    kind: Kind
    published: bool
    per_head: bool


FAMILIES = {
    family.name: family
    for family in (
        Family("relevance", "Relevance", "attention", False, True),
        Family("copying", "Copying", "attention", False, True),
        Family("anchored", "Anchored graph", "attention", False, True),
        Family("spectral", "Spectral, per head", "attention", True, True),
        Family("head_averaged", "Spectral, heads averaged", "attention", True, False),
        Family("lap_eigvals", "LapEigvals", "attention", True, True),
        Family("sink", "Sink scores", "attention", True, True),
        Family("lookback", "Lookback", "attention", True, True),
        Family("attention_score", "Attention score", "attention", True, True),
        Family("topological", "Topological (TOHA)", "attention", True, True),
        Family("hybrid_spectral", "Hybrid spectral", "hybrid", True, False),
        Family("hidden_probe", "Hidden-state probe", "baseline", False, False),
        Family("log_probability", "Log-probability", "baseline", False, False),
        Family("length", "Length", "baseline", False, False),
    )
}
