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


def group_by_prefix(sequences: Sequence[Sequence[int]]) -> list[tuple[int, list[int]]]:
    """Groups with one shared prefix each, chosen to save most: its length, and the members.

    Every index is in one group, and has at least its last token to itself. A sequence that
    shares nothing is a group of its own, of length 0.

    >>> group_by_prefix([[1] * 9 + [2], [7, 7], [1] * 9 + [3, 3]])
    [(9, [0, 2]), (0, [1])]
    """
    segments = shared_segments([sequence[:-1] for sequence in sequences])
    # For each sequence, the segment whose prefix it uses. From the deepest up, a segment takes
    # the sequences that have none, and those of every deeper group that saves less by itself.
    chosen: dict[int, Segment] = {}
    sizes: dict[Segment, int] = {}
    for segment in reversed(segments):
        deeper = {chosen[index] for index in segment.members if index in chosen}
        apart = {s for s in deeper if (sizes[s] - 1) * s.stop > sizes[s] * segment.stop}
        taken = [index for index in segment.members if chosen.get(index) not in apart]
        if len(taken) > 1:
            sizes[segment] = len(taken)
            chosen |= dict.fromkeys(taken, segment)
    groups: dict[Segment | int, list[int]] = {}
    for index in prefix_order(sequences):
        groups.setdefault(chosen.get(index, index), []).append(index)
    return [(key.stop if isinstance(key, Segment) else 0, group) for key, group in groups.items()]
