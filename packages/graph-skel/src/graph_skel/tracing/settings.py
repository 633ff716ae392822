"""What to trace with, and how much of the graph to keep."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

from graph_skel.errors import OptionError

DEFAULT_MODEL = "openai-community/gpt2"
#: The links among n neurons are a dense matrix before pruning: 1 GB at this size.
MAX_FEATURE_NODES = 16_384
MAX_LOGITS = 100

Tracer: TypeAlias = Literal["neurons", "circuit-tracer"]
#: Told how many nodes have been attributed, and of how many.
Progress: TypeAlias = Callable[[int, int], None]


@dataclass(frozen=True)
class TraceSettings:
    """The options of `write_trace`. Each is also a flag of ``graph-skel trace`` and ``run``."""

    model: str | None = None
    """A Hugging Face name or a folder. By default gpt2, or the transcoders' own model."""
    device: str | None = None
    """By default CUDA if there is one, else the CPU."""
    tracer: Tracer = "neurons"
    transcoders: str | None = None
    """The transcoder set, for circuit-tracer."""
    desired_logit_prob: float = 0.95
    max_n_logits: int = 10
    max_feature_nodes: int = 8192
    graph_batch_size: int = 256
    node_threshold: float = 0.5
    edge_threshold: float = 0.8
    all_neurons: bool = False
    """Whether first-layer and background neurons may become nodes too."""

    def __post_init__(self) -> None:
        if self.tracer not in get_args(Tracer):
            raise OptionError(f'--tracer is "{self.tracer}"; expected neurons or circuit-tracer')
        if (self.tracer == "circuit-tracer") != bool(self.transcoders):
            raise OptionError("--tracer circuit-tracer and --transcoders NAME go together")
        if self.all_neurons and self.tracer != "neurons":
            raise OptionError("--all_neurons is an option of the built-in tracer")
        for name in ("desired_logit_prob", "node_threshold", "edge_threshold"):
            if not 0 < (value := getattr(self, name)) <= 1:
                raise OptionError(f"--{name} is {value}; it must be above 0 and at most 1")
        for name in ("max_n_logits", "max_feature_nodes", "graph_batch_size"):
            if (value := getattr(self, name)) < 1:
                raise OptionError(f"--{name} is {value}; it must be at least 1")
        for name, limit in (("max_n_logits", MAX_LOGITS), ("max_feature_nodes", MAX_FEATURE_NODES)):
            if self.tracer == "neurons" and (value := getattr(self, name)) > limit:
                raise OptionError(f"--{name} is {value:,}; the limit is {limit:,}")
