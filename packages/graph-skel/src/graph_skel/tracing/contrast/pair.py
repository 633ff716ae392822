"""A prompt and its baseline, and the two tests of a set of sites: removed and alone."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from graph_skel.errors import OptionError
from graph_skel.models.patching import Patch, run_patched
from graph_skel.models.sublayers import MLP, Attention
from graph_skel.models.transformer import FIRST_MLP, Readout, Run, Transformer
from graph_skel.traces import Target

#: The rows of `Pair.run`.
PROMPT, BASELINE = 0, 1
#: In logits. Shares of a smaller gap would be rounding noise.
MIN_GAP = 1e-3
#: In logits. A smaller gap is hardly a behaviour.
SMALL_GAP = 0.5
#: Two prompts give the same answer if one prefers it at least this share as much as the other.
SAME_ANSWER = 0.5


class Pair:
    """Two prompts of equal length, run once.

    Nothing differs before the first token that does, so later passes begin there, at `start`.
    ``choose_target`` is given the next token's probabilities on both, ``(2, vocabulary)``.
    """

    def __init__(
        self,
        transformer: Transformer,
        token_ids: Sequence[int],
        baseline_ids: Sequence[int],
        choose_target: Callable[[Tensor], Target],
    ) -> None:
        embeddings = torch.stack([transformer.embed(token_ids), transformer.embed(baseline_ids)])
        both = enumerate(zip(token_ids, baseline_ids, strict=True))
        self.differing = [position for position, (one, other) in both if one != other]
        self.start = self.differing[0]
        self.run = transformer.run(embeddings)
        self.transformer = transformer.after(self.run, self.start)
        self.embeddings = embeddings[:, self.start :]
        self.probabilities = transformer.next_logits(self.run).softmax(-1)
        self.target = choose_target(self.probabilities)
        self.readout = Readout(transformer, self.target)
        self.score, self.baseline_score = map(float, self.readout(self.run))
        self.gap = self.score - self.baseline_score
        if abs(self.gap) < MIN_GAP:
            raise OptionError(
                f'"{self.target.label.strip()}" scores the same on the prompt and on the baseline, '
                "so there is no difference to explain"
            )

    @property
    def has_same_answer(self) -> bool:
        """Whether the prompts hardly differ in their answer, so that the gap does not explain it.

        That is so if the gap is small, or one of the target's tokens is the likeliest on both, or
        both prefer the target about as much: by logit difference, or without one by probability.
        """
        target, (top, baseline_top) = self.target, self.probabilities.argmax(1).tolist()
        own, other = self.probabilities[:, list(target.tokens)].sum(1).tolist()
        if target.against:
            own, other = self.score, self.baseline_score
        weaker, stronger = sorted([own, other], key=abs)
        return (
            abs(self.gap) < SMALL_GAP
            or (top == baseline_top and top in (*target.tokens, *target.against))
            or (weaker * stronger > 0 and weaker / stronger >= SAME_ANSWER)
        )

    def change(self, sublayer: int) -> Tensor:
        """Units on the prompt less those on the baseline, ``(positions, units, width)``."""
        units = self.run.steps[sublayer].units[:, self.start :]
        return units[PROMPT] - units[BASELINE]

    def share_of_gap(self, run: Run) -> Tensor:
        """The score of each row, on a scale from 0 for the baseline to 1 for the prompt."""
        return (self.readout(run) - self.baseline_score) / self.gap

    def removed(self, sites: Tensor) -> float:
        """The share of the gap that disappears when ``sites`` take their baseline values."""
        patch = Patch(sites, self.run, row=BASELINE)
        run = run_patched(self.transformer, self.embeddings[PROMPT], [[patch]])
        return 1 - float(self.share_of_gap(run))

    def alone(self, sites: Tensor) -> float:
        """The share of the gap that remains when all other sites take their baseline values."""
        return float(Circuit(self, sites).alone(self.embeddings.new_ones(1, len(sites))))


class _Part(NamedTuple):
    """The units of one sublayer that a circuit has, at any position."""

    sublayer: Attention | MLP
    baseline: Tensor  # (positions, units, width)
    members: Tensor  # which of the circuit's sites lie here
    cells: Tensor  # the place of each among the positions and units, laid end to end


class Circuit:
    """Some sites of a pair, run with all other heads and neurons at their baseline values.

    The embeddings are the prompt's, and the first MLP runs as usual. All else writes what it wrote
    on the baseline and need not be computed, so a pass costs a small part of the model's.
    """

    def __init__(self, pair: Pair, sites: Tensor) -> None:
        self._pair, self._parts = pair, {}
        for number in set(sites[:, 0].tolist()) - {FIRST_MLP}:
            members = (sites[:, 0] == number).nonzero()[:, 0]
            units, columns = sites[members, 2].unique(return_inverse=True)
            self._parts[number] = _Part(
                pair.transformer.sublayers[number].only(units),
                pair.run.steps[number].units[BASELINE, pair.start :, units],
                members,
                (sites[members, 1] - pair.start) * len(units) + columns,
            )
        # Elsewhere the first MLP reads what it read on the baseline.
        self._unlike = sorted({*pair.differing, *sites[sites[:, 0] == 0, 1].tolist()})

    def alone(self, gates: Tensor) -> Tensor:
        """The share of the gap that remains, ``(trials, sites) -> (trials,)``.

        A gate of 1 leaves a site free to respond, and 0 holds it at its baseline value.
        """
        pair = self._pair
        stream = pair.run.steps[0].stream[PROMPT, pair.start :].expand(len(gates), -1, -1)
        for number, sublayer in enumerate(pair.transformer.sublayers):
            projected = pair.run.steps[number].projected[BASELINE, pair.start :]
            if number == FIRST_MLP:
                unlike = [position - pair.start for position in self._unlike]
                projected = projected.repeat(len(gates), 1, 1)
                neurons = sublayer.read(stream[:, unlike]).units
                projected[:, unlike] = sublayer.out(neurons.flatten(2))
            elif part := self._parts.get(number):
                change = part.sublayer.read(stream).units - part.baseline
                grid = gates.new_zeros(len(gates), change.shape[1] * change.shape[2])
                grid[:, part.cells] = gates[:, part.members]
                gated = change * grid.view(*change.shape[:3], 1)
                projected = projected + part.sublayer.out(gated.flatten(2))
            stream = stream + (sublayer.post_norm(projected) if sublayer.post_norm else projected)
        return pair.share_of_gap(Run([], stream))
