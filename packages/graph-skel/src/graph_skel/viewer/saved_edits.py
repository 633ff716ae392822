"""Which parts of a saved skeleton are a person's work, for its page to keep at every size."""

from collections.abc import Sequence
from typing import NamedTuple

from graph_skel.formats.pins import unpinned_nodes
from graph_skel.pipelines import CircuitPipeline, other_sizes
from graph_skel.skeleton import Skeleton


class SavedEdits(NamedTuple):
    """Groups go by their labels."""

    shaped: frozenset[str] = frozenset()
    """The groups that graph-skel would not have made as they are."""
    named: frozenset[str] = frozenset()
    """Those of them whose names it would not have given."""
    unpinned: tuple[int, ...] = ()


def saved_edits(skeleton: Skeleton, sizes: Sequence[Skeleton]) -> SavedEdits:
    """How ``skeleton``, if it is its file's own, differs from what the defaults and ``sizes`` give.

    A file does not say who made its groups, and may have been edited on Neuronpedia or by hand.
    Without ``sizes`` no group can be replaced, so the pipeline is not run to find out.
    """
    graph = skeleton.graph
    if set(skeleton.nodes.tolist()) != set(graph.pins):
        return SavedEdits()
    automatic = list(sizes)
    if sizes:
        bare = graph.with_pins(())
        automatic.append(default := CircuitPipeline().skeletonize(bare))
        if _groups(skeleton) != _groups(default):
            automatic += other_sizes(bare, sizes=[skeleton.figures.features])
    made = set().union(*map(_groups, automatic))
    shaped = frozenset(label for label, _ in _groups(skeleton) - made)
    named = shaped & {label for label, _ in graph.supernodes} - {label for label, _ in made}
    return SavedEdits(shaped, named, unpinned_nodes(graph))


def _groups(skeleton: Skeleton) -> set[tuple[str, frozenset[int]]]:
    return {(label, frozenset(members)) for label, members in skeleton.groups}
