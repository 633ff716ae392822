"""Which beginnings token sequences share, so that each can be computed once."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

# A shared run of fewer tokens saves less than the extra attention call costs.
SHORTEST_SHARED = 8


@dataclass(frozen=True, eq=False)
class Segment:
    """Positions ``start`` to ``stop`` of the sequences ``members``, which agree up to ``stop``."""

    start: int
    stop: int
    members: tuple[int, ...]


def common_length(one: Sequence[int], other: Sequence[int]) -> int:
    """How many tokens two sequences share from their start.

    >>> common_length([5, 6, 7], [5, 6, 9, 9])
    2
    """
    length = min(len(one), len(other))
    differing = np.flatnonzero(np.not_equal(one[:length], other[:length]))
    return int(differing[0]) if len(differing) else length


def prefix_order(sequences: Sequence[Sequence[int]]) -> list[int]:
    """The sequences' indices, ordered so that those with a common beginning are neighbours."""
    return sorted(range(len(sequences)), key=lambda index: list(sequences[index]))


def shared_segments(sequences: Sequence[Sequence[int]]) -> list[Segment]:
    """The branches of the sequences' prefix tree that two or more share, parents first.

    >>> system, passage = [1] * 10, [2] * 20
    >>> found = shared_segments([[*system, *passage, 3], [*system, 4], [*system, *passage, 5]])
    >>> [(segment.start, segment.stop, segment.members) for segment in found]
    [(0, 10, (0, 2, 1)), (10, 30, (0, 2))]
    """
    order = prefix_order(sequences)
    common = [common_length(sequences[a], sequences[b]) for a, b in pairwise(order)]
    segments = []
    # Each entry is a run of `order`, and how many of its tokens earlier segments cover.
    waiting = [(0, len(order), 0)]
    while waiting:
        first, end, covered = waiting.pop()
        if end - first < 2:
            continue
        depth = min(common[first : end - 1])
        if depth - covered >= SHORTEST_SHARED:
            segments.append(Segment(covered, depth, tuple(order[first:end])))
            covered = depth
        forks = [i + 1 for i in range(first, end - 1) if common[i] == depth]
        waiting += reversed([(a, b, covered) for a, b in pairwise([first, *forks, end])])
    return segments
