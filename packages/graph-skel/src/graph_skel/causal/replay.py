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
from graph_skel.traces import Target
from graph_skel.tracing.contrast.pair import Pair
from graph_skel.tracing.tracer import Tracer

TOP_TOKENS = 5


class Replay:
    """The model on a trace's prompt. A model that gives other values than the file is refused."""

    def __init__(self, graph: AttributionGraph, tracer: Tracer, transformer: Transformer) -> None:
        self.graph, self.trace = graph, trace_of(graph)
        self.vocabulary, self.transformer = tracer.vocabulary, transformer
        self.embeddings = transformer.embed(self.trace.token_ids)
        self.run = transformer.run(self.embeddings[None])
        self.readout = Readout(transformer, self.target)
        self.score = float(self.readout(self.run))
        self.probabilities = transformer.next_logits(self.run)[0].softmax(-1)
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
    def pair(self) -> Pair:
        """The prompt and its baseline, for a trace that has one."""
        baseline_ids = self.trace.baseline.token_ids if self.trace.baseline else ()
        self.vocabulary.check(baseline_ids)
        return Pair(self.transformer, self.trace.token_ids, baseline_ids, lambda _: self.target)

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

    def outcomes(self, trials: Sequence[Sequence[Patch]]) -> tuple[list[float], Tensor]:
        """The target's score under each trial, and the probabilities, ``(trials, vocabulary)``."""
        scores, logits = [], []
        for batch in in_batches(len(trials), len(self.embeddings)):
            run = run_patched(self.transformer, self.embeddings, trials[batch])
            scores += self.readout(run).tolist()
            logits.append(self.transformer.next_logits(run))
        return scores, torch.cat(logits).softmax(-1)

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
    if not isinstance(model, Tracer):
        model = Tracer(
            trace.model if model is None else model, device=device, device_map=device_map
        )
    model.vocabulary.check(trace.token_ids)
    with model.running(trace.token_ids, more) as transformer:
        yield Replay(graph, model, transformer)
