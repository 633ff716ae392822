"""Which parts of a saved skeleton are a person's work, for its page to keep at every size."""

from collections.abc import Sequence
from typing import NamedTuple

from graph_skel.columns import Supernode
from graph_skel.formats.params import unpinned_nodes
from graph_skel.graph import AttributionGraph


class SavedEdits(NamedTuple):
    """Groups go by their labels."""

    shaped: frozenset[str] = frozenset()
    """The groups that graph-skel would not have made as they are."""
    named: frozenset[str] = frozenset()
    """Those of them whose names it would not have given."""
    unpinned: tuple[int, ...] = ()


def saved_edits(
    graph: AttributionGraph,
    groups: Sequence[Supernode],
    automatic: Sequence[Sequence[Supernode]] = (),
) -> SavedEdits:
    """How ``groups``, if they are the file's own, differ from those of the ``automatic`` skeletons.

    A file does not say who made its groups, and may have been edited on Neuronpedia or by hand.
    """
    if not is_saved(graph, groups):
        return SavedEdits()
    made = set().union(*map(_unordered, automatic))
    shaped = frozenset(label for label, _ in _unordered(groups) - made)
    named = shaped & {label for label, _ in graph.supernodes} - {label for label, _ in made}
    return SavedEdits(shaped, named, unpinned_nodes(graph))


def is_saved(graph: AttributionGraph, groups: Sequence[Supernode]) -> bool:
    """Whether ``groups`` hold just what the graph's file pins."""
    return {node for _, members in groups for node in members} == set(graph.pins)


def _unordered(groups: Sequence[Supernode]) -> set[tuple[str, frozenset[int]]]:
    return {(label, frozenset(members)) for label, members in groups}
