"""Pairs of a prompt and its baseline, and the two tests of a set of sites: removed and alone.

All here works on a batch of pairs, which may be a batch of one.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple

import torch
from torch import Tensor

from graph_skel.errors import OptionError
from graph_skel.faithfulness import MEASURES, SMALL_GAP, Measure
from graph_skel.models.patching import Patch, cells, run_patched
from graph_skel.models.sublayers import Affine, Attention
from graph_skel.models.transformer import FIRST_MLP, Readout, Run, Transformer
from graph_skel.text import aligned, common_beginning
from graph_skel.traces import Target

#: The first axis of a tensor that holds both.
PROMPT, BASELINE = 0, 1
#: In logits. Shares of a smaller gap would be rounding noise.
MIN_GAP = 1e-3
#: Two prompts give the same answer if one prefers it at least this share as much as the other.
SAME_ANSWER = 0.5
#: Most tokens in the prompts of a batch, unless one prompt has more.
BATCH_TOKENS = 256


class Pair(NamedTuple):
    """Two prompts, and what is read from the token after them."""

    token_ids: tuple[int, ...]
    baseline_ids: tuple[int, ...]
    target: Target

    @property
    def start(self) -> int:
        """The first position at which the prompts can differ in anything."""
        return common_beginning(self.token_ids, self.baseline_ids)

    @property
    def alignment(self) -> list[int]:
        """For each position of the prompt, the baseline's whose values stand in for its own."""
        ids = self.token_ids
        return [aligned(position, ids, self.baseline_ids) for position in range(len(ids))]

    @property
    def differing(self) -> list[int]:
        """The positions whose token is another in the baseline."""
        both = zip(self.token_ids, self.alignment, strict=True)
        return [at for at, (token, other) in enumerate(both) if token != self.baseline_ids[other]]


