"""What would mislead the reader of one particular analysis or comparison, in sentences."""

from collections.abc import Iterator, Mapping

from spectral_trust.analysis.comparing import Comparison
from spectral_trust.analysis.results import Analysis
from spectral_trust.metrics.definitions import FIRST_TOKEN_SHARE

_LENGTH = (
    "Length alone moves the metrics: as a text grows, fiedler_value tends to fall, and "
    "eig_spectral_entropy and energy to rise. So part of each difference is length."
)


def caveats(shown: Analysis | Comparison) -> list[str]:
    """A sentence or two for each thing that applies: length, depth, and the first token."""
    if isinstance(shown, Comparison):
        return [*_of_comparison(shown), *_first_token(shown.sides)]
    sizes = [len(each.nodes) for each in (shown, *shown.runs)]
    lengths = f"The graphs have from {min(sizes)} to {max(sizes)} tokens. {_LENGTH}"
    unequal = len(shown.runs) > 1 and min(sizes) < max(sizes)
    return [*[lengths] * unequal, *_first_token({"": shown})]


def _of_comparison(comparison: Comparison) -> Iterator[str]:
    a, b = comparison.a, comparison.b
    if len(a.nodes) != len(b.nodes):
        yield f"A's graph has {len(a.nodes)} tokens and B's has {len(b.nodes)}. {_LENGTH}"
    # Local models all have one name. With the same tokens and ablations, they must be two.
    two_models = a.model != b.model or (a.tokens, a.ablated_heads) == (b.tokens, b.ablated_heads)
    if comparison.by_depth:
        yield (
            f"A has {a.model_layers} layers and B has {b.model_layers}, so layers are paired by "
            "relative depth, from 0 for the first to 1 for the last."
        )
    elif comparison.same_heads and two_models:
        yield "The heads of two models correspond only if one model was tuned from the other."


def _first_token(sides: Mapping[str, Analysis]) -> Iterator[str]:
    places = []
    for letter, side in sides.items():
        shares = side.values.get(FIRST_TOKEN_SHARE.name)
        if shares is not None and shares.max() > 0.5:
            count = f"{(shares > 0.5).sum()} of {len(shares)} layers" + f" of {letter}" * bool(
                letter
            )
            places.append(f"{count} (up to {shares.max():.1%})")
    if places:
        yield (
            "The first token holds most of the hidden states' squared size in "
            f"{' and '.join(places)}, so the hybrid metrics mostly describe that token. "
            "A token_span that starts at 1 leaves it out."
        )
