"""A skeleton in Graphviz's DOT language."""

from collections.abc import Collection, Sequence

from graph_skel.columns import Edge, GraphData

_HEADER = """\
  rankdir=BT; newrank=true; nodesep=0.3; ranksep=0.45;
  node [shape=box, style="rounded,filled", color="#8a8f98", fontname=Helvetica, fontsize=11];
  edge [arrowsize=0.7, fontname=Helvetica, fontsize=9];"""
_EXCITES = 'color="#4a5568"'
_INHIBITS = 'color="#c53030", fontcolor="#c53030", style=dashed, arrowhead=tee'


def as_dot(
    graph: GraphData, edges: Sequence[Edge], min_share: float, needed: Collection[Edge]
) -> str:
    """The graph's supernodes and the ``edges`` between them; see `Skeleton.to_dot`."""
    lines = [f"digraph {_string(graph.name)} {{", _HEADER]
    ranks: dict[str, list[str]] = {"source": [], "sink": []}
    for index, (label, members) in enumerate(graph.supernodes):
        fill, first = "#f1f3f5", members[0]
        if graph.is_feature[first]:
            fill = "#dbe9f9"
            label += f"\n{len(members)} features" * (len(members) > 1)
        elif not graph.is_error[first]:
            ranks["sink" if graph.is_logit[first] else "source"].append(str(index))
        lines.append(f'  {index} [label={_string(label)}, fillcolor="{fill}"];')
    lines += [f"  {{rank={rank}; {'; '.join(nodes)}}}" for rank, nodes in ranks.items() if nodes]

    # Each supernode keeps its strongest edge in and out, so that none floats.
    ascending = sorted(edges, key=lambda edge: abs(edge.share))
    strongest_out = {edge.source: edge for edge in ascending}
    strongest_in = {edge.target: edge for edge in ascending}
    for edge in edges:
        source, target, _, share = edge
        if abs(share) >= min_share or edge in (
            strongest_out[source],
            strongest_in[target],
            *needed,
        ):
            look = f"penwidth={0.6 + 6 * abs(share):.2f}, {_EXCITES if share > 0 else _INHIBITS}"
            lines.append(f'  {source} -> {target} [label=" {share:+.0%}", {look}];')
    return "\n".join([*lines, "}", ""])


def _string(text: str) -> str:
    """``text`` in quotation marks, with nothing left that DOT reads as an escape or an entity."""
    for mark, escaped in ("\\", "\\\\"), ('"', '\\"'), ("&", "&amp;"), ("\n", "\\n"), ("\0", ""):
        text = text.replace(mark, escaped)
    return f'"{text}"'
