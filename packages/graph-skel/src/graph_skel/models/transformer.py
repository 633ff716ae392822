"""Our own forward pass over a model's weights.

It needs no hooks and no particular attention implementation, so the user's model is never
changed. It can also skip a prefix that has been run, and run a few heads and neurons by themselves.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self, TypeAlias, cast

import torch
from torch import Tensor, nn

from graph_skel.errors import GraphSkelError
from graph_skel.faithfulness import Measure
from graph_skel.models.sublayers import MLP, Affine, Attended, Attention, Fired, Norm
from graph_skel.traces import Target

#: Given a sublayer's number and its units, returns the units that it is to write.
Edit: TypeAlias = Callable[[int, Tensor], Tensor]
#: Sublayers alternate: number ``2 * layer`` is a layer's attention, and the next one its MLP.
FIRST_MLP = 1
MAIN_TOKENS = 1024


class SublayerRun(NamedTuple):
    """One sublayer's part of a forward pass."""

    stream: Tensor  # (batch, positions, width): what the sublayer reads
    reading: Attended | Fired
    units: Tensor  # after any edit
    projected: Tensor  # the output projection of the units, before any norm on it


@dataclass(frozen=True)
class Run:
    """A forward pass."""

    steps: list[SublayerRun]
    stream: Tensor  # (batch, positions, width), before the final norm

    @property
    def units(self) -> list[Tensor]:
        return [step.units for step in self.steps]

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

    @property
    def unit_counts(self) -> list[int]:
        """How many heads or neurons each sublayer has."""
        return [sublayer.out.weight.shape[1] // sublayer.width for sublayer in self.sublayers]

    def first_unread(self, number: int) -> int:
        """The first sublayer whose output this one does not read: itself, unless it is parallel."""
        sublayer = self.sublayers[number]
        return number - (isinstance(sublayer, MLP) and sublayer.is_parallel)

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
            if self.first_unread(number) == number:
                read = stream
            reading = sublayer.read(read)
            units = reading.units if edit is None else edit(number, reading.units)
            projected = sublayer.out(units.flatten(2))
            if keep:
                steps.append(SublayerRun(read, reading, units, projected))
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
        """The transformer that goes on from the first ``length`` tokens of each row of a run."""
        sublayers = list(self.sublayers)
        for number, sublayer in enumerate(sublayers):
            if isinstance(sublayer, Attention):
                _, _, keys, values = run.attended(number)
                sublayers[number] = replace(sublayer, past=(keys[:, :length], values[:, :length]))
        return replace(self, sublayers=sublayers, start=length)

    def embed_all(self, texts: Sequence[Sequence[int]]) -> Tensor:
        """The embeddings of several texts. Shorter ones end in zeros, which no token reads."""
        return nn.utils.rnn.pad_sequence(list(map(self.embed, texts)), batch_first=True)

    def next_probabilities(self, texts: Sequence[Sequence[int]]) -> Tensor:
        """The next token's probabilities after each of ``texts``, ``(texts, vocabulary)``."""
        stream = self.run(self.embed_all(texts), keep=False).stream
        ends = torch.stack([row[len(text) - 1] for row, text in zip(stream, texts, strict=True)])
        return self.next_logits(Run([], ends[:, None])).softmax(-1)


@torch.enable_grad()
def with_gradients(transformer: Transformer, embeddings: Tensor) -> Run:
    """The run of one prompt's ``embeddings``, on which `Readout.neuron_gradients` can be taken."""
    return transformer.run(embeddings[None].clone().requires_grad_())


class Readout:
    """Gives each row of a run a score for its `Target`, by one of the `MEASURES`.

    Args:
        transformer: The model.
        targets: One for each row, or one for all.
        measure: Only ``logit`` needs no more of the unembedding than the targets' own rows.
        reference: For ``kl``, the run that the others diverge from.
    """

    def __init__(
        self,
        transformer: Transformer,
        *targets: Target,
        measure: Measure = "logit",
        reference: Run | None = None,
    ) -> None:
        self._transformer, self._target, self._measure = transformer, targets[0], measure
        # A row of weights for each target, over all their tokens and last the mean logit.
        tokens = sorted({token for each in targets for token in (*each.tokens, *each.against)})
        columns = {token: column for column, token in enumerate(tokens)}
        weights = torch.zeros(len(targets), len(tokens) + 1)
        for row, target in zip(weights, targets, strict=True):
            for side, sign in ((target.tokens, 1), (target.against, -1)):
                row[[columns[token] for token in side] or [-1]] = sign / (len(side) or 1)
        self._weights = weights.to(transformer.device)
        self._tokens = torch.tensor(tokens, device=transformer.device)
        rows = transformer.unembedding.rows(self._tokens).weight
        mean = transformer.mean_unembedding if weights[:, -1].any() else torch.zeros_like(rows[0])
        self._rows = torch.cat([rows, mean[None]])
        if measure == "kl" and reference:
            self._reference = transformer.next_logits(reference).log_softmax(-1)

    @property
    def direction(self) -> Tensor:
        """The first target's score before any soft cap is this times the final state."""
        return self._weights[0] @ self._rows

    def __call__(self, run: Run) -> Tensor:
        """The score of each row of a run, ``(batch,)``."""
        transformer = self._transformer
        if self._measure == "logit":
            logits = transformer.capped(transformer.final_state(run) @ self._rows.T)
            return (logits * self._weights).sum(1)
        logs = transformer.next_logits(run).log_softmax(-1)
        if self._measure == "probability":
            return (logs[:, self._tokens].exp() * self._weights[:, :-1].sign()).sum(1)
        return (self._reference.exp() * (logs - self._reference)).sum(1)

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
            own = probabilities[self._tokens].clamp_min(1e-30)
            direction = own / own.sum() @ self._rows[:-1] - transformer.expected_row(probabilities)
        units = run.units[FIRST_MLP::2]
        gradients = run.stream.new_zeros(len(units), *units[0].shape[1:3])
        if lowest < len(units):
            with torch.enable_grad():
                found = torch.autograd.grad(
                    transformer.final_state(run) @ direction, units[lowest:]
                )
            gradients[lowest:] = torch.cat(found)[..., 0]
        return gradients
