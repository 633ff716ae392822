"""The interface that every grouping method implements."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from graph_skel.graph import AttributionGraph


@dataclass(frozen=True)
class Group:
    """A supernode: indices of its nodes, and its name if the method chose one."""

    members: tuple[int, ...]
    label: str | None = None


class GroupingMethod(Protocol):
    """Partitions the nodes that a skeleton keeps."""

    def __call__(
        self, graph: AttributionGraph, nodes: NDArray[np.intp], scores: NDArray[np.float64], /
    ) -> list[Group]:
        """Put each of ``nodes`` in exactly one group; a node that stands alone is a group of one.

        ``graph`` is the whole graph, ``nodes`` holds indices into it (embeddings and logits among
        them), and ``scores`` has one entry for each node of ``graph``.
        """
