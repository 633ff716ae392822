"""The flags of ``run`` that choose a method, and the pipeline that they describe."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Option

from graph_skel.cli.console import warn
from graph_skel.errors import OptionError

if TYPE_CHECKING:
    from graph_skel.llm import LanguageModel
    from graph_skel.pipelines import Pipeline


@dataclass(frozen=True)
class Methods:
    """Each field is a flag."""

    size: Annotated[
        int | None,
        Option(min=0, metavar="N", help="Keep at most N features.  [default: 12 to 30, by flow]"),
    ] = None
    keep_pins: Annotated[
        bool, Option("--keep_pins", help="Skip pruning, and group what the file pins.")
    ] = False
    selection: Annotated[
        Literal["flow", "balanced", "top_impact"] | None,
        Option(
            help="Keep the most flow, a fair part of each token's flow, or what TopImpactScorer "
            "ranks highest.  [default: flow with --size, else balanced]"
        ),
    ] = None
    min_importance_for_selection: Annotated[
        float | None, Option(min=0, help="The threshold of top_impact.  [default: 0.035]")
    ] = None
    grouping: Annotated[
        Literal["circuit", "embedding", "llm"],
        Option(help="By role in the circuit, by Mapper, or by a language model (OpenAI's)."),
    ] = "circuit"
    n_groups_hint: Annotated[
        int | None, Option(min=1, metavar="N", help="Aim for about N groups of features.")
    ] = None
    lens: Annotated[
        Literal["label", "fiedler"],
        Option(help="What Mapper clusters: the labels' embeddings, or the Fiedler vector."),
    ] = "label"
    embedding_model: Annotated[
        str | None, Option(help="The sentence-transformers model of the label lens.")
    ] = None
    labeling: Annotated[
        Literal["offline", "openai"],
        Option(help="Who labels features and names groups. openai sends it labels and tokens."),
    ] = "offline"
    open_source_labeling: Annotated[
        bool, Option("--open_source_labeling", help="Label and name with the local model.")
    ] = False
    open_source_grouping: Annotated[
        bool, Option("--open_source_grouping", help="Use the local model for --grouping llm.")
    ] = False
    openai_model: Annotated[
        str | None, Option(help="A model of OpenAI, or of the server at OPENAI_BASE_URL.")
    ] = None
    local_model: Annotated[
        str | None, Option(help="A chat model on Hugging Face, or its folder.")
    ] = None
    features: Annotated[
        str | None,
        Option(
            metavar="SOURCE",
            help="Evidence for unlabelled features: a folder, a Hugging Face repository, 'hub' "
            "for the repository that the graph names, or 'neuronpedia'.",
        ),
    ] = None

    def pipeline(self) -> "Pipeline":
        from graph_skel import pipelines
        from graph_skel.evidence.stores import open_store
        from graph_skel.grouping.lenses import FiedlerLens, SupernodeLens
        from graph_skel.scoring.impact import TopImpactScorer

        if self.labeling == "openai" and self.open_source_labeling:
            raise OptionError("give --labeling openai or --open_source_labeling, not both")
        self._warn_of_idle_flags()
        shared: dict[str, Any] = {
            "selection": self.selection,
            "size": self.size,
            "keep_pins": self.keep_pins,
            "feature_store": open_store(self.features) if self.features else None,
        }
        if (threshold := self.min_importance_for_selection) is not None:
            shared["scorer"] = TopImpactScorer(min_importance_for_selection=threshold)
        if self.open_source_labeling or self.labeling == "openai":
            shared["labeling_model"] = self._local if self.open_source_labeling else self._openai
        if self.grouping == "embedding":
            label = SupernodeLens(self.embedding_model or SupernodeLens.model_name)
            lens = label if self.lens == "label" else FiedlerLens()
            return pipelines.MapperPipeline(lens=lens, **shared)
        shared["n_groups_hint"] = self.n_groups_hint
        if self.grouping == "llm":
            model = self._local if self.open_source_grouping else self._openai
            return pipelines.LLMGroupingPipeline(model=model, **shared)
        return pipelines.CircuitPipeline(**shared)

    @cached_property
    def _local(self) -> "LanguageModel":
        from graph_skel.llm import DEFAULT_LOCAL_MODEL, LocalModel

        return LocalModel(self.local_model or DEFAULT_LOCAL_MODEL)

    @cached_property
    def _openai(self) -> "LanguageModel":
        from graph_skel.llm import DEFAULT_OPENAI_MODEL, OpenAIModel

        return OpenAIModel(self.openai_model or DEFAULT_OPENAI_MODEL)

    def _warn_of_idle_flags(self) -> None:
        llm, mapper = self.grouping == "llm", self.grouping == "embedding"
        top_impact = self.selection == "top_impact"
        local = self.open_source_labeling or (llm and self.open_source_grouping)
        openai = self.labeling == "openai" or (llm and not self.open_source_grouping)
        for name, used, needs in [
            ("selection", not self.keep_pins, "pruning, which --keep_pins skips"),
            ("min_importance_for_selection", top_impact, "--selection top_impact"),
            ("n_groups_hint", not mapper, "--grouping circuit or llm"),
            ("lens", mapper, "--grouping embedding"),
            (
                "embedding_model",
                mapper and self.lens == "label",
                "--grouping embedding --lens label",
            ),
            ("open_source_grouping", llm, "--grouping llm"),
            ("openai_model", openai, "--labeling openai or --grouping llm"),
            ("local_model", local, "--open_source_labeling or --open_source_grouping"),
        ]:
            if not used and getattr(self, name) != getattr(Methods, name):
                warn(f"note: --{name} has no effect without {needs}")
