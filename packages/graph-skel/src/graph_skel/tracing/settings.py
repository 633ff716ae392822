"""What to trace, with what, and how much of the graph to keep."""

import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import Literal, TypeAlias, get_args

from graph_skel.errors import OptionError
from graph_skel.faithfulness import Measure

#: The links among n neurons are a dense matrix before pruning: 1 GB at this size.
MAX_FEATURE_NODES = 16_384
MAX_LOGITS = 100
#: With a baseline. Neuronpedia pins at most 200 nodes, embeddings and the logit among them.
DEFAULT_SIZE, MAX_SIZE = 40, 180
#: The most heads and neurons in the circuit of a task, and the share of its pairs held out.
MAX_TASK_SIZE, HELD_OUT = 2000, 0.25

TracerName: TypeAlias = Literal["neurons", "circuit-tracer"]
#: Told how many steps of a trace are done, and of how many.
Progress: TypeAlias = Callable[[int, int], None]

_BUILT_IN_ONLY = "target", "against", "baseline", "chat", "response", "device_map", "all_neurons"
_CIRCUIT_TRACER_ONLY = "backend", "dtype", "offload", "lazy_encoder"
_WITHOUT_BASELINE_ONLY = "node_threshold", "max_feature_nodes", "all_neurons"


@dataclass(frozen=True)
class TraceSettings:
    """The options of a trace. Each is also a flag of ``graph-skel trace`` and ``run``.

    A threshold or limit that is None is left to the tracer.
    """

    model: str | None = None
    """A Hugging Face name or a folder. By default gpt2, or the transcoders' own model."""
    device: str | None = None
    """By default the GPU if there is one, else the CPU."""
    tracer: TracerName = "neurons"
    transcoders: str | None = None
    """The transcoder set, for circuit-tracer."""
    desired_logit_prob: float = 0.95
    max_n_logits: int = 10
    max_feature_nodes: int | None = None
    graph_batch_size: int = 256
    node_threshold: float | None = None
    edge_threshold: float | None = None
    all_neurons: bool = False
    """Whether first-layer and background neurons may become nodes too."""
    target: list[str] | None = None
    """The word or words to explain. By default the likeliest next tokens."""
    against: list[str] | None = None
    """The word or words whose logit is taken off the target's."""
    baseline: str | None = None
    """A second prompt. The graph then explains why the two differ."""
    size: int | None = None
    """With a baseline, how many heads and neurons to choose. By default `DEFAULT_SIZE`."""
    chat: bool = False
    """Whether the prompt is a user's message, to be put into the model's chat template."""
    response: str | None = None
    """An answer to the prompt. The target is explained where it first stands in there."""
    device_map: str | None = None
    backend: str | None = None
    """This and the next three go to circuit-tracer as they are."""
    dtype: str | None = None
    offload: str | None = None
    lazy_encoder: bool = False
    baseline_response: str | None = field(default=None, repr=False)
    """The baseline's own answer. By default `response` follows both prompts."""
    measure: Measure = field(default="logit", repr=False)
    """With a baseline, what scores a target: the difference of logits or of probabilities, or the
    KL divergence from the prompt's own prediction."""

    def __post_init__(self) -> None:
        if self.tracer not in get_args(TracerName):
            raise OptionError(f'`tracer` is "{self.tracer}"; expected neurons or circuit-tracer')
        for name in ("target", "against"):
            words = getattr(self, name)
            listed = [words] if isinstance(words, str) else words
            object.__setattr__(self, name, self._typed(name, listed, list[str] | None) or None)
        for name, kind in TraceSettings.__annotations__.items():
            if name != "model":  # which may be a Path
                self._typed(name, getattr(self, name), kind)
        self._check_combination()
        self._check_ranges()

    @staticmethod
    def _typed(name: str, value: object, kind: object) -> object:
        import msgspec  # late, so that --help stays quick

        try:
            # A NumPy number is as good as Python's.
            return msgspec.convert(getattr(value, "tolist", lambda: value)(), kind)
        except (msgspec.ValidationError, UnicodeError) as error:
            raise OptionError(f"`{name}` is {value!r}: {error}") from None

    def _check_combination(self) -> None:
        if (self.tracer == "circuit-tracer") != bool(self.transcoders):
            raise OptionError('`tracer="circuit-tracer"` and `transcoders` go together')
        if self.tracer == "neurons":
            self._refuse(_CIRCUIT_TRACER_ONLY, 'is an option of `tracer="circuit-tracer"`')
        else:
            self._refuse(_BUILT_IN_ONLY, "is an option of the built-in tracer")
        if self.baseline is not None:
            self._refuse(_WITHOUT_BASELINE_ONLY, "has no meaning with `baseline`; use `size`")
        elif self.measure != "logit":
            raise OptionError("`measure` needs a `baseline`")
        if not self.target:
            self._refuse(("against", "response"), "needs a `target`")
        if self.baseline is None or self.response is None:
            self._refuse(("baseline_response",), "needs a `baseline` and a `response`")

    def _refuse(self, names: tuple[str, ...], reason: str) -> None:
        for name in names:
            if getattr(self, name) not in (None, False):
                raise OptionError(f"`{name}` {reason}")

    def _check_ranges(self) -> None:
        for name in ("desired_logit_prob", "node_threshold", "edge_threshold"):
            if (value := getattr(self, name)) is not None and not 0 < value <= 1:
                raise OptionError(f"`{name}` is {value}; it must be above 0 and at most 1")
        limits = {"max_n_logits": MAX_LOGITS, "max_feature_nodes": MAX_FEATURE_NODES}
        limits |= {} if self.baseline is None else {"size": MAX_SIZE}
        for name in (*limits, "graph_batch_size"):
            if (value := getattr(self, name)) is None:
                continue
            if value < 1:
                raise OptionError(f"`{name}` is {value}; it must be at least 1")
            if self.tracer == "neurons" and value > limits.get(name, value):
                raise OptionError(f"`{name}` is {value:,}; the limit is {limits[name]:,}")


