"""What either way of tracing hands back, and the nodes that both have."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from graph_skel.errors import OptionError
from graph_skel.formats.traced_json import Fields, logit_node
from graph_skel.target import Target


class TracedParts(NamedTuple):
    """The arguments of `trace_document` that depend on the way of tracing."""

    nodes: list[Fields]
    influence: list[float]
    links: Iterable[tuple[int, int, Fields]]
    settings: dict[str, Any]
    record: dict[str, Any]
    """Fields of the `TraceRecord`."""


def logit_nodes(
    targets: Sequence[Target], probabilities: Tensor, depth: int, position: int
) -> list[Fields]:
    """A node for each target, with the summed probability of its tokens."""
    if len({target.tokens[0] for target in targets}) < len(targets):
        raise OptionError("two targets start with the same token; trace them one at a time")
    sums = [min(1.0, float(probabilities[list(target.tokens)].sum())) for target in targets]
    top = sums.index(max(sums))
    return [
        logit_node(depth, position, target.tokens[0], target.label, sums[at], is_top=at == top)
        for at, target in enumerate(targets)
    ]
