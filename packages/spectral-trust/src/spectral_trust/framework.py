"""The front door: a model and its settings, and everything that can be asked of them."""

import webbrowser
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from spectral_trust.analysis.measure import measure
from spectral_trust.analysis.results import (
    Result,
    comparison_document,
    summarize_runs,
    to_document,
    trajectories,
)
from spectral_trust.analysis.texts import Request, analyze, analyze_examples, encode
from spectral_trust.capture import Example, Model, Prompt, Tokenizer
from spectral_trust.capture.instrumenter import LLMInstrumenter
from spectral_trust.config import GSPConfig
from spectral_trust.errors import InputError
from spectral_trust.files import Contents, json_text, write_together
from spectral_trust.graphs import GraphConstructor
from spectral_trust.metrics.analyzer import SpectralAnalyzer
from spectral_trust.metrics.definitions import METRIC_FAMILIES
from spectral_trust.metrics.heads import PerHeadDiagnostics

if TYPE_CHECKING:
    import pandas

Text = str | Sequence[int]
# Texts analysed at a time by analyze_dataset, whose table needs none of their spectra kept.
_DATASET_CHUNK = 256


class GSPDiagnosticsFramework:
    """Spectral diagnostics of the model that ``config`` names, or of one that you pass in.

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
        """Zero this head's output in every later call, until ``reset_ablations``."""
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
        sample: bool = False,
    ) -> Result:
        """The diagnostics of a text, or of a prompt's response under the chat template.

        Without ``response``, the model answers the prompt itself. With ``sample``, or with
        ``config.runs`` above 1, the result also holds sampled ``runs`` and their ``run_summary``.
        """
        request = Request(text, prompt, response, tools, token_span, subgraph_indices)
        result = analyze(self.instrumenter, request, sample=sample or self.config.runs > 1)
        if save_results:
            self.save_results(result)
        return result

    def analyze_batch(
        self,
        texts: Iterable[Text] | None = None,
        *,
        prompts: Iterable[Prompt] | None = None,
        responses: Iterable[str] | None = None,
    ) -> list[Result]:
        """``analyze_text`` for many texts, or prompts and responses, in padded batches."""
        return analyze_examples(self.instrumenter, self._encode(texts, prompts, responses))

    def analyze_heads(
        self,
        texts: Iterable[Text] | None = None,
        *,
        prompts: Iterable[Prompt] | None = None,
        responses: Iterable[str] | None = None,
    ) -> list[list[PerHeadDiagnostics]]:
        """Only the per-head metrics of each text or response: the cheapest way to get them."""
        examples = self._encode(texts, prompts, responses)
        with self.instrumenter.running() as model:
            measured = measure(model, examples, self.config, layers=False, heads=True)
        return [measurement.heads for measurement in measured]

    def analyze_dataset(
        self, texts: Iterable[str], labels: Iterable[Any] | None = None
    ) -> "pandas.DataFrame":
        """A row for each text and layer. ``attrs["families"]`` gives each metric's family."""
        import pandas

        texts = _listed(texts, "texts")
        given = None if labels is None else _listed(labels, "labels")
        if given is not None and len(given) != len(texts):
            raise InputError(f"there are {len(texts)} texts but {len(given)} labels")
        examples, rows = self._encode(texts, None, None), []
        for first in range(0, len(examples), _DATASET_CHUNK):
            results = analyze_examples(self.instrumenter, examples[first : first + _DATASET_CHUNK])
            for text_id, result in enumerate(results, first):
                names = [*trajectories(result), "connectivity"]
                rows += [
                    {"text_id": text_id, "text": texts[text_id], "layer": layer.layer}
                    | {name: getattr(layer, name) for name in names}
                    | {"num_tokens": len(result["tokens"])}
                    | ({} if given is None else {"label": given[text_id]})
                    for layer in result["layer_diagnostics"]
                ]
        table = pandas.DataFrame(rows)
        table.attrs["families"] = {k: v for k, v in METRIC_FAMILIES.items() if k in table}
        return table

    def _encode(
        self,
        texts: Iterable[Text] | None,
        prompts: Iterable[Prompt] | None,
        responses: Iterable[str] | None,
    ) -> list[Example]:
        if texts is not None and prompts is None and responses is None:
            requests = [Request(text) for text in _listed(texts, "texts")]
        elif texts is None and prompts is not None and responses is not None:
            asked, answered = _listed(prompts, "prompts"), _listed(responses, "responses")
            if len(asked) != len(answered):
                raise InputError(f"there are {len(asked)} prompts but {len(answered)} responses")
            requests = [Request(None, *pair) for pair in zip(asked, answered, strict=True)]
        else:
            raise InputError("give either texts, or prompts and responses")
        examples = []
        for position, request in enumerate(requests):
            try:
                examples.append(encode(self.instrumenter, request))
            except InputError as error:
                raise InputError(f"item {position}: {error}") from error
        return examples

    def save_results(self, results: Result) -> list[Path]:
        """Write ``analysis.json``, and the figures and LaTeX data that the config asks for."""
        files: Contents = {"analysis.json": json_text(to_document(results))}
        if self.config.save_plots or self.config.display_plots:
            from spectral_trust.report.outputs import analysis_report

            files |= analysis_report(results, self.config)
        if self.config.latex_export:
            from spectral_trust.report.outputs import analysis_latex

            files |= analysis_latex(results)
        return self._write(files)

    def save_comparison(self, first: Result, second: Result) -> list[Path]:
        """Write ``comparison.json``, and the figures and LaTeX data that the config asks for."""
        files: Contents = {"comparison.json": json_text(comparison_document(first, second))}
        if self.config.save_plots or self.config.display_plots:
            from spectral_trust.report.outputs import comparison_report

            files |= comparison_report(first, second, self.config)
        if self.config.latex_export:
            from spectral_trust.report.outputs import comparison_latex

            files |= comparison_latex(first, second)
        return self._write(files)

    def create_visualizations(self, results: Result) -> list[Path]:
        """Write ``report.html`` and its figures into ``config.output_dir``."""
        from spectral_trust.report.outputs import analysis_report

        return self._write(analysis_report(results, self.config))

    def visualize_comparison(self, result1: Result, result2: Result) -> list[Path]:
        """As ``create_visualizations``, with two results laid over each other."""
        from spectral_trust.report.outputs import comparison_report

        return self._write(comparison_report(result1, result2, self.config))

    def visualize_multi_run(self, run_results_list: Sequence[Result]) -> list[Path]:
        """As ``create_visualizations``, with the mean and spread of several results."""
        runs = {"runs": run_results_list, "run_summary": summarize_runs(run_results_list)}
        return self.create_visualizations(run_results_list[0] | runs)

    def save_latex_data(self, results: Result) -> Path:
        """Write the layer metrics as a table for PGFPlots."""
        from spectral_trust.report.outputs import analysis_latex

        return self._write(analysis_latex(results))[0]

    def save_comparison_latex_data(self, res1: Result, res2: Result) -> Path:
        """Write the layer metrics of two results as one table for PGFPlots."""
        from spectral_trust.report.outputs import comparison_latex

        return self._write(comparison_latex(res1, res2))[0]

    def _write(self, files: Contents) -> list[Path]:
        folder = Path(self.config.output_dir)
        paths = write_together(folder, files)
        if self.config.display_plots and "report.html" in files:
            webbrowser.open((folder / "report.html").resolve().as_uri())
        return paths


def _listed(items: Iterable[Any], name: str) -> list[Any]:
    if isinstance(items, str):
        raise InputError(f"{name} is one string; expected a list of them")
    return list(items.tolist() if hasattr(items, "tolist") else items)