def like_lengths(pairs: Sequence[Pair]) -> Iterator[list[int]]:
    """The indices of ``pairs``, in batches of one length whose prompts part at like places."""
    order = sorted(range(len(pairs)), key=lambda at: (len(pairs[at].token_ids), pairs[at].start))
    for length, members in groupby(order, key=lambda at: len(pairs[at].token_ids)):
        alike = torch.tensor(list(members))
        count = min(len(alike), -(-len(alike) * length // BATCH_TOKENS))
        yield from (part.tolist() for part in alike.tensor_split(count))


@dataclass(frozen=True)
class Batch:
    """All that patching needs of some pairs. Tensors begin at ``transformer.start``."""

    pairs: Sequence[Pair]
    transformer: Transformer
    """It goes on from the tokens that each prompt shares with its baseline."""
    embeddings: Tensor
    """The prompts', ``(pairs, positions, width)``."""
    units: list[Tensor]
    """For each sublayer, the baselines' heads or neurons, aligned with the prompts."""
    projected: list[Tensor]
    """And the output projection of those."""
    readout: Readout
    scores: Tensor
    baseline_scores: Tensor

    def removed(self, sites: Tensor) -> Tensor:
        """Each pair's score when ``sites`` take their baseline values."""
        patches = [[Patch(sites, self.units)]]
        return self.readout(run_patched(self.transformer, self.embeddings, patches))

    def alone(self, sites: Tensor) -> Tensor:
        """Each pair's score when all other sites do."""
        gates = self.embeddings.new_ones(len(self.scores), len(sites))
        return Subnetwork(self.transformer, sites).alone(self, gates)


class Runs:
    """Pairs whose prompts have one length, run once.

    Nothing differs before the first token that does, so the baselines' run and all later passes
    begin there, at `start`.
    """

    def __init__(self, transformer: Transformer, pairs: Sequence[Pair], measure: Measure) -> None:
        self.pairs, self.start = pairs, (start := min(pair.start for pair in pairs))
        embeddings = transformer.embed_all([pair.token_ids for pair in pairs])
        self.prompt = transformer.run(embeddings)
        self.transformer = transformer.after(self.prompt, start)
        rest = transformer.embed_all([pair.baseline_ids[start:] for pair in pairs])
        self.baseline = self.transformer.run(rest)
        self._read = torch.tensor([pair.alignment[start:] for pair in pairs], device=rest.device)
        self.ends = self.both(self.prompt.stream, self.baseline.stream)[:, :, -1:]
        """The last residual streams of the last position, ``(2, pairs, 1, width)``."""
        targets = (pair.target for pair in pairs)
        readout = Readout(transformer, *targets, measure=measure, reference=self.prompt)
        scores, baseline_scores = (readout(Run([], end)) for end in self.ends)
        if not (scores + baseline_scores).isfinite().all():
            raise OptionError("the model's logits on these prompts are not finite")
        self.batch = Batch(
            pairs,
            self.transformer,
            embeddings[:, start:],
            [self.aligned(step.units) for step in self.baseline.steps],
            [self.aligned(step.projected) for step in self.baseline.steps],
            readout,
            scores,
            baseline_scores,
        )

    def aligned(self, of_baselines: Tensor) -> Tensor:
        """Values of the baselines' run, at the positions of the prompts."""
        rows = torch.arange(len(self._read), device=self._read.device)[:, None]
        return of_baselines[rows, self._read - self.start]

    def both(self, of_prompts: Tensor, of_baselines: Tensor) -> Tensor:
        """Values of the two runs from `start` on, ``(2, pairs, positions, ...)``."""
        return torch.stack([of_prompts[:, self.start :], self.aligned(of_baselines)])

    def streams(self, sublayer: int) -> Tensor:
        """What a sublayer reads in `both`."""
        return self.both(*(run.steps[sublayer].stream for run in (self.prompt, self.baseline)))

    def change(self, sublayer: int) -> Tensor:
        """The prompts' units less the baselines', ``(pairs, positions, units, width)``."""
        return self.prompt.steps[sublayer].units[:, self.start :] - self.batch.units[sublayer]


class OnePair(Runs):
    """The `Runs` of a single pair, with its figures as numbers."""

    def __init__(self, transformer: Transformer, pair: Pair, measure: Measure) -> None:
        super().__init__(transformer, [pair], measure)
        self.pair, self.target = pair, pair.target
        self.probabilities = transformer.next_logits(Run([], self.ends[:, 0])).softmax(-1)
        self.score, self.baseline_score = map(
            float, (self.batch.scores, self.batch.baseline_scores)
        )
        self.gap = self.score - self.baseline_score
        require_gap(self.gap, measure, f'"{self.target.label.strip()}"')

    @property
    def has_same_answer(self) -> bool:
        """Whether the prompts hardly differ in their answer, so that the gap does not explain it.

        That is so if the logits hardly do, or one of the target's tokens is the likeliest on both,
        or both prefer the target about as much: by logit difference, or without one by probability.
        """
        target, (top, baseline_top) = self.target, self.probabilities.argmax(1).tolist()
        logits = Readout(self.transformer, target)(Run([], self.ends[:, 0]))
        liking = logits if target.against else self.probabilities[:, list(target.tokens)].sum(1)
        weaker, stronger = sorted(liking.tolist(), key=abs)
        return (
            abs(float(logits.diff())) < SMALL_GAP
            or (top == baseline_top and top in (*target.tokens, *target.against))
            or (weaker * stronger > 0 and weaker / stronger >= SAME_ANSWER)
        )

    def removed(self, sites: Tensor) -> float:
        """The share of the gap that disappears when ``sites`` take their baseline values."""
        return (self.score - float(self.batch.removed(sites))) / self.gap

    def alone(self, sites: Tensor) -> float:
        """The share of the gap that remains when all other sites take their baseline values."""
        return (float(self.batch.alone(sites)) - self.baseline_score) / self.gap


def mean_gap(batches: Iterable[Batch]) -> float:
    return float(torch.cat([batch.scores - batch.baseline_scores for batch in batches]).mean())


def require_gap(gap: float, measure: Measure, subject: str) -> None:
    """Refuse a gap that is too small to take shares of."""
    if abs(gap) < MIN_GAP * MEASURES[measure].unit:
        raise OptionError(
            f"{subject} scores the same on the prompt and on the baseline, so there is no "
            "difference to explain"
        )


class Subnetwork:
    """Some sites, run with all other heads and neurons at their baseline values.

    The embeddings are the prompt's, and the first MLP runs as usual. All else writes what it wrote
    on the baseline and need not be computed, so a pass costs a small part of the model's.
    """

    def __init__(self, transformer: Transformer, sites: Tensor) -> None:
        self._sites, self._parts = sites, {}
        for number, sublayer in enumerate(transformer.sublayers):
            if number != FIRST_MLP:
                members = (sites[:, 0] == number).nonzero()[:, 0]
                units, columns = sites[members, 2].unique(return_inverse=True)
                units = units if len(units) else units.new_zeros(1)  # whose gate stays shut
                self._parts[number] = sublayer.only(units), units, members, columns

    def alone(self, batch: Batch, gates: Tensor) -> Tensor:
        """Each pair's score, ``(pairs, sites) -> (pairs,)``.

        A gate of 1 leaves a site free to respond, and 0 holds it at its baseline value.
        """
        sublayers = list(batch.transformer.sublayers)
        for number, (part, units, _, _) in self._parts.items():
            if isinstance(whole := sublayers[number], Attention) and isinstance(part, Attention):
                part = replace(part, past=whole.past_of(units))
            # It writes what the baseline wrote, and the change in its own units.
            sublayers[number] = replace(part, out=Affine(part.out.weight, batch.projected[number]))

        def gated_change(number: int, found: Tensor) -> Tensor:
            if number == FIRST_MLP:
                return found
            _, units, members, columns = self._parts[number]
            which, positions = cells(self._sites[members], batch.transformer.start, found.shape[1])
            grid = gates.new_zeros(found.shape[:3])
            grid[:, positions, columns[which]] = gates[:, members[which]]
            return (found - batch.units[number][:, :, units]) * grid[..., None]

        small = replace(batch.transformer, sublayers=sublayers)
        return batch.readout(small.run(batch.embeddings, gated_change, keep=False))
