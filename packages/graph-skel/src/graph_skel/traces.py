"""What the built-in tracer records beyond an ordinary graph: ``graph.trace``."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from graph_skel.errors import OptionError
from graph_skel.faithfulness import Measure, TaskResult
from graph_skel.names import Name

TRACE_VERSION = 4
#: The `Measured.place` of a node that acts at the last position.
THE_END = "the end"

_PLACEHOLDER = re.compile(
    r'(?s)(?:(say|suppress|on) "(.*)"|background)(?:, promotes (\S+), (\S+))?'
)


@dataclass(frozen=True)
class Target:
    """A direction in the next token's logits, which becomes a logit node of the graph.

    Its *score* is the mean logit of ``tokens`` less the mean logit of ``against``. With nothing
    against it, the mean logit of the whole vocabulary is taken off, which the softmax ignores.
    """

    label: str
    tokens: tuple[int, ...]
    """Token ids."""
    against: tuple[int, ...] = ()
    weight: float = 1.0
    """How much it counts beside other targets of the same trace."""

    def __post_init__(self) -> None:
        if not self.tokens or not self.weight > 0:
            raise OptionError(f'the target "{self.label}" needs a token and a positive weight')
        if set(self.tokens) & set(self.against):
            raise OptionError(f'the target "{self.label}" has a token on both sides')


class Placeholder(NamedTuple):
    """The tracer's label of a neuron, which stands until a model or a person gives a better one."""

    role: str
    """``say``, ``suppress``, ``on`` or ``background``."""
    token: str = ""
    promotes: tuple[str, ...] = ()
    """Two words, or none."""

    def __str__(self) -> str:
        text = self.role if self.role == "background" else f'{self.role} "{self.token}"'
        return f"{text}, promotes {', '.join(self.promotes)}" if self.promotes else text


def read_placeholder(label: str) -> Placeholder | None:
    """The parts of a label, if it has the form that the tracer writes.

    >>> read_placeholder(str(Placeholder("on", "Paris", ("france", "seine"))))
    Placeholder(role='on', token='Paris', promotes=('france', 'seine'))
    """
    if not (parts := _PLACEHOLDER.fullmatch(label)):
        return None
    role, token, *words = parts.groups("")
    return Placeholder(role or "background", token, tuple(filter(None, words)))


@dataclass(frozen=True)
class Measured:
    """What a trace holds of a node besides the graph's own columns."""

    role: str = ""
    """``say``, ``suppress``, ``on`` or ``background``; for a head also ``steer``."""
    top_words: tuple[str, ...] = ()
    """Two words that a neuron promotes, if they stand out."""
    fires_on: tuple[tuple[str, float], ...] = ()
    """The tokens of the prompt on which a neuron is most active, with its activations."""
    action: Name | None = None
    """What a head does, such as ``moves “Mary” to the end``."""
    activations: tuple[float, ...] = ()
    """With a baseline, a neuron's value on the prompt and on that."""
    baseline_attention: tuple[float, ...] = ()
    output_effects: tuple[float, ...] = ()
    """For each logit, how far the real model's log-probability of it falls without this neuron, to
    first order. For a target with tokens against it, how far the logit difference does."""
    rank: int | None = None
    """Its place in the tracer's choice, from 0."""
    place: str = ""
    """In a task's circuit, where it acts in most pairs, such as ``the changed token``."""
    task_share: float | None = None
    """In a task's circuit, its mean effect at all positions, over the size of the mean gap."""
    influence: float | None = None
    """The share of the influence that it and all stronger nodes hold. None for a logit."""


class Route(NamedTuple):
    """The parts of a link, signed as ``graph.weights`` is."""

    weight: float
    """Of the whole link."""
    inputs: tuple[float, ...] = ()
    """For a link into a head: its query, key and value parts."""
    heads: tuple[tuple[int, int, float], ...] = ()
    """Without a baseline, for a link between positions: each main head's layer, number and part."""

    def times(self, sign: int) -> "Route":
        """All parts multiplied by ``sign``."""
        heads = tuple((layer, head, sign * part) for layer, head, part in self.heads)
        return Route(sign * self.weight, tuple(sign * part for part in self.inputs), heads)


@dataclass(frozen=True)
class Baseline:
    """The second prompt of a trace, and the test of the heads and neurons that were chosen."""

    token_ids: tuple[int, ...]
    tokens: tuple[str, ...]
    scores: tuple[float, float]
    """The target's score on the prompt, and on the baseline."""
    size: int
    """How many heads and neurons were chosen. `removed` and `alone` are theirs."""
    removed: float
    alone: float
    measure: Measure = "logit"


@dataclass(frozen=True, kw_only=True)
class Trace:
    """What it takes to run a graph's prompt again, and what was measured on it."""

    model: str
    """A name on the Hub, or the alias of a folder."""
    token_ids: tuple[int, ...]
    version: int = TRACE_VERSION
    targets: tuple[Target, ...] = ()
    """One for each logit node. Version 1 has none."""
    chat: bool = False
    response: str = ""
    """The part of the response that precedes the target."""
    error_share: float | None = None
    """The share of the influence that starts at error nodes, the first MLP among them."""
    baseline: Baseline | None = None
    task: TaskResult | None = None
    """If the prompt and its baseline only stand for the pairs of a task, what those showed."""
    nodes: tuple[Measured, ...] = field(repr=False)
    """One for each node of the graph."""
    routes: Mapping[tuple[int, int], Route] = field(repr=False)
    """By source and target, for each link that has parts."""

    @property
    def chosen(self) -> list[int]:
        """With a baseline, the heads and neurons that the tracer chose and tested together."""
        size = self.baseline.size if self.baseline else 0
        ranks = enumerate(measured.rank for measured in self.nodes)
        return [node for node, rank in ranks if rank is not None and rank < size]
