"""From a prompt to an attribution graph. Torch is imported only when the built-in tracer runs."""

from pathlib import Path
from typing import TYPE_CHECKING

from graph_skel.errors import OptionError
from graph_skel.files import as_path, prepare_folder
from graph_skel.model_names import DEFAULT_MODEL
from graph_skel.tracing.settings import Progress, TraceSettings, check_text

if TYPE_CHECKING:
    from graph_skel.tracing.tracer import Tracer

__all__ = ["TraceSettings", "load_tracer", "write_trace"]


def write_trace(
    prompt: str,
    folder: str | Path = ".",
    settings: TraceSettings | None = None,
    *,
    progress: Progress | None = None,
    tracer: "Tracer | None" = None,
) -> Path:
    """Load a model, trace one prompt and write the graph. For several prompts, use a `Tracer`.

    Args:
        prompt: The text whose next token is to be explained.
        folder: Where to write the graph's JSON.
        settings: The model, the target and the rest. By default gpt2's likeliest tokens.
        progress: Called with the steps done and their total.
        tracer: The model, if it is loaded already.

    Returns:
        The file's path. It is named after the prompt and a digest of the settings.
    """
    settings = TraceSettings() if settings is None else settings
    if not isinstance(settings, TraceSettings):
        raise OptionError(f"settings must be TraceSettings, not {type(settings).__name__}")
    check_text(prompt)
    prepare_folder(folder := as_path(folder))
    if settings.tracer == "circuit-tracer":
        from graph_skel.tracing.circuit_tracer import trace_transcoders

        graph = trace_transcoders(prompt, settings)
    else:
        graph = (tracer or load_tracer(settings)).trace(prompt, settings, progress=progress)
    return graph.save(folder / f"{graph.name}.json")


def load_tracer(settings: TraceSettings) -> "Tracer":
    """The built-in tracer, with the model that ``settings`` name."""
    from graph_skel.tracing.tracer import Tracer

    model = settings.model or DEFAULT_MODEL
    return Tracer(model, device=settings.device, device_map=settings.device_map)
