"""Analysing texts, answers to prompts, and sampled continuations."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from spectral_trust.analysis.measure import measure
from spectral_trust.analysis.results import Result, summarize_runs
from spectral_trust.capture import (
    Example,
    Prompt,
    check_length,
    encode_exchange,
    encode_prompt,
    encode_text,
    generate,
)
from spectral_trust.capture.encoding import token_ids, token_texts
from spectral_trust.capture.instrumenter import LLMInstrumenter
from spectral_trust.errors import InputError
from spectral_trust.graphs import select_nodes
from spectral_trust.metrics.velocity import velocity_metrics

# Spaces the seeds of two configs' runs apart, so that seed 1 does not repeat runs of seed 0.
_SEED_STRIDE = 1_000_003


@dataclass(frozen=True)
class Request:
    """What to analyse: a text, its token ids, or a prompt's response; and which of its tokens."""

    text: str | Sequence[int] | None = None
    prompt: Prompt | None = None
    response: str | None = None
    tools: Sequence[dict[str, Any]] | None = None
    token_span: Sequence[int] | None = None
    indices: Sequence[int] | None = None

    def __post_init__(self) -> None:
        if (self.text is None) == (self.prompt is None):
            raise InputError("give either a text or a prompt")
        if self.prompt is None and (self.response is not None or self.tools):
            raise InputError("a response or tools need a prompt, not a text")


def encode(instrumenter: LLMInstrumenter, request: Request) -> Example:
    """The request's tokens, with the nodes of its graph as the wanted rows."""
    tokenizer = instrumenter.loaded()[1]
    if request.prompt is not None:
        response = "" if request.response is None else request.response
        example = encode_exchange(tokenizer, request.prompt, response, tools=request.tools)
    elif isinstance(request.text, str):
        example = encode_text(tokenizer, request.text)
    else:
        ids = token_ids(request.text, "text")
        example = Example(ids, range(len(ids)))
    return _with_nodes(instrumenter, example, request)


def _with_nodes(instrumenter: LLMInstrumenter, example: Example, request: Request) -> Example:
    config, length = instrumenter.config, len(example.ids)
    check_length(instrumenter.model, length, config.max_length)
    span, indices = request.token_span, request.indices
    if span is None and indices is None:
        indices = config.subgraph_indices
        if indices is None:
            span = example.rows[0], length
    return Example(example.ids, select_nodes(length, span, indices))


def analyze(instrumenter: LLMInstrumenter, request: Request, *, sample: bool) -> Result:
    """One request's result; with ``sample``, or without a response, also sampled runs."""
    unanswered = request.prompt is not None and request.response is None
    given = None if unanswered else encode(instrumenter, request)
    runs = _sampled_runs(instrumenter, request) if sample or unanswered else []
    result = dict(runs[0]) if given is None else analyze_examples(instrumenter, [given])[0]
    if isinstance(request.text, str):
        result["text"] = request.text
    if request.response is not None:
        result["response"] = request.response
    if runs:
        result |= {"runs": runs, "run_summary": summarize_runs(runs)}
    return result


def analyze_examples(instrumenter: LLMInstrumenter, examples: Sequence[Example]) -> list[Result]:
    """The result of each encoded text, computed in padded batches."""
    config = instrumenter.config
    with instrumenter.running() as model:
        measured = measure(model, examples, config, layers=True, heads=config.per_head)
    settings = config.to_dict() | {
        "model_name": model.name_or_path or type(model).__name__,
        "device": str(model.device),
        "torch_dtype": str(model.dtype).removeprefix("torch."),
    }
    results = []
    for example, measurement in zip(examples, measured, strict=True):
        ids = list(example.ids)
        # A model may have more embeddings than its tokenizer has names.
        tokens = [token or "" for token in instrumenter.tokenizer.convert_ids_to_tokens(ids)]
        result: Result = {
            "text": instrumenter.tokenizer.decode(ids),
            "tokens": tokens,
            "token_texts": token_texts(instrumenter.tokenizer, tokens),
            "nodes": list(example.rows),
            "ablated_heads": [list(head) for head in sorted(instrumenter.ablations)],
            "layer_diagnostics": measurement.layers,
            "head_diagnostics": measurement.heads,
            "velocity_metrics": velocity_metrics(measurement.layers)
            if config.calc_velocity
            else {},
            "config": dict(settings),
        }
        if config.save_attention or config.save_activations:
            outputs = result["model_outputs"] = instrumenter.process_ids(ids)
            if not config.save_attention:
                del outputs["attentions"]
            if not config.save_activations:
                del outputs["hidden_states"]
        results.append(result)
    return results


def _sampled_runs(instrumenter: LLMInstrumenter, request: Request) -> list[Result]:
    """A text is analysed together with each continuation; of a prompt, only each answer is."""
    config, tokenizer = instrumenter.config, instrumenter.loaded()[1]
    if request.prompt is None:
        start = list(encode(instrumenter, request).ids)
    else:
        start = encode_prompt(tokenizer, request.prompt, tools=request.tools)
    seeds = [config.seed * _SEED_STRIDE + run for run in range(config.runs)]
    continuations = []
    with instrumenter.running() as model:
        for first in range(0, config.runs, config.batch_size):
            batch = seeds[first : first + config.batch_size]
            continuations += generate(
                model,
                tokenizer,
                [start] * len(batch),
                max_new_tokens=config.max_new_tokens,
                min_new_tokens=min(2, config.max_new_tokens),  # the smallest graph
                temperature=config.temperature,
                seed=batch,
            )
    first_node = 0 if request.prompt is None else len(start)
    whole = [Example(start + c, range(first_node, len(start) + len(c))) for c in continuations]
    runs = analyze_examples(instrumenter, [_with_nodes(instrumenter, e, request) for e in whole])
    return [
        run | {"response": tokenizer.decode(continuation)}
        for run, continuation in zip(runs, continuations, strict=True)
    ]
