"""A skeleton from whatever a caller has: the object, a graph, a path or parsed JSON."""

from typing import TypeAlias

from graph_skel.formats.reader import GraphLike, as_graph
from graph_skel.pipelines import CircuitPipeline, pinned_skeleton
from graph_skel.skeleton import Skeleton

SkeletonLike: TypeAlias = Skeleton | GraphLike


def as_skeleton(source: SkeletonLike) -> Skeleton:
    """``source`` as a `Skeleton`.

    Args:
        source: A skeleton, or anything that `as_graph` takes.

    Returns:
        The graph's own pins and supernodes, or the default skeleton if it pins nothing.
    """
    if isinstance(source, Skeleton):
        return source
    graph = as_graph(source)
    return pinned_skeleton(graph) if graph.pins else CircuitPipeline().skeletonize(graph)
