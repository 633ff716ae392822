"""``graph-skel trace``, and the tracing flags that it shares with ``run``."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from graph_skel.cli.console import progress_bar, say
from graph_skel.cli.flags import flags_for
from graph_skel.errors import OptionError
from graph_skel.faithfulness import Measure
from graph_skel.tracing import TraceSettings, write_trace

MODEL_HELP = {
    "device": "Where to run the model: cpu, cuda, cuda:1.  [default: the GPU if there is one]",
    "device_map": "Spread the model over several GPUs: auto, balanced or sequential.",
}
MEASURE_HELP = "The score: the difference of logits or of probabilities, or the KL divergence."
_HELP = MODEL_HELP | {
    "target": "Explain this token. Repeat it for a set.  [default: the likeliest tokens]",
    "against": "Explain the target's logit less this token's. Repeat it for a set.",
    "baseline": "A second prompt. Explain why the two differ, with attention heads.",
    "chat": "Put the prompt, as a user's message, into the model's chat template.",
    "response": "An answer to the prompt. Explain --target where it first stands in there.",
    "baseline_response": "The baseline's own answer.  [default: --response follows both]",
    "model": "Hugging Face name or folder of the model to trace.  [default: gpt2]",
    "tracer": "Trace the model's own MLP neurons, or transcoder features with circuit-tracer.",
    "transcoders": "The transcoder set for circuit-tracer, such as gemma.",
    "desired_logit_prob": "Explain the likeliest next tokens until they reach this probability.",
    "max_n_logits": "Explain at most this many next tokens.",
    "max_feature_nodes": "Attribute at most this many neurons or features.  [default: 8192, or "
    "circuit-tracer's own]",
    "graph_batch_size": "Nodes in each backward pass. Lower it to save memory.",
    "node_threshold": "Keep the nodes that hold this share of the effect on the logits.  "
    "[default: 0.5, or circuit-tracer's own]",
    "edge_threshold": "Keep the links that hold this share of the influence on the logits.  "
    "[default: 0.8; 0.98 with --baseline; or circuit-tracer's own]",
    "all_neurons": "Also consider the first layer's neurons and those that are always on.",
    "backend": "For circuit-tracer: transformerlens or nnsight.",
    "dtype": "For circuit-tracer: float32, bfloat16 or float16.",
    "offload": "For circuit-tracer: move idle weights to cpu or disk.",
    "lazy_encoder": "For circuit-tracer: read encoder weights only when they are needed.",
}
with_trace_flags = flags_for("tracing", TraceSettings, _HELP)


@with_trace_flags
def trace(
    prompt: Annotated[str, typer.Option(help="The text whose next token is to be explained.")],
    size: Annotated[
        int | None,
        typer.Option(help="With --baseline, the heads and neurons to choose.  [default: 40]"),
    ] = None,
    output_dir: Annotated[Path, typer.Option(help="Where to write the graph.")] = Path(),
    *,
    tracing: TraceSettings,
    measure: Annotated[Measure, typer.Option(help=MEASURE_HELP)] = "logit",
) -> None:
    """Write the attribution graph of a prompt, and print its path."""
    if size is not None and tracing.baseline is None:
        raise OptionError("--size needs --baseline here; `graph-skel run` sizes any skeleton")
    settings = replace(tracing, size=size, measure=measure)
    with progress_bar("Tracing") as progress:
        path = write_trace(prompt, output_dir, settings, progress=progress)
    say(str(path))
