"""A built-in trace's prompt, run again on its model, with its nodes as sites to patch."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from graph_skel.causal.intervention import trace_of
from graph_skel.errors import GraphFormatError
from graph_skel.graph import AttributionGraph
from graph_skel.models.patching import Patch, in_batches, run_patched
from graph_skel.models.transformer import Readout, Transformer
from graph_skel.models.vocabulary import Vocabulary
from graph_skel.traces import Target
from graph_skel.tracing.contrast.pair import OnePair, Pair
from graph_skel.tracing.settings import check_text
from graph_skel.tracing.tracer import Tracer

TOP_TOKENS = 5


class Replay:
    """The model on a trace's prompt. A model that gives other values than the file is refused.

    With the ``token_ids`` of another prompt, it is the model on that one, for the same target.
    """

    def __init__(
        self,
        graph: AttributionGraph,
        vocabulary: Vocabulary,
        transformer: Transformer,
        token_ids: Sequence[int] | None = None,
    ) -> None:
        self.graph, self.trace = graph, trace_of(graph)
        self.vocabulary, self.transformer = vocabulary, transformer
        self.measure = self.trace.baseline.measure if self.trace.baseline else "logit"
        self.embeddings = transformer.embed(token_ids or self.trace.token_ids)[None]
        self.run = transformer.run(self.embeddings)
        self.readout = Readout(transformer, self.target, measure=self.measure, reference=self.run)
        self.score = float(self.readout(self.run))
        self.probabilities = transformer.next_logits(self.run)[0].softmax(-1)
        if token_ids is None:
            self._require_same_model()

    @cached_property
    def target(self) -> Target:
        """That of the top logit."""
        if self.trace.targets:
            target = self.trace.targets[0]
        else:
            top = self.graph.top_logit
            target = Target(self.graph.outputs[top], (int(self.graph.features[top]),))
        self.vocabulary.check_known([*target.tokens, *target.against])
        return target

    @cached_property
    def pair(self) -> OnePair:
        """The prompt and its baseline, for a trace that has one."""
        baseline_ids = self.trace.baseline.token_ids if self.trace.baseline else ()
        self.vocabulary.check(baseline_ids)
        pair = Pair(self.trace.token_ids, baseline_ids, self.target)
        return OnePair(self.transformer, pair, self.measure)

    def sites(self, nodes: Sequence[int], graph: AttributionGraph | None = None) -> Tensor:
        """Sublayer, position and index of these heads and neurons, by default of our own graph."""
        graph, rows = graph or self.graph, np.array(nodes, np.intp)
        sublayers = 2 * graph.layers[rows] + ~graph.is_head[rows]
        sites = np.stack([sublayers, graph.positions[rows], graph.indices[rows]], axis=1)
        steps, length = self.run.steps, len(trace_of(graph).token_ids)
        for number, position, index in sites.tolist():
            if not (
                0 <= number < len(steps)
                and 0 <= position < length
                and 0 <= index < steps[number].units.shape[2]
            ):
                raise self._another_model()
        return torch.as_tensor(sites, device=self.transformer.device)

    def outcomes(self, sets: Sequence[Tensor]) -> tuple[list[float], Tensor]:
        """The target's score without each set of sites, and the probabilities, ``(sets, tokens)``.

        The sites take their values on the baseline, or without one are zeroed.
        """
        if self.trace.baseline:
            batch = self.pair.batch
            transformer, embeddings, source, scale = (
                self.pair.transformer,
                batch.embeddings,
                batch.units,
                1,
            )
        else:
            transformer, embeddings, source, scale = (
                self.transformer,
                self.embeddings,
                self.run.units,
                0,
            )
        scores, logits = [], []
        for part in in_batches(len(sets), embeddings.shape[1]):
            trials = [[Patch(sites, source, scale)] for sites in sets[part]]
            run = run_patched(transformer, embeddings, trials)
            scores += self.readout(run).tolist()
            logits.append(self.transformer.next_logits(run))
        return scores, torch.cat(logits).softmax(-1)

    def encode(self, prompt: str, name: str) -> list[int]:
        """The tokens of another prompt, in the trace's chat template and before its response."""
        check_text(prompt, name)
        text = self.vocabulary.as_chat(prompt) if self.trace.chat else prompt
        return self.vocabulary.encode(text + self.trace.response)

    def target_probability(self, probabilities: Tensor) -> float:
        return float(probabilities[list(self.target.tokens)].sum())

    def top_tokens(self, probabilities: Tensor) -> tuple[tuple[str, float], ...]:
        """The likeliest tokens, each with its probability."""
        values, tokens = probabilities.topk(TOP_TOKENS)
        return tuple(zip(map(self.vocabulary.text, tokens.tolist()), values.tolist(), strict=True))

    def _require_same_model(self) -> None:
        graph = self.graph
        neurons = np.flatnonzero(graph.is_feature & ~np.isnan(graph.activations)).tolist()
        found = [
            float(self.run.steps[number].units[0, position, index])
            for number, position, index in self.sites(neurons).tolist()
        ]
        stated = graph.activations[neurons].tolist()
        if self.trace.baseline:
            found += [self.pair.score, self.pair.baseline_score]
            stated += self.trace.baseline.scores
        if not np.allclose(found, stated, rtol=0.01, atol=0.005):
            raise self._another_model()

    def _another_model(self) -> GraphFormatError:
        return GraphFormatError(
            f"this model does not give the values in {self.graph.name}, so it is not the model "
            "that was traced; name that one with `model`"
        )


@contextmanager
def replaying(
    graph: AttributionGraph,
    model: Tracer | str | os.PathLike[str] | None,
    device: str | None,
    device_map: str | None,
    more: int = 0,
) -> Iterator[Replay]:
    """A `Replay` with room for ``more`` tokens. ``model`` is by default the one in the graph."""
    trace = trace_of(graph)
    tracer = as_tracer(trace.model if model is None else model, device, device_map)
    longest = max(trace.token_ids, trace.baseline.token_ids if trace.baseline else (), key=len)
    for token_ids in (trace.token_ids, longest):
        tracer.vocabulary.check(token_ids)
    with tracer.running(longest, more) as transformer:
        yield Replay(graph, tracer.vocabulary, transformer)


def as_tracer(
    model: Tracer | str | os.PathLike[str], device: str | None, device_map: str | None
) -> Tracer:
    return (
        model if isinstance(model, Tracer) else Tracer(model, device=device, device_map=device_map)
    )
