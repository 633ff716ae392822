"""``graph-skel trace``, and the tracing flags that it shares with ``run``."""

from pathlib import Path
from typing import Annotated

import typer

from graph_skel.cli.console import say
from graph_skel.cli.flags import flags_for
from graph_skel.tracing import TraceSettings, write_trace

_HELP = {
    "model": "Hugging Face name or folder of the model to trace.  [default: gpt2]",
    "device": "Where to trace: cpu, cuda, cuda:1.  [default: cuda if there is one]",
    "tracer": "Trace the model's own MLP neurons, or transcoder features with circuit-tracer.",
    "transcoders": "The transcoder set for circuit-tracer, such as gemma.",
    "desired_logit_prob": "Explain the likeliest next tokens until they reach this probability.",
    "max_n_logits": "Explain at most this many next tokens.",
    "max_feature_nodes": "Attribute at most this many neurons or features.",
    "graph_batch_size": "Nodes in each backward pass. Lower it to save memory.",
    "node_threshold": "Keep the nodes that hold this share of the effect on the logits.",
    "edge_threshold": "Keep the links that hold this share of the influence on the logits.",
    "all_neurons": "Also consider the first layer's neurons and those that are always on.",
}
with_trace_flags = flags_for("tracing", TraceSettings, _HELP)


def traced(prompt: str, folder: Path, settings: TraceSettings) -> Path:
    """`write_trace`, with a progress bar where standard error is a terminal."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Tracing", total=None)
        return write_trace(
            prompt,
            folder,
            settings,
            progress=lambda done, total: bar.update(task, completed=done, total=total),
        )


@with_trace_flags
def trace(
    prompt: Annotated[str, typer.Option(help="The text whose next token is to be explained.")],
    output_dir: Annotated[Path, typer.Option(help="Where to write the graph.")] = Path(),
    *,
    tracing: TraceSettings,
) -> None:
    """Write the attribution graph of a prompt, and print its path."""
    say(str(traced(prompt, output_dir, tracing)))
