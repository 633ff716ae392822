"""Tracing over transcoder features, by running circuit-tracer's own command line.

It pins an older transformers than ours, so it cannot be imported here.
"""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from graph_skel.errors import GraphFormatError, GraphSkelError, OptionError
from graph_skel.graph import AttributionGraph, parse_graph
from graph_skel.tracing.settings import TraceSettings, trace_name

#: Names the executable, where it is not on the PATH.
PROGRAM_VARIABLE = "GRAPH_SKEL_CIRCUIT_TRACER"
INSTALL_URL = "https://github.com/decoderesearch/circuit-tracer#installation"


def trace_transcoders(prompt: str, settings: TraceSettings) -> AttributionGraph:
    """The graph that circuit-tracer writes for this prompt. Unset options keep its defaults."""
    slug, environment = trace_name(prompt, settings), _environment(settings.device)
    name = os.environ.get(PROGRAM_VARIABLE) or "circuit-tracer"
    if not (program := shutil.which(name)):
        raise GraphSkelError(
            f"{name} was not found. Install circuit-tracer in an environment of its own "
            f"({INSTALL_URL}), and put its executable on the PATH or in {PROGRAM_VARIABLE}"
        )
    with tempfile.TemporaryDirectory() as folder:
        options = {
            "prompt": prompt,
            "transcoder_set": settings.transcoders,
            "model": settings.model,
            "slug": slug,
            "graph_file_dir": folder,
            "desired_logit_prob": settings.desired_logit_prob,
            "max_n_logits": settings.max_n_logits,
            "max_feature_nodes": settings.max_feature_nodes,
            "batch_size": settings.graph_batch_size,
            "node_threshold": settings.node_threshold,
            "edge_threshold": settings.edge_threshold,
            "backend": settings.backend,
            "dtype": settings.dtype,
            "offload": settings.offload,
        }
        # With "=", a prompt that starts with a dash is not taken for a flag.
        flags = [f"--{flag}={value}" for flag, value in options.items() if value is not None]
        flags += ["--lazy-encoder"] if settings.lazy_encoder else []
        finished = subprocess.run(
            [program, "attribute", *flags],
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
        output = Path(folder) / f"{slug}.json"
        if finished.returncode or not output.is_file():
            raise GraphSkelError(
                f"circuit-tracer wrote no graph (exit status {finished.returncode}): "
                + _cause(finished.stderr)
            )
        data = output.read_bytes()
    try:
        return parse_graph(data, slug)
    except GraphFormatError as error:
        raise GraphFormatError(f"circuit-tracer's graph: {error}") from None


def _environment(device: str | None) -> dict[str, str]:
    """Ours, less the path to our packages. circuit-tracer takes the first GPU that it sees."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    if device == "cpu":
        environment["CUDA_VISIBLE_DEVICES"] = ""
    elif numbered := re.fullmatch(r"cuda:(\d+)", device or ""):
        visible, number = environment.get("CUDA_VISIBLE_DEVICES"), int(numbered[1])
        chosen = [str(number)] if visible is None else visible.split(",")[number : number + 1]
        if not any(chosen):
            raise OptionError(f'CUDA_VISIBLE_DEVICES is "{visible}", so there is no {device}')
        environment["CUDA_VISIBLE_DEVICES"] = chosen[0]
    elif device not in (None, "cuda"):
        raise OptionError(f'`device` is "{device}"; circuit-tracer runs on cpu, cuda or cuda:N')
    return environment


def _cause(log: str) -> str:
    """The line that names the last exception, or else the last line."""
    lines = re.findall(r"^[\w.]+(?:Error|Exception): .*", log, re.MULTILINE)
    return (lines or log.strip().splitlines() or ["it gave no reason"])[-1]
