"""The page of one skeleton."""

from collections.abc import Iterable, Mapping

from graph_skel.converting import SkeletonLike, as_skeleton
from graph_skel.errors import OptionError, check_type
from graph_skel.evidence.records import FeatureStore
from graph_skel.findings import Findings, Mark
from graph_skel.viewer.editor_data import editor_data
from graph_skel.viewer.graph_data import with_evidence
from graph_skel.viewer.templates import fill_template, in_frame

_SCRIPTS = "edits history figures summary download panel search group_panel app"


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
    shown = with_evidence(shown, nodes, feature_store)
    findings = findings or (_as_findings(effects) if effects else None)
    return fill_template("editor", _SCRIPTS.split(), editor_data(shown, others, findings))


def notebook_frame(skeleton: SkeletonLike) -> str:
    """The page of ``skeleton`` as HTML that a notebook can show in a cell."""
    return in_frame(render_page(skeleton))


def _as_findings(effects: Mapping[str, tuple[float, float]]) -> Findings:
    largest = max(abs(measured) for _, measured in effects.values()) or 1
    marks = {
        label: Mark(f"predicted {predicted:+.2f}\nmeasured {measured:+.2f}", measured / largest)
        for label, (predicted, measured) in effects.items()
    }
    scale = "Predicted and measured: the change in the top logit on ablation."
    return Findings("", (), scale, marks)
