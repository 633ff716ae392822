"""What a trace explains."""

from dataclasses import dataclass

from graph_skel.errors import OptionError


@dataclass(frozen=True)
class Target:
    """A direction in the next token's logits, which becomes a logit node of the graph.

    Its *score* is the mean logit of ``tokens`` less the mean logit of ``against``. With nothing
    against it, the mean logit of the whole vocabulary is taken off, which the softmax ignores.
    """

    label: str
    tokens: tuple[int, ...]
    """Token ids."""
    against: tuple[int, ...] = ()
    weight: float = 1.0
    """How much it counts beside other targets of the same trace."""

    def __post_init__(self) -> None:
        if not self.tokens or not self.weight > 0:
            raise OptionError(f'the target "{self.label}" needs a token and a positive weight')
        if set(self.tokens) & set(self.against):
            raise OptionError(f'the target "{self.label}" has a token on both sides')
