"""The interface that every selection implements."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, Protocol

from graph_skel.columns import Indices
from graph_skel.scoring.impact import Scores
from graph_skel.selection.focus import Focus


class Choice(NamedTuple):
    """The nodes that a skeleton keeps, embeddings and logits among them."""

    nodes: Indices
    steps: list[Indices] | None = None
    """The features in groups, if the selection chose whole groups."""


class Selection(Protocol):
    """Chooses the nodes that a skeleton keeps."""

    def __call__(
        self, focus: Focus, scores: Scores, sizes: Iterable[int | None], /
    ) -> Iterator[Choice]:
        """A choice for each of ``sizes``, so that the work which they share is done once.

        A size is the most features to keep, or None to leave that to the selection. What is chosen
        for one size must not depend on the other sizes.
        """
