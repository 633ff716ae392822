"""From a graph to its skeleton: prune, label, group, name."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from graph_skel.errors import OptionError
from graph_skel.evidence.records import FeatureStore
from graph_skel.formats.reader import read_graph
from graph_skel.graph import MAX_PINS, AttributionGraph, Indices, Supernode
from graph_skel.grouping.circuit import CircuitGrouping
from graph_skel.grouping.lenses import Lens, SupernodeLens
from graph_skel.grouping.llm import LLMGrouping
from graph_skel.grouping.mapper import MapperGrouping
from graph_skel.grouping.method import Group, GroupingMethod
from graph_skel.labels.embeddings import embedding_similarity
from graph_skel.labels.interpret import interpret_features
from graph_skel.labels.names import name_groups
from graph_skel.labels.umbrella import umbrella_terms
from graph_skel.llm import LanguageModel, LocalModel, OpenAIModel
from graph_skel.scoring.impact import Scores, TopImpactScorer
from graph_skel.scoring.selection import Selection, select_nodes
from graph_skel.skeleton import Skeleton

if TYPE_CHECKING:
    import networkx as nx

SLIDER_SIZES = 5, 10, 15, 20, 30, 45, 60


@dataclass(frozen=True, kw_only=True)
class Pipeline(ABC):
    """The steps that all pipelines share. A subclass supplies `grouping`."""

    scorer: TopImpactScorer = field(default_factory=TopImpactScorer)
    selection: Selection | None = None
    """By default ``"flow"`` if there is a `size`, and ``"balanced"`` if not."""
    size: int | None = None
    """The most features to keep. By default the selection chooses."""
    keep_pins: bool = False
    """Skip pruning, and group the nodes that the file pins."""
    labeling_model: LanguageModel | None = None
    """Labels unlabelled features and names groups. By default both are done offline."""
    use_closed_source_labeling: bool | None = None
    """Short for a `labeling_model`: True is OpenAI's default model, False the local one."""
    feature_store: FeatureStore | None = None
    """Evidence about unlabelled features."""

    def __post_init__(self) -> None:
        if self.keep_pins and self.size is not None:
            raise OptionError("--keep_pins skips pruning, so it cannot be given with --size")

    def __call__(self, graph: AttributionGraph | str | Path) -> "nx.DiGraph[int]":
        """The skeleton as `Skeleton.to_networkx` gives it."""
        return self.skeletonize(graph).to_networkx()

    @abstractmethod
    def grouping(self) -> GroupingMethod: ...

    def skeletonize(self, graph: AttributionGraph | str | Path) -> Skeleton:
        graph = graph if isinstance(graph, AttributionGraph) else read_graph(graph)
        scores = self.score(graph)
        nodes = _pins(graph) if self.keep_pins else self.select(graph, scores, self.size)
        model = self._labeling_model
        graph = graph.with_labels(interpret_features(graph, nodes, model, self.feature_store))
        groups = self.grouping()(graph, nodes, scores.total)
        if model is not None:
            groups = _with_umbrella_terms(graph, groups, model)
        return _named(graph, groups, scores)

    def score(self, graph: AttributionGraph) -> Scores:
        return self.scorer.score(graph)

    def select(self, graph: AttributionGraph, scores: Scores, size: int | None) -> Indices:
        selection = self.selection or ("balanced" if self.size is None else "flow")
        return select_nodes(graph, self.scorer, scores, selection, size)

    @cached_property
    def _labeling_model(self) -> LanguageModel | None:
        if self.labeling_model is not None or self.use_closed_source_labeling is None:
            return self.labeling_model
        return OpenAIModel() if self.use_closed_source_labeling else LocalModel()


@dataclass(frozen=True, kw_only=True)
class CircuitPipeline(Pipeline):
    """Groups features by their role in the circuit. Needs no model; the default."""

    n_groups_hint: int | None = None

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
        return MapperGrouping(self.lens, self.n_intervals, self.overlap, self.threshold)

    def score(self, graph: AttributionGraph) -> Scores:
        """With a `SupernodeLens`, its embeddings also cluster the labels for ``group_boost``."""
        if self.scorer.label_similarity or not isinstance(lens := self.lens, SupernodeLens):
            return self.scorer.score(graph)
        cosines = partial(embedding_similarity, model_name=lens.model_name)
        return replace(self.scorer, label_similarity=cosines).score(graph)


