"""From a graph to its skeleton: select, label, group, name."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from graph_skel.assembly import build_skeleton as build_skeleton
from graph_skel.assembly import file_pins
from graph_skel.assembly import pinned_skeleton as pinned_skeleton
from graph_skel.errors import OptionError, check_type
from graph_skel.evidence.records import FeatureStore
from graph_skel.formats.reader import GraphLike, as_graph
from graph_skel.graph import MAX_PINS, AttributionGraph
from graph_skel.grouping import heads
from graph_skel.grouping.lenses import Lens, SupernodeLens
from graph_skel.grouping.method import GroupingMethod, check_count
from graph_skel.grouping.methods.circuit import CircuitGrouping
from graph_skel.grouping.methods.embedding import MapperGrouping
from graph_skel.grouping.methods.llm import LLMGrouping
from graph_skel.labels.interpret import interpret_features
from graph_skel.labels.umbrella import with_umbrella_terms
from graph_skel.llm import LanguageModel, LocalModel, OpenAIModel
from graph_skel.scoring.impact import Scores, TopImpactScorer
from graph_skel.selection.choosers import Choice, Chooser, given_nodes, whole_steps
from graph_skel.selection.choosing import Selection, check_selection, select_nodes
from graph_skel.selection.focus import focus_on
from graph_skel.similarity.embeddings import embedding_similarity
from graph_skel.skeleton import Skeleton

if TYPE_CHECKING:
    import networkx as nx

SLIDER_SIZES = 5, 10, 15, 20, 30, 45, 60

_A_MODEL = "a LocalModel or an OpenAIModel"


@dataclass(frozen=True, kw_only=True)
class Pipeline(ABC):
    """The steps that all pipelines share. A subclass supplies `grouping`."""

    scorer: TopImpactScorer = field(default_factory=TopImpactScorer)
    selection: Selection | None = None
    """By default ``"flow"`` if there is a `size`, and otherwise ``"steps"``.

    Mapper, and graphs of traced neurons, default to ``"balanced"`` in place of ``"steps"``. A
    graph traced with a baseline keeps the nodes that the tracer chose.
    """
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
        check_selection(self.scorer, self.selection or "flow", self.size)
        check_type("labeling_model", self.labeling_model, LanguageModel | None, _A_MODEL)
        check_type("feature_store", self.feature_store, FeatureStore | None, "from open_store")
        if self.keep_pins and (self.size is not None or self.through):
            flag = "--through" if self.through else "--size"
            raise OptionError(f"--keep_pins skips pruning, so it cannot be given with {flag}")

    def __call__(self, graph: GraphLike) -> "nx.DiGraph[int]":
        """The skeleton of ``graph``, as `Skeleton.to_networkx` gives it."""
        return self.skeletonize(graph).to_networkx()

    @abstractmethod
    def grouping(self) -> GroupingMethod:
        """The method that divides the kept nodes into supernodes."""

    @property
    def is_offline(self) -> bool:
        """Whether this pipeline is known to load no model and to call no service."""
        uses_more = self._labeling_model is not None or self.feature_store is not None
        return isinstance(self.grouping(), CircuitGrouping) and not uses_more

    def skeletonize(self, graph: GraphLike) -> Skeleton:
        """The skeleton of ``graph``, which is a graph, a skeleton, a path or parsed JSON."""
        graph = as_graph(graph)
        scores, model = self.score(graph), self._labeling_model
        nodes, groups = self._chooser(graph, scores)(self.size)
        graph = graph.with_labels(interpret_features(graph, nodes, model, self.feature_store))
        groups = groups or self.grouping()(graph, nodes, scores.total)
        if model is not None:
            groups = with_umbrella_terms(graph, groups, model)
        return build_skeleton(graph, groups, scores)

    def score(self, graph: AttributionGraph) -> Scores:
        """The score of every node. Mapper's label embeddings, if any, also serve the scorer."""
        method = self.grouping()
        lens = method.lens if isinstance(method, MapperGrouping) else None
        if self.scorer.label_similarity or not isinstance(lens, SupernodeLens):
            return self.scorer.score(graph)
        cosines = partial(embedding_similarity, model_name=lens.model_name)
        return replace(self.scorer, label_similarity=cosines).score(graph)

    def _chooser(self, graph: AttributionGraph, scores: Scores) -> Chooser:
        focus = focus_on(graph, self.include, self.exclude, self.through)
        included = int(np.sum(focus.included & graph.is_feature))
        if included > (limit := MAX_PINS // 2 if self.size is None else self.size):
            raise OptionError(f"--include names {included} features, and {limit} can be kept")
        method = self.grouping()
        if self.keep_pins:
            return given_nodes(graph, focus, method, lambda _: file_pins(graph, MAX_PINS))
        if self.selection is None and heads.applies(graph):
            return given_nodes(graph, focus, method, partial(heads.select, graph))
        if (selection := self.selection or self._default_selection(graph)) == "steps":
            return whole_steps(graph, focus, method, scores)
        select = partial(select_nodes, graph, focus, self.scorer, scores, selection)
        return lambda size: Choice(select(size), None)

    def _default_selection(self, graph: AttributionGraph) -> Selection:
        if self.size is not None:
            return "flow"
        is_traced = not np.isnan(graph.effects).all()
        return "balanced" if is_traced or isinstance(self.grouping(), MapperGrouping) else "steps"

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

    def grouping(self) -> GroupingMethod:
        return CircuitGrouping(n_groups_hint=self.n_groups_hint)


@dataclass(frozen=True, kw_only=True)
class MapperPipeline(Pipeline):
    """Groups features that have like scores and like values under ``lens``."""

    lens: Lens = field(default_factory=SupernodeLens)
    n_intervals: int = MapperGrouping.n_intervals
    overlap: float = MapperGrouping.overlap
    threshold: float = MapperGrouping.threshold

    def grouping(self) -> GroupingMethod:
        check_type("lens", self.lens, Callable, "a SupernodeLens or a FiedlerLens")
        return MapperGrouping(self.lens, self.n_intervals, self.overlap, self.threshold)


@dataclass(frozen=True, kw_only=True)
class LLMGroupingPipeline(Pipeline):
    """Has a language model group and name the features: OpenAI's, unless another is given."""

    model: LanguageModel = field(default_factory=OpenAIModel)
    n_groups_hint: int | None = None
    """How many groups to ask for."""

    def grouping(self) -> GroupingMethod:
        check_type("model", self.model, LanguageModel, _A_MODEL)
        return LLMGrouping(self.model, n_groups_hint=self.n_groups_hint)


@dataclass(frozen=True, kw_only=True)
class CustomPipeline(Pipeline):
    """Groups with any ``method``: a function ``(graph, nodes, scores) -> list[Group]``."""

    method: GroupingMethod

    def grouping(self) -> GroupingMethod:
        check_type("method", self.method, Callable, "a function")
        return self.method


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
    method = pipeline.grouping()
    method = CircuitGrouping() if isinstance(method, LLMGrouping) else method
    graph = as_graph(skeleton)
    scores = skeleton.scores if isinstance(skeleton, Skeleton) else pipeline.score(graph)
    choose = replace(pipeline, keep_pins=False)._chooser(graph, scores)
    seen, others = {0, int(graph.is_feature[list(graph.pins)].sum())}, []
    for size in sorted(sizes):
        check_count("a size", size, least=0)
        nodes, groups = choose(size)
        if (count := int(graph.is_feature[nodes].sum())) not in seen:
            seen.add(count)
            groups = groups or method(graph, nodes, scores.total)
            others.append(build_skeleton(graph, groups, scores))
    return others
