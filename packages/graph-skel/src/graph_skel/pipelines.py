"""From a graph to its skeleton: select, label, group, name."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from graph_skel.columns import MAX_PINS, Indices
from graph_skel.errors import OptionError, check_type
from graph_skel.evidence.records import FeatureStore
from graph_skel.graph import AttributionGraph, GraphLike, as_graph
from graph_skel.grouping.method import Group, Grouping, check_count, groups_from_clusters
from graph_skel.grouping.methods.circuit import CircuitGrouping
from graph_skel.grouping.methods.embedding import Lens, MapperGrouping, SupernodeLens
from graph_skel.grouping.methods.llm import LLMGrouping
from graph_skel.grouping.roles import RoleGrouping
from graph_skel.labels.asking import interpret_features, umbrella_names
from graph_skel.llm import LanguageModel, LocalModel, OpenAIModel
from graph_skel.scoring.impact import Scores, TopImpactScorer
from graph_skel.selection.flow import balanced_flow, most_flow
from graph_skel.selection.focus import Focus, focus_on
from graph_skel.selection.method import Choice, Selection
from graph_skel.selection.ranked import needed_neurons, pinned_nodes, top_impact, tracers_choice
from graph_skel.selection.steps import Steps
from graph_skel.similarity.embeddings import embedding_similarity
from graph_skel.skeleton import Skeleton, build_skeleton, pinned_skeleton

if TYPE_CHECKING:
    import networkx as nx

SkeletonLike: TypeAlias = Skeleton | GraphLike

SLIDER_SIZES = 5, 10, 15, 20, 30, 45, 60
SELECTIONS: dict[str, Selection] = {
    "steps": Steps(),
    "flow": most_flow,
    "balanced": balanced_flow,
    "top_impact": top_impact,
}

_A_MODEL = "a LocalModel or an OpenAIModel"


class Defaults(NamedTuple):
    """The methods for one kind of graph. No size and no number of groups changes them."""

    selection: Selection
    selection_for_mapper: Selection
    grouping: Callable[[CircuitGrouping], Grouping]
    """What ``circuit`` grouping means for it."""


DEFAULTS = {
    "features": Defaults(Steps(), balanced_flow, lambda circuit: circuit),
    "neurons": Defaults(needed_neurons, needed_neurons, lambda circuit: circuit),
    "contrast": Defaults(
        tracers_choice, tracers_choice, lambda circuit: RoleGrouping(circuit.n_groups_hint)
    ),
}


@dataclass(frozen=True, kw_only=True)
class Pipeline:
    """A selection, a grouping and who names the groups. A preset overrides `grouping`."""

    scorer: TopImpactScorer = field(default_factory=TopImpactScorer)
    selection: str | Selection | None = None
    """One of `SELECTIONS`, or your own. By default the one in `DEFAULTS`."""
    size: int | None = None
    """The most features to keep. By default the selection chooses."""
    include: str | Sequence[str] = ()
    """Nodes to keep, each given by its id or by words of its label."""
    exclude: str | Sequence[str] = ()
    """Nodes to leave out, given in the same way."""
    through: str | Sequence[str] = ()
    """Tokens or words of the prompt. Only the paths that start at them count."""
    keep_pins: bool = False
    """Skip pruning, and group the nodes that the file pins."""
    labeling_model: LanguageModel | None = None
    """Labels unlabelled features and names groups. By default both are done offline."""
    use_closed_source_labeling: bool | None = None
    """Short for a `labeling_model`: True is OpenAI's default model, False the local one."""
    feature_store: FeatureStore | None = None
    """Evidence about unlabelled features."""

    def __post_init__(self) -> None:
        check_type("scorer", self.scorer, TopImpactScorer, "a TopImpactScorer")
        if not (callable(self.selection) or self.selection in (None, *SELECTIONS)):
            raise OptionError(
                f'`selection` is "{self.selection}"; expected one of {", ".join(SELECTIONS)}'
            )
        check_count("`size`", self.size, least=0)
        check_type("labeling_model", self.labeling_model, LanguageModel | None, _A_MODEL)
        check_type("feature_store", self.feature_store, FeatureStore | None, "from open_store")
        if self.keep_pins and (self.size is not None or self.through):
            other = "through" if self.through else "size"
            raise OptionError(f"`keep_pins` skips pruning, so it cannot be given with `{other}`")

    def __call__(self, graph: GraphLike) -> "nx.DiGraph[int]":
        """The skeleton of ``graph``, as `Skeleton.to_networkx` gives it."""
        return self.skeletonize(graph).to_networkx()

    def grouping(self) -> Grouping:
        """The method that divides the kept nodes into supernodes."""
        return CircuitGrouping()

    @property
    def is_offline(self) -> bool:
        """Whether this pipeline is known to load no model and to call no service."""
        uses_more = self._labeling_model is not None or self.feature_store is not None
        return isinstance(self.grouping(), CircuitGrouping) and not uses_more

    def skeletonize(self, graph: GraphLike) -> Skeleton:
        """The skeleton of ``graph``, which is a graph, a skeleton, a path or parsed JSON."""
        graph = as_graph(graph)
        scores, model = self.score(graph), self._labeling_model
        (choice,) = self.select(graph, scores, [self.size])
        graph = graph.with_labels(
            interpret_features(graph, choice.nodes, model, self.feature_store)
        )
        groups = _grouped(graph, choice, self.grouping(), scores)
        if model is not None:
            unnamed = [group.members for group in groups if group.label is None]
            names = dict(zip(unnamed, umbrella_names(graph, unnamed, model), strict=True))
            groups = [replace(g, label=names.get(g.members, g.label)) for g in groups]
        return build_skeleton(graph, groups, scores)

    def score(self, graph: AttributionGraph) -> Scores:
        """The score of every node. Mapper's label embeddings, if any, also serve the scorer."""
        method = self.grouping()
        lens = method.lens if isinstance(method, MapperGrouping) else None
        if self.scorer.label_similarity or not isinstance(lens, SupernodeLens):
            return self.scorer.score(graph)
        cosines = partial(embedding_similarity, model_name=lens.model_name)
        return replace(self.scorer, label_similarity=cosines).score(graph)

    def focus(self, graph: AttributionGraph) -> Focus:
        """`include`, `exclude` and `through`, looked up in ``graph``."""
        focus = focus_on(graph, self.include, self.exclude, self.through)
        included = int(np.sum(focus.included & graph.is_feature))
        if included > (limit := MAX_PINS // 2 if self.size is None else self.size):
            raise OptionError(f"`include` names {included} features, and {limit} can be kept")
        return focus

    def select(
        self, graph: AttributionGraph, scores: Scores, sizes: Iterable[int | None]
    ) -> Iterator[Choice]:
        """The nodes that this pipeline keeps at each of ``sizes``."""
        grouping, defaults = self.grouping(), _defaults(graph)
        is_mapper = isinstance(grouping, MapperGrouping)
        given = pinned_nodes if self.keep_pins else self.selection
        selection = SELECTIONS[given] if isinstance(given, str) else given
        selection = selection or (
            defaults.selection_for_mapper if is_mapper else defaults.selection
        )
        if isinstance(selection, Steps) and isinstance(grouping, CircuitGrouping):
            selection = Steps(grouping, selection.ranker)
        return selection(self.focus(graph), scores, sizes)

    @cached_property
    def _labeling_model(self) -> LanguageModel | None:
        if self.labeling_model is not None or self.use_closed_source_labeling is None:
            return self.labeling_model
        return OpenAIModel() if self.use_closed_source_labeling else LocalModel()


@dataclass(frozen=True, kw_only=True)
class CircuitPipeline(Pipeline):
    """Groups features by their role in the circuit. Needs no model; the default."""

    n_groups_hint: int | None = None
    """How many groups of features to make. By default the method chooses."""

    def grouping(self) -> Grouping:
        return CircuitGrouping(n_groups_hint=self.n_groups_hint)


@dataclass(frozen=True, kw_only=True)
class MapperPipeline(Pipeline):
    """Groups features that have like scores and like values under ``lens``."""

    lens: Lens = field(default_factory=SupernodeLens)
    n_intervals: int = MapperGrouping.n_intervals
    overlap: float = MapperGrouping.overlap
    threshold: float = MapperGrouping.threshold

    def grouping(self) -> Grouping:
        check_type("lens", self.lens, Callable, "a SupernodeLens or a FiedlerLens")
        return MapperGrouping(self.lens, self.n_intervals, self.overlap, self.threshold)


@dataclass(frozen=True, kw_only=True)
class LLMGroupingPipeline(Pipeline):
    """Has a language model group and name the features: OpenAI's, unless another is given."""

    model: LanguageModel = field(default_factory=OpenAIModel)
    n_groups_hint: int | None = None
    """How many groups to ask for."""

    def grouping(self) -> Grouping:
        check_type("model", self.model, LanguageModel, _A_MODEL)
        return LLMGrouping(self.model, n_groups_hint=self.n_groups_hint)


@dataclass(frozen=True, kw_only=True)
class CustomPipeline(Pipeline):
    """Groups with any ``method``: a function ``(graph, nodes, scores) -> list[Group]``."""

    method: Grouping

    def grouping(self) -> Grouping:
        check_type("method", self.method, Callable, "a function")
        return self.method


class Pruned(NamedTuple):
    """The kept nodes, best first, and the scores of all nodes."""

    nodes: Indices
    scores: Scores


def prune_graph(
    graph: GraphLike,
    scorer: TopImpactScorer | None = None,
    *,
    selection: str | Selection = "top_impact",
    size: int | None = None,
) -> Pruned:
    """Score a graph, and choose the features to keep with their embeddings and logits.

    Args:
        graph: A graph, a skeleton, a path or parsed JSON.
        scorer: By default `TopImpactScorer` with its published weights.
        selection: One of `SELECTIONS`.
        size: The most features to keep. By default the selection chooses.

    Returns:
        The indices of the kept nodes, and the scores of all nodes.
    """
    pipeline = Pipeline(scorer=scorer or TopImpactScorer(), selection=selection, size=size)
    scores = pipeline.score(graph := as_graph(graph))
    ((nodes, _),) = pipeline.select(graph, scores, [size])
    return Pruned(scores.ranking[np.isin(scores.ranking, nodes)], scores)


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


def other_sizes(
    skeleton: GraphLike, pipeline: Pipeline | None = None, sizes: Iterable[int] = SLIDER_SIZES
) -> list[Skeleton]:
    """Skeletons of the same graph with other numbers of features, for the page's slider.

    Args:
        skeleton: A skeleton, or the path or parsed JSON of a saved one.
        pipeline: How to select and group. By default `CircuitPipeline`. No language model is asked.
        sizes: The most features that each may keep.

    Returns:
        Smallest first, each with another number of features than the rest and ``skeleton``.
    """
    pipeline = CircuitPipeline() if pipeline is None else pipeline
    check_type("pipeline", pipeline, Pipeline, "a Pipeline")
    check_type("sizes", sizes, Iterable, "a list of numbers")
    listed = list(sizes)
    for size in listed:
        check_count("a size", size, least=0)
    method = pipeline.grouping()
    method = CircuitGrouping() if isinstance(method, LLMGrouping) else method
    graph = as_graph(skeleton)
    scores = skeleton.scores if isinstance(skeleton, Skeleton) else pipeline.score(graph)
    seen, others = {0, int(graph.is_feature[list(graph.pins)].sum())}, []
    for choice in replace(pipeline, keep_pins=False).select(graph, scores, sorted(listed)):
        if (count := int(graph.is_feature[choice.nodes].sum())) not in seen:
            seen.add(count)
            others.append(build_skeleton(graph, _grouped(graph, choice, method, scores), scores))
    return others


def _defaults(graph: AttributionGraph) -> Defaults:
    return DEFAULTS["contrast" if graph.baseline else "neurons" if graph.trace else "features"]


def _grouped(
    graph: AttributionGraph, choice: Choice, grouping: Grouping, scores: Scores
) -> list[Group]:
    if isinstance(grouping, CircuitGrouping):
        if choice.steps is not None:
            return groups_from_clusters(choice.nodes, choice.steps)
        grouping = _defaults(graph).grouping(grouping)
    return grouping(graph, choice.nodes, scores.total)
