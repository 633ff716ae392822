"""The page of a comparison."""

from typing import Any

import numpy as np

from graph_skel.comparing.comparison import Comparison
from graph_skel.comparing.joint_groups import graph_letter
from graph_skel.errors import OptionError
from graph_skel.evidence.records import FeatureStore
from graph_skel.graph import Indices
from graph_skel.viewer.graph_data import always_drawable, graph_data, group_data, with_evidence
from graph_skel.viewer.templates import fill_template


def render_comparison(comparison: Comparison, *, feature_store: FeatureStore | None = None) -> str:
    """A page with a table of the joint groups, and each graph's diagram in terms of them.

    Args:
        comparison: What `compare` returned.
        feature_store: Where to fetch evidence about the features.

    Returns:
        The HTML, which needs no other file and no network.
    """
    if not isinstance(comparison, Comparison):
        raise OptionError(f"expected a Comparison, not {type(comparison).__name__}")
    graphs = range(len(comparison.names))
    listed = [_listed(comparison, number) for number in graphs]
    prompts: list[dict[str, Any]] = []
    for number, nodes in enumerate(listed):
        skeleton = with_evidence(comparison.skeletons[number], nodes.tolist(), feature_store)
        prompts.append(
            {
                "name": comparison.names[number],
                "letter": graph_letter(number),
                "graph": graph_data(skeleton, nodes, nodes),
                "groups": group_data(skeleton.groups, nodes),
            }
        )
    steps = [
        {
            "label": group.label,
            "scope": comparison.scope(group),
            "extras": len(group.extras),
            # For each feature, its first node in each graph, or -1. The extras come last.
            "features": [
                [int(listed[n].searchsorted(places[n][0])) if n in places else -1 for n in graphs]
                for places in (group.features | group.extras).values()
            ],
        }
        for group in comparison.groups
    ]
    data = {"name": "comparison", "prompts": prompts, "steps": steps}
    return fill_template("comparison", ["steps", "side_by_side"], data)


def _listed(comparison: Comparison, number: int) -> Indices:
    skeleton = comparison.skeletons[number]
    matched = [node for group in comparison.groups for node in group.members(number)]
    return np.unique([*matched, *skeleton.nodes, *always_drawable(skeleton.graph)])