def check_task_options(size: object, held_out: object, seed: object) -> None:
    """Refuse options of `Tracer.find_circuit` that are out of range."""
    if size is not None and not (isinstance(size, Integral) and 1 <= int(size) <= MAX_TASK_SIZE):
        raise OptionError(f"`size` is {size!r}; a task's circuit has 1 to {MAX_TASK_SIZE:,} nodes")
    if not (isinstance(held_out, Real) and 0 < float(held_out) < 1):
        raise OptionError(f"`held_out` is {held_out!r}; expected a share between 0 and 1")
    if not (isinstance(seed, Integral) and int(seed) >= 0):
        raise OptionError(f"`seed` is {seed!r}; expected a whole number, 0 or more")


def check_text(text: object, name: str = "prompt") -> None:
    """Refuse a prompt, baseline or response that no tokenizer could take."""
    if not isinstance(text, str):
        raise OptionError(f"the {name} must be text, not {type(text).__name__}")
    if not text:
        raise OptionError(f"the {name} is empty")
    if re.search("[\0\ud800-\udfff]", text):
        raise OptionError(f"the {name} holds bytes that are not UTF-8 text")


def trace_name(prompt: str, settings: TraceSettings, *more: object) -> str:
    """The graph's slug and file stem. A digest keeps one trace from replacing a different one.

    >>> trace_name("The opposite of hot is", TraceSettings())[:-6]
    'the-opposite-of-hot-is-'
    """
    words = "-".join(re.findall("[a-z0-9]+", prompt.lower())[:6])[:40].rstrip("-")
    size = None if settings.baseline is None else settings.size or DEFAULT_SIZE
    deciding = replace(settings, device=None, device_map=None, graph_batch_size=1, size=size)
    # These are not in the repr, so that a trace without them has the name that it had in 0.2.0.
    more += (settings.baseline_response,) if settings.baseline_response else ()
    more += (settings.measure,) if settings.measure != "logit" else ()
    digest = hashlib.sha256(ascii((prompt, deciding, *more)).encode()).hexdigest()[:6]
    return f"{words or 'prompt'}-{digest}"
