"""Analysing a text, the answer to a prompt, and sampled continuations."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from spectral_trust.analysis.measure import Measurement, OnProgress, measure
from spectral_trust.analysis.results import Analysis
from spectral_trust.errors import InputError, ModelError
from spectral_trust.exchange import Prompt
from spectral_trust.graphs import select_nodes
from spectral_trust.metrics.velocity import velocity_metrics
from spectral_trust.models import (
    Example,
    Model,
    Tokenizer,
    ablated,
    check_length,
    encode_exchange,
    encode_prompt,
    encode_text,
    generate,
)
from spectral_trust.models.anatomy import Anatomy
from spectral_trust.models.tokens import token_ids, token_texts
from spectral_trust.settings import AnalysisSettings, GraphSettings, RunSettings

# Spaces the seeds of two settings' runs apart, so that seed 1 does not repeat runs of seed 0.
_SEED_STRIDE = 1_000_003
# Two passes of one model agree this well, even in half precision and in different batches.
_SAME_METRICS = 5e-3


@dataclass(frozen=True)
class Subject:
    """What to analyse: a text, its token ids, or a prompt's response; and which of its tokens."""

    text: str | Sequence[int] | None = None
    prompt: Prompt | None = None
    response: str | None = None
    tools: Sequence[dict[str, Any]] | None = None
    token_span: Sequence[int] | None = None
    indices: Sequence[int] | None = None
    raw_prompt: bool = False  # the prompt already has the chat template

    def __post_init__(self) -> None:
        if (self.text is None) == (self.prompt is None):
            raise InputError("give either a text or a prompt")
        if self.prompt is None and (self.response is not None or self.tools):
            raise InputError("a response or tools need a prompt, not a text")


