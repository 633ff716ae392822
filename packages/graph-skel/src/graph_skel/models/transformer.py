"""Our own forward pass over a model's weights.

It needs no hooks and no particular attention implementation, so the user's model is never
changed. It can also skip a prefix that has been run, and run a few heads and neurons by themselves.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self, TypeAlias, cast

import torch
from torch import Tensor

from graph_skel.errors import GraphSkelError
from graph_skel.models.sublayers import MLP, Affine, Attended, Attention, Fired, Norm
from graph_skel.traces import Target

#: Given a sublayer's number and its units, returns the units that it is to write.
Edit: TypeAlias = Callable[[int, Tensor], Tensor]
#: Sublayers alternate: number ``2 * layer`` is a layer's attention, and the next one its MLP.
FIRST_MLP = 1
MAIN_TOKENS = 1024


class SublayerRun(NamedTuple):
    """One sublayer's part of a forward pass."""

    stream: Tensor  # (batch, positions, width), before the sublayer
    reading: Attended | Fired
    units: Tensor  # after any edit
    projected: Tensor  # the output projection of the units, before any norm on it


@dataclass(frozen=True)
class Run:
    """A forward pass."""

    steps: list[SublayerRun]
    stream: Tensor  # (batch, positions, width), before the final norm

    def attended(self, sublayer: int) -> Attended:
        return cast(Attended, self.steps[sublayer].reading)


@dataclass(frozen=True)
class Transformer:
    """A decoder. Its inputs are token embeddings, ``(batch, positions, width)``."""

    sublayers: list[Attention | MLP]
    final_norm: Norm
    unembedding: Affine
    embed: Callable[[Sequence[int]], Tensor]
    """The embeddings of token ids, ``(positions, width)``."""
    position_embeddings: Tensor | None = None
    soft_cap: float | None = None
    start: int = 0
    """The position of the input's first token."""

    @property
    def device(self) -> torch.device:
        return self.final_norm.gain.device

    @property
    def depth(self) -> int:
        return len(self.sublayers) // 2

    @cached_property
    def mean_unembedding(self) -> Tensor:
        """The direction that gives the mean logit, ``(width,)``."""
        count = len(self.unembedding.weight)
        return self.unembedding.back(torch.full((count,), 1 / count, device=self.device))

    def expected_row(self, probabilities: Tensor) -> Tensor:
        """The unembedding's rows, averaged by the next token's ``probabilities``, ``(width,)``.

        All but the `MAIN_TOKENS` likeliest count as the mean row, which saves reading the matrix.
        """
        main, tokens = probabilities.topk(min(MAIN_TOKENS, len(probabilities)))
        return (
            main @ self.unembedding.rows(tokens).weight + (1 - main.sum()) * self.mean_unembedding
        )

    def run(self, embeddings: Tensor, edit: Edit | None = None, *, keep: bool = True) -> Run:
        """Run all sublayers. Without ``keep``, the result has no steps."""
        stream, steps = embeddings, []
        if self.position_embeddings is not None:
            stream = stream + self.position_embeddings[self.start : self.start + stream.shape[1]]
        for number, sublayer in enumerate(self.sublayers):
            reading = sublayer.read(stream)
            units = reading.units if edit is None else edit(number, reading.units)
            projected = sublayer.out(units.flatten(2))
            if keep:
                steps.append(SublayerRun(stream, reading, units, projected))
            stream = stream + (sublayer.post_norm(projected) if sublayer.post_norm else projected)
        return Run(steps, stream)

    def final_state(self, run: Run) -> Tensor:
        """What the unembedding reads at the last position, ``(batch, width)``."""
        return self.final_norm(run.stream[:, -1])

    def next_logits(self, run: Run) -> Tensor:
        """The next token's logits, ``(batch, vocabulary)``."""
        logits = self.capped(self.unembedding(self.final_state(run)))
        if not logits.isfinite().all():
            raise GraphSkelError("the model's logits on this prompt are not finite")
        return logits

    def capped(self, logits: Tensor) -> Tensor:
        return torch.tanh(logits / self.soft_cap) * self.soft_cap if self.soft_cap else logits

    def after(self, run: Run, length: int) -> Self:
        """The transformer that goes on from the first ``length`` tokens of a run's first row."""
        sublayers = list(self.sublayers)
        for number, sublayer in enumerate(sublayers):
            if isinstance(sublayer, Attention):
                _, _, keys, values = run.attended(number)
                sublayers[number] = replace(sublayer, past=(keys[:1, :length], values[:1, :length]))
        return replace(self, sublayers=sublayers, start=length)


@torch.enable_grad()
def with_gradients(transformer: Transformer, embeddings: Tensor) -> Run:
    """The run of one prompt's ``embeddings``, on which `Readout.neuron_gradients` can be taken."""
    return transformer.run(embeddings[None].clone().requires_grad_())


class Readout:
    """The rows of the unembedding that a `Target` weighs against each other."""

    def __init__(self, transformer: Transformer, target: Target) -> None:
        def rows(tokens: tuple[int, ...]) -> Tensor:
            ids = torch.tensor(tokens, device=transformer.device)
            return transformer.unembedding.rows(ids).weight

        self._transformer, self._target = transformer, target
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

    def neuron_gradients(self, run: Run, probabilities: Tensor, lowest: int = 0) -> Tensor:
        """The real model's gradient at the neurons, ``(layers, positions, neurons)``.

        It is that of the target's log-probability, or of its score if it has tokens against it: a
        neuron can raise a logit and yet lower its probability, by raising its rivals further.

        Args:
            run: From `with_gradients`.
            probabilities: Of the next token in that run.
            lowest: Earlier layers are left at zero.
        """
        transformer, direction = self._transformer, self.direction
        if not self._target.against:
            own = probabilities[list(self._target.tokens)].clamp_min(1e-30)
            direction = own / own.sum() @ self._for - transformer.expected_row(probabilities)
        units = [step.units for step in run.steps[FIRST_MLP::2]]
        gradients = run.stream.new_zeros(len(units), *units[0].shape[1:3])
        if lowest < len(units):
            with torch.enable_grad():
                found = torch.autograd.grad(
                    transformer.final_state(run) @ direction, units[lowest:]
                )
            gradients[lowest:] = torch.cat(found)[..., 0]
        return gradients
