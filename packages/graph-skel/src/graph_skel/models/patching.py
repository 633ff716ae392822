"""Running a model with some heads and neurons set to other values.

A set of them is a tensor of *sites*, ``(n, 3)``: each one's sublayer, position and index.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from torch import Tensor

from graph_skel.models.transformer import Run, Transformer

#: Most tokens in one batch of copies of a prompt.
MAX_BATCH_TOKENS = 2048


@dataclass(frozen=True)
class Patch:
    """Sites, which take ``scale`` times their values in one row of an earlier run."""

    sites: Tensor
    source: Run
    scale: float = 1.0
    row: int = 0
    source_positions: Tensor | None = None
    """For each site, where to read the source. By default at its own position."""


def run_patched(
    transformer: Transformer,
    embeddings: Tensor,
    trials: Sequence[Sequence[Patch]],
    *,
    keep: bool = False,
) -> Run:
    """Run one prompt's ``embeddings``, ``(positions, width)``, with a row for each trial.

    Everything that is not patched is free to respond.
    """

    def edit(sublayer: int, units: Tensor) -> Tensor:
        for row, patches in enumerate(trials):
            for patch in patches:
                if (here := patch.sites[:, 0] == sublayer).any():
                    _, positions, indices = patch.sites[here].unbind(1)
                    read = patch.source_positions
                    source = patch.source.steps[sublayer].units[patch.row]
                    values = source[positions if read is None else read[here], indices]
                    units[row, positions - transformer.start, indices] = patch.scale * values
        return units

    return transformer.run(embeddings.expand(len(trials), -1, -1), edit, keep=keep)


def in_batches(count: int, length: int) -> Iterator[slice]:
    """Slices of ``count`` copies of a prompt of ``length`` tokens, each small enough to run."""
    size = max(1, MAX_BATCH_TOKENS // length)
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def values_at(run: Run, sites: Tensor) -> list[Tensor]:
    """The value of each site in each row of a run, ``(batch, width)``."""
    return [run.steps[number].units[:, at, index] for number, at, index in sites.tolist()]
