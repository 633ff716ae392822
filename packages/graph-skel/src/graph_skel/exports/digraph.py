"""A skeleton as a networkx graph."""

from collections.abc import Sequence
from typing import Any

import networkx as nx

from graph_skel.columns import Edge, Floats, GraphData


class _Attributes(dict[str, Any]):
    """A supernode's attributes, whose ``items()`` gives the list of members as one text.

    GraphML and GEXF have no lists, and networkx's writers read attributes through ``items()``.
    """

    def items(self) -> Any:
        ids = self.get("nodes")
        return ({**self, "nodes": " ".join(map(str, ids))} if ids else {**self}).items()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Attributes, ({**self},)  # by default, copying would also go through ``items()``


class _Diagram(nx.DiGraph):  # type: ignore[type-arg]
    node_attr_dict_factory = _Attributes


def as_digraph(graph: GraphData, edges: Sequence[Edge], scores: Floats) -> "nx.DiGraph[int]":
    """The graph's supernodes and the ``edges`` between them; see `Skeleton.to_networkx`."""
    diagram = _Diagram(name=graph.name)
    for index, (label, members) in enumerate(graph.supernodes):
        score = float(scores[list(members)].sum())
        diagram.add_node(index, label=label, nodes=[graph.ids[n] for n in members], score=score)
    for edge in edges:
        diagram.add_edge(edge.source, edge.target, weight=edge.weight, share=edge.share)
    return diagram
