"""The interface that every grouping method implements."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Protocol

from graph_skel.errors import OptionError

if TYPE_CHECKING:
    from collections.abc import Iterable

    from graph_skel.columns import Floats, Indices
    from graph_skel.graph import AttributionGraph


@dataclass(frozen=True)
class Group:
    """A supernode: indices of its nodes, and its name if the method chose one."""

    members: tuple[int, ...]
    label: str | None = None


class Grouping(Protocol):
    """Partitions the nodes that a skeleton keeps."""

    def __call__(self, graph: AttributionGraph, nodes: Indices, scores: Floats, /) -> list[Group]:
        """Put each of ``nodes`` in exactly one group; a node that stands alone is a group of one.

        ``graph`` is the whole graph, ``nodes`` holds indices into it (embeddings and logits among
        them), and ``scores`` has one entry for each node of ``graph``.
        """


def groups_from_clusters(nodes: Iterable[int], clusters: Iterable[Iterable[int]]) -> list[Group]:
    """Disjoint ``clusters``, and a group of one for each other node, ordered by first member.

    >>> [group.members for group in groups_from_clusters([0, 1, 2, 3], [[3, 1]])]
    [(0,), (1, 3), (2,)]
    """
    groups = [tuple(sorted(map(int, cluster))) for cluster in clusters]
    alone = set(map(int, nodes)).difference(*groups)
    return [Group(members) for members in sorted(groups + [(node,) for node in alone])]


def check_count(name: str, value: object, least: int) -> None:
    """Raise `OptionError` unless ``value`` is None or a whole number of at least ``least``."""
    if value is not None and not (isinstance(value, Integral) and int(value) >= least):
        raise OptionError(f"{name} is {value!r}; expected a whole number, {least} or more")
