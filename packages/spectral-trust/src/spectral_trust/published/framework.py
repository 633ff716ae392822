"""``GSPDiagnosticsFramework``: spectral-trust 0.3.0's front, over ``analysis`` and ``report``.

It turns a ``GSPConfig`` into frozen settings, and each ``Analysis`` into a dictionary.
"""

import webbrowser
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from spectral_trust.analysis import batches
from spectral_trust.analysis.comparing import Comparison
from spectral_trust.analysis.measure import OnProgress
from spectral_trust.analysis.results import Analysis, ResultDict
from spectral_trust.analysis.stored import analysis_document, comparison_document
from spectral_trust.analysis.texts import Subject
from spectral_trust.errors import InputError
from spectral_trust.exchange import Prompt
from spectral_trust.metrics.heads import PerHeadDiagnostics
from spectral_trust.models import Model, Tokenizer
from spectral_trust.published.config import GSPConfig
from spectral_trust.published.instrumenter import LLMInstrumenter
from spectral_trust.published.steps import GraphConstructor, SpectralAnalyzer
from spectral_trust.report.outputs import save

if TYPE_CHECKING:
    import pandas

Text = str | Sequence[int]


class GSPDiagnosticsFramework:
    """Spectral diagnostics of the model that ``config`` names, or of a ``model`` that you pass in.

    A model that you pass in is left as it was found. Nothing is written unless you ask.
    """

    def __init__(
        self, config: GSPConfig | None = None, model: Model = None, tokenizer: Tokenizer = None
    ) -> None:
        self.instrumenter = LLMInstrumenter(config, model, tokenizer)
        self.config = self.instrumenter.config

    @property
    def config(self) -> GSPConfig:
        """The settings, shared with ``instrumenter``; they may be edited between calls.

        Those that choose the model are read when it is loaded: see ``instrumenter.load_model``.
        """
        return self.instrumenter.config

    @config.setter
    def config(self, config: GSPConfig) -> None:
        self.instrumenter.config = config
        self.graph_constructor = GraphConstructor(config)
        self.spectral_analyzer = SpectralAnalyzer(config)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.reset_ablations()

    def ablate_head(self, layer_idx: int, head_idx: int) -> None:
        """Zero head ``head_idx`` of layer ``layer_idx`` in later calls, until they are reset."""
        self.instrumenter.ablate_head(layer_idx, head_idx)

    def reset_ablations(self) -> None:
        """Switch every head back on."""
        self.instrumenter.reset_ablations()

    def analyze_text(
        self,
        text: Text | None = None,
        save_results: bool = False,
        subgraph_indices: Sequence[int] | None = None,
        *,
        prompt: Prompt | None = None,
        response: str | None = None,
        tools: Sequence[dict[str, Any]] | None = None,
        token_span: Sequence[int] | None = None,
        raw_prompt: bool = False,
        sample: bool = False,
        on_progress: OnProgress | None = None,
    ) -> ResultDict:
        """The diagnostics of one text or answer, as a dictionary.

        Give a ``text`` (a string or token ids), or a ``prompt`` with its ``response`` and any
        ``tools``; without a response the model writes one. ``raw_prompt`` says that the prompt
        already has the chat template. ``token_span``, ``(start, end)``, or ``subgraph_indices``
        chooses the tokens of the graph. With ``sample``, or ``config.runs`` above 1, the result
        also holds sampled ``runs``. ``on_progress`` is called with the share of the work that is
        done, and ``save_results`` calls that method. docs/spectral-trust/python.md lists the keys.
        """
        config = self.config
        if subgraph_indices is None and token_span is None:
            subgraph_indices = config.subgraph_indices
        subject = Subject(text, prompt, response, tools, token_span, subgraph_indices, raw_prompt)
        sample = sample or config.runs > 1 or (prompt is not None and response is None)
        drawn = save_results and config.output_settings().page
        study = self.instrumenter.study(on_progress, head_graphs=config.head_graphs or drawn)
        result = self._as_dict(study.analyze(subject, config.run_settings() if sample else None))
        if save_results:
            self.save_results(result)
        return result

    def analyze_batch(
        self,
        texts: Iterable[Text] | None = None,
        *,
        prompts: Iterable[Prompt] | None = None,
        responses: Iterable[str] | None = None,
        raw_prompt: bool = False,
    ) -> list[ResultDict]:
        """A result as ``analyze_text``'s for each of ``texts``, or of the prompts' ``responses``.

        One of fewer than two tokens gets NaN metrics, and the reason under the key ``skipped``.
        ``raw_prompt`` says that the prompts already have the chat template.
        """
        subjects = self._subjects(texts, prompts, responses, raw_prompt)
        study = self.instrumenter.study()
        analyses = batches.analyze_all(study, subjects, batches.encode_all(study, subjects))
        return [self._as_dict(analysis) for analysis in analyses]

    def analyze_heads(
        self,
        texts: Iterable[Text] | None = None,
        *,
        prompts: Iterable[Prompt] | None = None,
        responses: Iterable[str] | None = None,
        raw_prompt: bool = False,
    ) -> list[list[PerHeadDiagnostics]]:
        """Only the per-head metrics, by text and then layer, which costs less than a whole result.

        ``texts``, ``prompts``, ``responses`` and ``raw_prompt`` are as for ``analyze_batch``.
        """
        subjects = self._subjects(texts, prompts, responses, raw_prompt)
        study = self.instrumenter.study(per_layer=False, per_head=True)
        measured = batches.measure_all(study, batches.encode_all(study, subjects))
        return [measurement.heads for measurement in measured]

    def analyze_dataset(
        self,
        texts: Iterable[str] | None = None,
        labels: Iterable[Any] | None = None,
        *,
        prompts: Iterable[Prompt] | None = None,
        responses: Iterable[str] | None = None,
        raw_prompt: bool = False,
    ) -> "pandas.DataFrame":
        """A table with a row for each text and layer, and that text's item of ``labels``.

        ``texts``, ``prompts``, ``responses`` and ``raw_prompt`` are as for ``analyze_batch``.
        With ``config.per_head`` it has a column for each head and metric, as ``head3_hfer``.
        ``attrs["families"]`` gives each metric column's family.
        """
        subjects = self._subjects(texts, prompts, responses, raw_prompt)
        given = None if labels is None else _listed(labels, "labels")
        if given is not None and len(given) != len(subjects):
            raise InputError(f"there are {len(subjects)} texts but {len(given)} labels")
        study = self.instrumenter.study(head_graphs=False)
        return batches.tabulate(study, subjects, batches.encode_all(study, subjects), given)

    def save_results(self, results: ResultDict) -> list[Path]:
        """Write ``analysis.json``, and the page, figures and LaTeX data that the config asks for.

        Those of an earlier analysis in ``config.output_dir`` are removed. Returns the paths.
        """
        return self._save(Analysis.from_dict(results), analysis_document(results))

    def save_comparison(self, first: ResultDict, second: ResultDict) -> list[Path]:
        """As ``save_results``, with ``comparison.json`` for two results, called A and B."""
        return self._save(_compared(first, second), comparison_document(first, second))

    def create_visualizations(self, results: ResultDict) -> list[Path]:
        """Write only ``report.html`` and the figures of a result, and return their paths."""
        return self._save(Analysis.from_dict(results), page=True, table=False)

    def visualize_comparison(self, result1: ResultDict, result2: ResultDict) -> list[Path]:
        """As ``create_visualizations``, with two results laid over each other."""
        return self._save(_compared(result1, result2), page=True, table=False)

    def visualize_multi_run(self, run_results_list: Sequence[ResultDict]) -> list[Path]:
        """As ``create_visualizations``, with the mean and deviation of several results."""
        if not run_results_list:
            raise InputError("expected one or more runs")
        return self.create_visualizations(run_results_list[0] | {"runs": run_results_list})

    def save_latex_data(self, results: ResultDict) -> Path:
        """Write only a result's layer metrics, as a table for PGFPlots, and return its path."""
        return self._save(Analysis.from_dict(results), page=False, table=True)[0]

    def save_comparison_latex_data(self, res1: ResultDict, res2: ResultDict) -> Path:
        """As ``save_latex_data``, with two results in one table."""
        return self._save(_compared(res1, res2), page=False, table=True)[0]

    def _subjects(
        self,
        texts: Iterable[Text] | None,
        prompts: Iterable[Prompt] | None,
        responses: Iterable[str] | None,
        raw_prompt: bool,
    ) -> list[Subject]:
        indices = self.config.subgraph_indices
        if texts is not None and prompts is None and responses is None:
            return [Subject(text, indices=indices) for text in _listed(texts, "texts")]
        if texts is not None or prompts is None or responses is None:
            raise InputError("give either texts, or prompts and responses")
        asked, answered = _listed(prompts, "prompts"), _listed(responses, "responses")
        if len(asked) != len(answered):
            raise InputError(f"there are {len(asked)} prompts but {len(answered)} responses")
        pairs = zip(asked, answered, strict=True)
        return [Subject(None, *pair, indices=indices, raw_prompt=raw_prompt) for pair in pairs]

    def _as_dict(self, analysis: Analysis) -> ResultDict:
        result = analysis.to_dict()
        for each in (result, *result.get("runs", ())):
            if outputs := self.instrumenter.model_outputs(each["token_ids"]):
                each["model_outputs"] = outputs
        return result

    def _save(
        self, shown: Analysis | Comparison, document: dict[str, Any] | None = None, **only: Any
    ) -> list[Path]:
        config = self.config
        settings = replace(config.output_settings(), **only)
        if settings.page and self.instrumenter.model is not None:
            complete = self.instrumenter.study().with_head_graphs
            if isinstance(shown, Comparison):
                shown = Comparison(complete(shown.a), complete(shown.b))
            else:
                shown = complete(shown)
        paths = save(shown, settings, document)
        if config.display_plots and settings.page:
            webbrowser.open((settings.folder / "report.html").resolve().as_uri())
        return paths


def _compared(first: ResultDict, second: ResultDict) -> Comparison:
    return Comparison(Analysis.from_dict(first), Analysis.from_dict(second))


def _listed(items: Iterable[Any], name: str) -> list[Any]:
    if isinstance(items, str):
        raise InputError(f"{name} is one string; expected a list of them")
    return list(items.tolist() if hasattr(items, "tolist") else items)
