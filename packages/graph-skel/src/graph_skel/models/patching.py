"""Running a model with some heads and neurons set to other values.

A set of them is a tensor of *sites*, ``(n, 3)``: each one's sublayer, position and index. The
position may be `EVERYWHERE`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from graph_skel.models.transformer import Run, Transformer

EVERYWHERE = -1
#: Most tokens in one batch of copies of a prompt.
MAX_BATCH_TOKENS = 2048


@dataclass(frozen=True)
class Patch:
    """Sites, which take ``scale`` times their values in an earlier run."""

    sites: Tensor
    source: Sequence[Tensor]
    """For each sublayer, that run's units, from the position at which the patched run starts."""
    scale: float = 1.0
    source_positions: Tensor | None = None
    """For each site, where to read the source. By default at its own position."""


def run_patched(
    transformer: Transformer,
    embeddings: Tensor,
    trials: Sequence[Sequence[Patch]],
    *,
    keep: bool = False,
) -> Run:
    """Run ``embeddings``, ``(prompts, positions, width)``, once for each trial.

    The rows are those of the first trial, then of the next. All that is not patched responds.
    """

    def edit(sublayer: int, units: Tensor) -> Tensor:
        units = units.clone() if units.requires_grad else units
        for trial, patches in enumerate(trials):
            rows = slice(trial * len(embeddings), (trial + 1) * len(embeddings))
            for patch in patches:
                if (here := patch.sites[:, 0] == sublayer).any():
                    members, positions = cells(patch.sites[here], transformer.start, units.shape[1])
                    indices, read = patch.sites[here][members, 2], patch.source_positions
                    read = positions if read is None else read[here][members]
                    values = patch.source[sublayer][:, read, indices]
                    units[rows, positions, indices] = patch.scale * values
        return units

    return transformer.run(embeddings.repeat(len(trials), 1, 1), edit, keep=keep)


def cells(sites: Tensor, start: int, length: int) -> tuple[Tensor, ...]:
    """Where ``sites`` lie in ``length`` positions from ``start``: which site, and how far along.

    >>> [each.tolist() for each in cells(torch.tensor([[0, 6, 0], [0, EVERYWHERE, 1]]), 5, 2)]
    [[0, 1, 1], [1, 0, 1]]
    """
    positions, covered = sites[:, 1:2], torch.arange(start, start + length, device=sites.device)
    return ((positions == covered) | (positions == EVERYWHERE)).nonzero().unbind(1)


def in_batches(count: int, length: int) -> Iterator[slice]:
    """Slices of ``count`` copies of a prompt of ``length`` tokens, each small enough to run."""
    size = max(1, MAX_BATCH_TOKENS // length)
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def values_at(units: Sequence[Tensor], sites: Tensor, start: int = 0) -> Tensor:
    """The values of ``sites``, end to end, in the first row of ``units`` from ``start``."""
    return torch.cat([units[number][0, at - start, index] for number, at, index in sites.tolist()])
