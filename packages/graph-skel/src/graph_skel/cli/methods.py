"""The flags of ``run`` that choose a method, and the pipeline that they describe."""

import inspect
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Option

from graph_skel.cli.console import warn
from graph_skel.errors import OptionError
from graph_skel.grouping.methods import method_builder, method_names

if TYPE_CHECKING:
    from graph_skel.grouping.method import Grouping
    from graph_skel.llm import LanguageModel
    from graph_skel.pipelines import Pipeline

# Each of these goes to the grouping method, if its `build` has an argument of that name.
_GROUPING_FLAGS = "n_groups_hint", "lens", "embedding_model"


@dataclass(frozen=True)
class Methods:
    """Each field is a flag."""

    size: Annotated[
        int | None,
        Option(
            min=0,
            metavar="N",
            help="Keep at most N features.  [default: the main steps; with --pairs, the fewest "
            "that explain the task]",
        ),
    ] = None
    include: Annotated[
        list[str] | None,
        Option(metavar="NODE", help="Keep this node: its id, or words of a label. May repeat."),
    ] = None
    exclude: Annotated[
        list[str] | None,
        Option(metavar="NODE", help="Leave this node out, given in the same way. May repeat."),
    ] = None
    through: Annotated[
        list[str] | None,
        Option(metavar="TOKEN", help="Keep the routes from this token to the output. May repeat."),
    ] = None
    keep_pins: Annotated[
        bool, Option("--keep_pins", help="Skip pruning, and group what the file pins.")
    ] = False
    selection: Annotated[
        Literal["steps", "flow", "balanced", "top_impact"] | None,
        Option(
            help="Keep whole steps, the most flow, a fair part of each token's flow, or what "
            "TopImpactScorer ranks highest.  [default: steps; balanced for Mapper; for a "
            "built-in trace, the tracer's own choice]"
        ),
    ] = None
    min_importance_for_selection: Annotated[
        float | None, Option(min=0, help="The threshold of top_impact.  [default: 0.035]")
    ] = None
    grouping: Annotated[
        str,
        Option(
            metavar=f"[{'|'.join(method_names())}]",
            help="circuit groups by role in the circuit, embedding by Mapper, and llm by a "
            "language model (OpenAI's).",
        ),
    ] = "circuit"
    grouping_option: Annotated[
        list[str] | None,
        Option(metavar="NAME=VALUE", help="A setting of the grouping method. May repeat."),
    ] = None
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
        """The pipeline that these flags describe. Warns of flags that have no effect."""
        from graph_skel.evidence.stores import open_store
        from graph_skel.pipelines import CustomPipeline
        from graph_skel.scoring.impact import TopImpactScorer

        if self.labeling == "openai" and self.open_source_labeling:
            raise OptionError("give --labeling openai or --open_source_labeling, not both")
        self._warn_of_idle_flags()
        chosen: dict[str, Any] = {}
        if (threshold := self.min_importance_for_selection) is not None:
            chosen["scorer"] = TopImpactScorer(min_importance_for_selection=threshold)
        if self.open_source_labeling or self.labeling == "openai":
            chosen["labeling_model"] = self._local if self.open_source_labeling else self._openai
        return CustomPipeline(
            method=self._method(),
            selection=self.selection,
            size=self.size,
            include=self.include or (),
            exclude=self.exclude or (),
            through=self.through or (),
            keep_pins=self.keep_pins,
            feature_store=open_store(self.features) if self.features else None,
            **chosen,
        )

    def _method(self) -> "Grouping":
        import msgspec

        takes = self._method_arguments
        given = {n: value for n in _GROUPING_FLAGS if n in takes and (value := getattr(self, n))}
        for option in self.grouping_option or ():
            name, _, text = option.partition("=")
            if name not in (known := sorted(takes.keys() - {"model"})):
                settings = ", ".join(known) or "none"
                raise OptionError(f'{self.grouping} has no setting "{name}"; it has {settings}')
            try:
                given[name] = msgspec.convert(text, takes[name], strict=False)
            except msgspec.ValidationError as error:
                raise OptionError(f"--grouping_option {option}: {error}") from None
        if "model" in takes:
            given["model"] = self._local if self.open_source_grouping else self._openai
        return method_builder(self.grouping)(**given)

    @cached_property
    def _method_arguments(self) -> dict[str, Any]:
        """The type of each argument of the grouping method's ``build``."""
        arguments = inspect.signature(method_builder(self.grouping), eval_str=True).parameters
        return {n: str if a.annotation is a.empty else a.annotation for n, a in arguments.items()}

    @cached_property
    def _local(self) -> "LanguageModel":
        from graph_skel.llm import DEFAULT_LOCAL_MODEL, LocalModel

        return LocalModel(self.local_model or DEFAULT_LOCAL_MODEL)

    @cached_property
    def _openai(self) -> "LanguageModel":
        from graph_skel.llm import DEFAULT_OPENAI_MODEL, OpenAIModel

        return OpenAIModel(self.openai_model or DEFAULT_OPENAI_MODEL)

    def _warn_of_idle_flags(self) -> None:
        takes = self._method_arguments
        llm = "model" in takes
        top_impact = self.selection == "top_impact"
        local = self.open_source_labeling or (llm and self.open_source_grouping)
        openai = self.labeling == "openai" or (llm and not self.open_source_grouping)
        for name, used, needs in [
            ("selection", not self.keep_pins, "pruning, which --keep_pins skips"),
            ("min_importance_for_selection", top_impact, "--selection top_impact"),
            ("n_groups_hint", "n_groups_hint" in takes, "--grouping circuit or llm"),
            ("lens", "lens" in takes, "--grouping embedding"),
            (
                "embedding_model",
                "embedding_model" in takes and self.lens == "label",
                "--grouping embedding --lens label",
            ),
            ("open_source_grouping", llm, "--grouping llm"),
            ("openai_model", openai, "--labeling openai or --grouping llm"),
            ("local_model", local, "--open_source_labeling or --open_source_grouping"),
        ]:
            if not used and getattr(self, name) != getattr(Methods, name):
                warn(f"note: --{name} has no effect without {needs}")