@dataclass(frozen=True)
class Study:
    """A loaded model with some heads switched off, and what to measure of it."""

    model: Model
    tokenizer: Tokenizer
    ablated_heads: Collection[tuple[int, int]]
    settings: AnalysisSettings
    config: dict[str, Any]  # copied into each result, as the record of how it was made
    on_progress: OnProgress | None = None

    def analyze(self, subject: Subject, sampling: RunSettings | None = None) -> Analysis:
        """The analysis of ``subject``, with sampled runs if ``sampling`` is given.

        A prompt without a response needs ``sampling``, and is described by its first run.
        """
        if sampling is not None and subject.prompt is not None and subject.response is None:
            runs = self._sampled_runs(subject, sampling)
            return replace(runs[0], runs=runs)
        example, runs = self.encode(subject), []
        if sampling is not None:  # a report draws the heads of the given text only
            without_graphs = replace(self, settings=replace(self.settings, head_graphs=False))
            runs = without_graphs._sampled_runs(subject, sampling)
        [measurement] = self.measure([example])
        analysis = self.describe(example, measurement)
        text = subject.text if isinstance(subject.text, str) else analysis.text
        return replace(analysis, text=text, response=subject.response, runs=runs)

    def encode(self, subject: Subject) -> Example:
        """The subject's tokens, with the nodes of its graph as the wanted rows."""
        example: Example
        if subject.prompt is not None:
            response = "" if subject.response is None else subject.response
            example = encode_exchange(
                self.tokenizer,
                subject.prompt,
                response,
                tools=subject.tools,
                raw=subject.raw_prompt,
            )
        elif isinstance(subject.text, str):
            example = encode_text(self.tokenizer, subject.text)
        else:
            ids = token_ids(subject.text, "text")
            example = Example(ids, range(len(ids)))
        return self._with_nodes(example, subject)

    def measure(self, examples: Sequence[Example]) -> list[Measurement]:
        """The metrics of each example, computed in batches."""
        with ablated(self.model, self.ablated_heads):
            return measure(self.model, examples, self.settings, self.on_progress)

    def describe(self, example: Example, measurement: Measurement) -> Analysis:
        """An example's metrics together with its tokens and the settings."""
        ids = list(example.ids)
        # A model may have more embeddings than its tokenizer has names.
        tokens = [token or "" for token in self.tokenizer.convert_ids_to_tokens(ids)]
        wants_velocity = self.settings.calc_velocity and bool(example.rows)
        return Analysis(
            text=self.tokenizer.decode(ids),
            tokens=tokens,
            token_texts=token_texts(self.tokenizer, tokens),
            nodes=list(example.rows),
            ablated_heads=[list(head) for head in sorted(self.ablated_heads)],
            model_layers=len(Anatomy.of(self.model).blocks),
            layer_diagnostics=measurement.layers,
            head_diagnostics=measurement.heads,
            velocity_metrics=velocity_metrics(measurement.layers) if wants_velocity else {},
            config=dict(self.config),
            token_ids=ids,
        )

    def with_head_graphs(self, analysis: Analysis) -> Analysis:
        """``analysis`` with the graphs of its heads, from a second pass over its tokens.

        It comes back as it is if it has them, or if this model does not give its metrics.
        """
        heads = analysis.head_diagnostics
        if not heads or heads[0].graphs or not analysis.token_ids:
            return analysis
        graph = GraphSettings(**{f.name: analysis.config[f.name] for f in fields(GraphSettings)})
        depth = heads[-1].layer + 1
        settings = AnalysisSettings(
            graph, per_layer=False, per_head=True, head_graphs=True, num_layers_analyze=depth
        )
        ablations = [(layer, head) for layer, head in analysis.ablated_heads]
        study = replace(self, settings=settings, ablated_heads=ablations)
        try:
            [again] = study.measure([Example(analysis.token_ids, analysis.nodes)])
        except (InputError, ModelError):  # its tokens, heads or layers are another model's
            return analysis
        old, new = (np.concatenate([x.values for x in each]) for each in (heads, again.heads))
        if old.shape != new.shape or not np.allclose(old, new, atol=_SAME_METRICS, rtol=0):
            return analysis
        layers = (replace(b, values=a.values) for a, b in zip(heads, again.heads, strict=True))
        return replace(analysis, head_diagnostics=list(layers))

    def _with_nodes(self, example: Example, subject: Subject) -> Example:
        length, span = len(example.ids), subject.token_span
        check_length(self.model, length, self.settings.max_length)
        if span is None and subject.indices is None:
            span = example.rows[0], length
        return Example(example.ids, select_nodes(length, span, subject.indices))

    def _sampled_runs(self, subject: Subject, sampling: RunSettings) -> list[Analysis]:
        """A text is analysed together with each continuation; of a prompt, only each answer is."""
        if subject.prompt is None:
            start = list(self.encode(subject).ids)
        else:
            start = encode_prompt(
                self.tokenizer, subject.prompt, tools=subject.tools, raw=subject.raw_prompt
            )
        seeds = [sampling.seed * _SEED_STRIDE + run for run in range(sampling.runs)]
        continuations = []
        with ablated(self.model, self.ablated_heads):
            for first in range(0, len(seeds), self.settings.batch_size):
                batch = seeds[first : first + self.settings.batch_size]
                continuations += generate(
                    self.model,
                    self.tokenizer,
                    [start] * len(batch),
                    max_new_tokens=sampling.max_new_tokens,
                    min_new_tokens=min(2, sampling.max_new_tokens),  # the smallest graph
                    temperature=sampling.temperature,
                    seed=batch,
                )
        first_node = 0 if subject.prompt is None else len(start)
        whole = [Example(start + c, range(first_node, len(start) + len(c))) for c in continuations]
        examples = [self._with_nodes(example, subject) for example in whole]
        runs = zip(examples, self.measure(examples), continuations, strict=True)
        return [
            replace(self.describe(example, measured), response=self.tokenizer.decode(continuation))
            for example, measured, continuation in runs
        ]
