"""From a prompt to an attribution graph. Torch is imported only when the built-in tracer runs."""

import hashlib
import re
from dataclasses import replace
from pathlib import Path

from graph_skel.errors import OptionError
from graph_skel.files import prepare_folder, write_atomically
from graph_skel.tracing.settings import DEFAULT_MODEL, Progress, TraceSettings

__all__ = ["TraceSettings", "trace_name", "write_trace"]


def write_trace(
    prompt: str,
    folder: str | Path = ".",
    settings: TraceSettings | None = None,
    *,
    progress: Progress | None = None,
) -> Path:
    """Trace the next token of ``prompt``, and write the graph's JSON into ``folder``."""
    settings = settings or TraceSettings()
    if not prompt:
        raise OptionError("the prompt is empty")
    if re.search("[\0\ud800-\udfff]", prompt):
        raise OptionError("the prompt holds bytes that are not UTF-8 text")
    name = trace_name(prompt, settings)
    prepare_folder(folder)
    if settings.tracer == "circuit-tracer":
        from graph_skel.tracing.circuit_tracer import trace_transcoders

        data = trace_transcoders(prompt, settings, name)
    else:
        from graph_skel.tracing.models import load_model
        from graph_skel.tracing.neurons import trace_neurons

        model = load_model(settings.model or DEFAULT_MODEL, settings.device)
        data = trace_neurons(model, prompt, settings, progress=progress)
    return write_atomically(Path(folder) / f"{name}.json", data)


def trace_name(prompt: str, settings: TraceSettings) -> str:
    """The graph's slug and file stem. A digest keeps one trace from replacing a different one.

    >>> trace_name("The opposite of hot is", TraceSettings())[:-6]
    'the-opposite-of-hot-is-'
    """
    words = "-".join(re.findall("[a-z0-9]+", prompt.lower())[:6])[:40].rstrip("-")
    deciding = replace(settings, device=None, graph_batch_size=1)
    digest = hashlib.sha256(f"{prompt!r} {deciding!r}".encode()).hexdigest()[:6]
    return f"{words or 'prompt'}-{digest}"
