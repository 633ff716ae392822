"""A target's score, read from the model's final state."""

import torch
from torch import Tensor

from graph_skel.models.transformer import Run, Transformer
from graph_skel.target import Target


class Readout:
    """The rows of the unembedding that a `Target` weighs against each other."""

    def __init__(self, transformer: Transformer, target: Target) -> None:
        def rows(tokens: tuple[int, ...]) -> Tensor:
            ids = torch.tensor(tokens, device=transformer.device)
            return transformer.unembedding.rows(ids).weight

        self._transformer = transformer
        self._for = rows(target.tokens)
        self._against = (
            rows(target.against) if target.against else transformer.mean_unembedding[None]
        )

    @property
    def direction(self) -> Tensor:
        """The score before any soft cap is this times the final state, ``(width,)``."""
        return self._for.mean(0) - self._against.mean(0)

    def __call__(self, run: Run) -> Tensor:
        """The score of each row of a run, ``(batch,)``."""
        state, capped = self._transformer.final_state(run), self._transformer.capped
        return capped(state @ self._for.T).mean(1) - capped(state @ self._against.T).mean(1)