@dataclass(frozen=True, kw_only=True)
class LLMGroupingPipeline(Pipeline):
    """Has a language model group and name the features: OpenAI's, unless another is given."""

    model: LanguageModel = field(default_factory=OpenAIModel)
    n_groups_hint: int | None = None

    def grouping(self) -> GroupingMethod:
        return LLMGrouping(self.model, n_groups_hint=self.n_groups_hint)


def pinned_skeleton(graph: AttributionGraph) -> Skeleton:
    """The file's own pins and supernodes. A pin in no supernode stands alone."""
    grouped = {node for supernode in graph.supernodes for node in supernode.members}
    groups = [Group(members, label) for label, members in graph.supernodes]
    groups += [Group((node,)) for node in _pins(graph, limit=None).tolist() if node not in grouped]
    skeleton = _named(graph, groups, TopImpactScorer().score(graph))
    # Naming tidies labels, but the author's own stay as typed unless they are empty or taken.
    typed = {frozenset(members): label for label, members in graph.supernodes}
    taken, restored = {group.label for group in skeleton.groups}, []
    for label, members in skeleton.groups:
        own = typed.get(frozenset(members), "")
        restored.append(Supernode(own if own.strip() and own not in taken else label, members))
        taken.add(own)
    return replace(skeleton, groups=tuple(restored))


def other_sizes(
    skeleton: Skeleton, pipeline: Pipeline | None = None, sizes: Iterable[int] = SLIDER_SIZES
) -> list[Skeleton]:
    """Skeletons of the same graph with other numbers of features, smallest first.

    They are pruned and grouped as ``pipeline`` does it, except that no language model is asked.
    """
    pipeline = pipeline or CircuitPipeline()
    asks = isinstance(pipeline, LLMGroupingPipeline)
    grouping = CircuitGrouping() if asks else pipeline.grouping()
    graph, scores = skeleton.graph, skeleton.scores
    seen, others = {0, skeleton.figures.features}, []
    for size in sorted(sizes):
        nodes = pipeline.select(graph, scores, size)
        if (count := int(graph.is_feature[nodes].sum())) not in seen:
            seen.add(count)
            others.append(_named(graph, grouping(graph, nodes, scores.total), scores))
    return others


def _pins(graph: AttributionGraph, limit: int | None = MAX_PINS) -> Indices:
    if not graph.pins:
        raise OptionError(f"{graph.name} pins no nodes; `graph-skel run` chooses some by itself")
    if limit and len(graph.pins) > limit:
        raise OptionError(f"{graph.name} pins {len(graph.pins)} nodes; the limit is {limit}")
    return np.array(graph.pins, np.intp)


def _with_umbrella_terms(
    graph: AttributionGraph, groups: Sequence[Group], model: LanguageModel
) -> list[Group]:
    unnamed = [group.members for group in groups if group.label is None]
    terms = dict(zip(unnamed, umbrella_terms(graph, unnamed, model), strict=True))
    return [Group(group.members, terms.get(group.members, group.label)) for group in groups]


def _named(graph: AttributionGraph, groups: Sequence[Group], scores: Scores) -> Skeleton:
    """Groups in reading order, from embeddings to logits, each with its best member first."""

    def place(group: Group) -> tuple[float, ...]:
        members = list(group.members)
        means = [graph.is_logit, graph.layers, graph.positions, -graph.probabilities]
        return (*(float(column[members].mean()) for column in means), min(members))

    groups = sorted(groups, key=place)
    members = [
        tuple(sorted(map(int, group.members), key=lambda node: (-scores.total[node], node)))
        for group in groups
    ]
    names = name_groups(graph, members, [group.label for group in groups])
    return Skeleton(graph, tuple(map(Supernode, names, members)), scores)
