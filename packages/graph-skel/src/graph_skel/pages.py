"""Skeletons and comparisons as HTML pages that need no server and no network."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from graph_skel.columns import Indices
from graph_skel.comparing.comparison import Comparison
from graph_skel.comparing.joint_groups import graph_letter
from graph_skel.errors import GraphSkelError, OptionError, check_type
from graph_skel.evidence.records import FeatureStore, gather_evidence
from graph_skel.findings import Findings, Mark
from graph_skel.graph import as_graph
from graph_skel.pipelines import CircuitPipeline, SkeletonLike, as_skeleton, other_sizes
from graph_skel.skeleton import Skeleton
from graph_skel.viewer.editor_data import editor_page
from graph_skel.viewer.graph_data import always_drawable, graph_data, group_data
from graph_skel.viewer.saved_edits import is_saved, saved_edits
from graph_skel.viewer.templates import fill_template, run_scripts

logger = logging.getLogger(__name__)


def render_page(
    skeleton: SkeletonLike,
    *,
    sizes: Iterable[SkeletonLike] = (),
    findings: Findings | None = None,
    effects: Mapping[str, tuple[float, float]] | None = None,
    feature_store: FeatureStore | None = None,
) -> str:
    """A page that draws a skeleton, and lets it be checked, edited and downloaded.

    Args:
        skeleton: A skeleton, in any form that `as_skeleton` takes.
        sizes: Other skeletons of the same graph, for the slider; see `other_sizes`.
        findings: What `verify` or `steer` found, to show above the diagram and on its cards.
        effects: Short for findings of your own: by a supernode's label, the predicted and the
            measured change in the top logit when it is ablated.
        feature_store: Where to fetch evidence about the features of all these skeletons.

    Returns:
        The HTML, which needs no other file and no network.
    """
    check_type("findings", findings, Findings | None, "a result's findings()")
    check_type("effects", effects, Mapping | None, "a dictionary")
    if isinstance(sizes, str | bytes | Mapping) or not isinstance(sizes, Iterable):
        raise OptionError(f"sizes must be a list of skeletons, not {type(sizes).__name__}")
    shown, others = as_skeleton(skeleton), [as_skeleton(other) for other in sizes]
    if any(other.graph.ids != shown.graph.ids for other in others):
        raise OptionError(f"sizes must be skeletons of the same graph, {shown.graph.name}")
    nodes = {node for each in [shown, *others] for node in each.nodes.tolist()}
    shown = _with_evidence(shown, nodes, feature_store)
    findings = findings or (_as_findings(effects) if effects else None)
    edits = saved_edits(shown.graph, shown.groups, [s.groups for s in _automatic(shown, others)])
    return editor_page(as_graph(shown), shown.scores, edits, list(map(as_graph, others)), findings)


def _as_findings(effects: Mapping[str, tuple[float, float]]) -> Findings:
    largest = max(abs(measured) for _, measured in effects.values()) or 1
    marks = {
        label: Mark(f"predicted {predicted:+.2f}\nmeasured {measured:+.2f}", measured / largest)
        for label, (predicted, measured) in effects.items()
    }
    scale = "Predicted and measured: the change in the top logit on ablation."
    return Findings("", (), scale, marks)


def render_comparison(comparison: Comparison, *, feature_store: FeatureStore | None = None) -> str:
    """A page with a table of the joint groups, and each graph's diagram in terms of them.

    Args:
        comparison: What `compare` returned.
        feature_store: Where to fetch evidence about the features.

    Returns:
        The HTML, which needs no other file and no network.
    """
    data = _comparison_data(comparison, feature_store)
    return fill_template("comparison", "steps side_by_side", data)


def render_comparison_svgs(comparison: Comparison) -> list[str]:
    """Each graph's diagram as the text of an SVG file, with a key, as the page exports it."""
    data = _comparison_data(comparison, None)
    return list(run_scripts("comparison", "steps", data, "prompts.map(figureOf)"))


def _comparison_data(comparison: Comparison, feature_store: FeatureStore | None) -> dict[str, Any]:
    if not isinstance(comparison, Comparison):
        raise OptionError(f"expected a Comparison, not {type(comparison).__name__}")
    graphs = range(len(comparison.names))
    listed = [_listed(comparison, number) for number in graphs]
    prompts: list[dict[str, Any]] = []
    for number, nodes in enumerate(listed):
        skeleton = _with_evidence(comparison.skeletons[number], nodes.tolist(), feature_store)
        prompts.append(
            {
                "name": comparison.names[number],
                "letter": graph_letter(number),
                "graph": graph_data(as_graph(skeleton), skeleton.scores, nodes, nodes),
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
    return {"name": "comparison", "prompts": prompts, "steps": steps}


def _listed(comparison: Comparison, number: int) -> Indices:
    skeleton = comparison.skeletons[number]
    matched = [node for group in comparison.groups for node in group.members(number)]
    return np.unique([*matched, *skeleton.nodes, *always_drawable(skeleton.graph)])


def _with_evidence(
    skeleton: Skeleton, nodes: Iterable[int], store: FeatureStore | None
) -> Skeleton:
    """``skeleton``, with what ``store`` has on ``nodes``. A failure is only a warning."""
    check_type("feature_store", store, FeatureStore | None, "from open_store")
    if not store:
        return skeleton
    graph = skeleton.graph
    try:
        found = gather_evidence(graph, [node for node in nodes if not graph.evidence[node]], store)
    except GraphSkelError as error:
        logger.warning("the page has no evidence from `feature_store`: %s", error)
        return skeleton
    return replace(skeleton, graph=graph.with_evidence(found))


def _automatic(skeleton: Skeleton, sizes: list[Skeleton]) -> list[Skeleton]:
    """What graph-skel itself would make of a saved skeleton's graph, to tell a person's work by.

    Without ``sizes`` no group can be replaced, so the pipeline is not run to find out.
    """
    if not (sizes and is_saved(skeleton.graph, skeleton.groups)):
        return sizes
    bare = skeleton.graph.with_pins(())
    default = CircuitPipeline().skeletonize(bare)
    if set(default.groups) == set(skeleton.groups):
        return [*sizes, default]
    return [*sizes, default, *other_sizes(bare, sizes=[skeleton.figures.features])]
