"""A skeleton as a networkx graph."""

from typing import TYPE_CHECKING, Any

import networkx as nx

if TYPE_CHECKING:
    from graph_skel.skeleton import Skeleton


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


def as_digraph(skeleton: "Skeleton") -> "nx.DiGraph[int]":
    """See `Skeleton.to_networkx`."""
    graph = skeleton.graph
    diagram = _Diagram(name=graph.name)
    for index, (label, members) in enumerate(skeleton.groups):
        score = float(skeleton.scores.total[list(members)].sum())
        diagram.add_node(index, label=label, nodes=[graph.ids[n] for n in members], score=score)
    for edge in skeleton.edges:
        diagram.add_edge(edge.source, edge.target, weight=edge.weight, share=edge.share)
    return diagram
