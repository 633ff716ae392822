"""An attribution graph as typed data: a table of nodes, and a matrix of links."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from graph_skel.traces import Baseline, Trace

Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.intp]
Mask: TypeAlias = NDArray[np.bool_]

EMBEDDING_LAYER = -1
# Neuronpedia refuses a subgraph with more.
MAX_PINS = 200
TOKENS_BEFORE, TOKENS_AFTER = 12, 4

# How SentencePiece and byte-level tokenizers, and circuit-tracer, spell white space.
_WHITE_SPACE = str.maketrans("▁ĠĊ⏎", "  \n\n")
# How Anthropic's graphs and SentencePiece spell a byte that is no character by itself.
_BYTE = re.compile(r"\\x([89a-f][0-9a-f])|<0x([0-9a-f]{2})>", re.IGNORECASE)
_QUOTED = re.compile(r'["“](.*)["”]', re.DOTALL)


class Kind(IntEnum):
    """What a node is. ``OTHER`` covers biases and types that this release does not know."""

    EMBEDDING = 0
    FEATURE = 1
    UNEXPLORED = 2
    OTHER = 3
    ERROR = 4
    LOGIT = 5
    HEAD = 6


class FeatureKey(NamedTuple):
    """A feature, neuron or head, at whatever token it fires.

    Nodes with equal keys, in graphs of one model and one set of transcoders, are one feature.
    """

    family: str
    """``"transcoder"``, or the file's ``feature_type``, such as ``"attention_head"``."""
    layer: int
    """-1 in Anthropic's graphs, where a node's layer is its depth in that graph alone."""
    number: int
    """Its index in the layer, or the file's ``feature`` number if that cannot be unpacked."""


class Example(NamedTuple):
    """The token on which a feature peaks, and the text around it."""

    before: str
    token: str
    after: str

    @classmethod
    def at(cls, tokens: Sequence[str], peak: int) -> Self:
        """``tokens[peak]`` with its neighbours.

        >>> Example.at(["▁in", "▁Dallas", ","], 1)
        Example(before=' in', token=' Dallas', after=',')
        """
        before = tokens[max(peak - TOKENS_BEFORE, 0) : peak]
        after = tokens[peak + 1 : peak + 1 + TOKENS_AFTER]
        return cls(*(token_text("".join(part)) for part in (before, tokens[peak], after)))


@dataclass(frozen=True)
class Evidence:
    """What is known of a feature apart from its label. False if empty."""

    examples: tuple[Example, ...] = ()
    """Where it fires. These and the tokens below come strongest first."""
    promotes: tuple[str, ...] = ()
    explanation: str = ""
    suppresses: tuple[str, ...] = ()
    attention: tuple[float, ...] = ()
    """Where a head looks: its attention weight on each token of the prompt, up to its own."""

    def __bool__(self) -> bool:
        return any(vars(self).values())


class Supernode(NamedTuple):
    """A named group of nodes."""

    label: str
    members: tuple[int, ...]


class Edge(NamedTuple):
    """All links from one supernode to another, which are given by their place in a skeleton."""

    source: int
    target: int
    weight: float
    """The signed sum of the links."""
    share: float
    """``weight`` over the magnitude of all the target's inputs, pinned or not."""


@dataclass(frozen=True, eq=False, repr=False)
class GraphData:
    """All that a graph's file holds. A node is its index in the columns from `ids` to `evidence`.

    `AttributionGraph` adds what is computed from it.
    """

    name: str
    """The file's stem."""
    ids: tuple[str, ...]
    """Each ``node_id``. A feature and an error node may share one."""
    pin_ids: tuple[str, ...]
    """Each node's id in ``qParams`` and in viewers' URLs."""
    kinds: NDArray[np.int8]
    """Values of `Kind`."""
    feature_types: tuple[str, ...]
    """The file's own word for each kind."""
    layers: Indices
    """`EMBEDDING_LAYER` for embeddings."""
    positions: Indices
    """Index into `tokens`, if there are any."""
    features: NDArray[np.int64]
    """The file's ``feature`` number, which packs layer and index; negative where none does."""
    indices: NDArray[np.int64]
    """The number of a feature, neuron or head within its layer; -1 where that is not known."""
    keys: tuple[FeatureKey | None, ...]
    """Which feature each node is, however its file numbers them. None if it is no feature."""
    labels: tuple[str, ...]
    """A person's own label, or else the node's without a leading ``[group name]``, or empty."""
    outputs: tuple[str, ...]
    """The token that a logit predicts; empty elsewhere."""
    probabilities: Floats
    """How much each logit counts: its probability, or an equal share if all are 0. 0 elsewhere."""
    stated_probabilities: Floats
    """The probability to show for a logit. NaN where the file states none."""
    activations: Floats
    """NaN where the file has none."""
    effects: Floats
    """A traced node's effect on the target, along all paths; NaN where the file has none."""
    evidence: tuple[Evidence, ...]
    """What each node fires on, promotes, suppresses and attends to, as far as is known."""
    weights: csr_array
    """Indexed ``[target, source]``, and positive where the source strengthens the target.

    That is the file's sign, turned if the target's activation is negative. Parallel links add up.
    """
    tokens: tuple[str, ...] = ()
    metadata: Mapping[str, Any] = field(default_factory=dict)
    trace: Trace | None = None
    """What the built-in tracer measured; None for a graph from elsewhere."""
    placeholders: frozenset[int] = frozenset()
    """Neurons that bear the built-in tracer's label, which gives way to an interpretation."""
    own_labels: frozenset[int] = frozenset()
    """Nodes whose label a person typed, which the file keeps in ``qParams.clerps``."""
    pins: tuple[int, ...] = ()
    """The nodes that the file pins or groups."""
    supernodes: tuple[Supernode, ...] = ()
    """The file's groups: disjoint and not empty."""
    notes: tuple[str, ...] = ()
    """Oddities of the file that the user should hear of."""
    source: "Source | None" = None
    """The file that the graph was read from, if any."""

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def is_embedding(self) -> Mask:
        """Which nodes are token embeddings."""
        return np.equal(self.kinds, Kind.EMBEDDING)

    @cached_property
    def is_logit(self) -> Mask:
        """Which nodes are logits."""
        return np.equal(self.kinds, Kind.LOGIT)

    @cached_property
    def is_error(self) -> Mask:
        """Which nodes are error nodes."""
        return np.equal(self.kinds, Kind.ERROR)

    @cached_property
    def is_head(self) -> Mask:
        """Which nodes are attention heads."""
        return np.equal(self.kinds, Kind.HEAD)

    @cached_property
    def is_feature(self) -> Mask:
        """What counts towards a skeleton's size: all but embeddings, logits and error nodes."""
        return ~(self.is_embedding | self.is_logit | self.is_error)

    @cached_property
    def heads(self) -> NDArray[np.int64]:
        """An attention head's number within its layer; -1 for other nodes."""
        return np.where(self.is_head, self.indices, -1)

    @cached_property
    def shown_tokens(self) -> tuple[str, ...]:
        """`tokens` for a reader: the bytes of one character are each shown as that character."""
        return whole_characters(self.tokens)

    @cached_property
    def top_logit(self) -> int:
        """The likeliest logit's node."""
        return int(np.argmax(np.where(self.is_logit, self.probabilities, -1)))

    @property
    def baseline(self) -> Baseline | None:
        """The second prompt, if the graph explains the difference between two."""
        return self.trace.baseline if self.trace else None

    @cached_property
    def input_signs(self) -> Indices:
        """For each node, what turns the file's links into it into `weights`, and back: 1 or -1.

        Half of a gated MLP's neurons fire below zero, and what makes them fire has a negative
        weight in the file.
        """
        return np.where((self.activations < 0) & ~self.is_logit, -1, 1)


class Source(NamedTuple):
    """A graph's file. Saving passes on its bytes for all that has not changed since it was read."""

    fields: Mapping[str, memoryview]
    """The top-level fields, as untouched JSON."""
    graph: GraphData
    """What they were read as."""
    magnitudes: csr_array
    """The absolute weights, in which parallel links of opposite sign do not cancel."""


def firing_examples(
    fires_on: Iterable[tuple[str, float]], tokens: Sequence[str], position: int
) -> tuple[Example, ...]:
    """A traced neuron's ``fires_on`` as examples. The token at its own position has its context."""
    here = tokens[position] if 0 <= position < len(tokens) else None
    examples = (
        Example.at(tokens, position) if token == here else Example("", token, "")
        for token, _ in fires_on
    )
    return tuple(dict.fromkeys(examples))


def token_text(token: str) -> str:
    """The text that a token stands for, with real white space in place of a tokenizer's marks."""
    return token.translate(_WHITE_SPACE)


def whole_characters(tokens: Sequence[str]) -> tuple[str, ...]:
    r"""``tokens``, in which each that holds part of a character's bytes has the whole character.

    >>> whole_characters(["x", r" \xe2\x89", r"\x88", "<0xC3>", "<0xA9>", r"\xff"])
    ('x', ' ≈', '≈', 'é', 'é', '\\xff')
    """
    pieces = [
        _BYTE.sub(lambda byte: chr(int(byte[1] or byte[2], 16)), spelled).encode("latin-1")
        for spelled in (token.encode(errors="replace").decode("latin-1") for token in tokens)
    ]
    owners = (position for position, piece in enumerate(pieces) for _ in piece)
    shown = [""] * len(tokens)
    for character in b"".join(pieces).decode(errors="surrogateescape"):
        for position in set(islice(owners, len(character.encode(errors="surrogateescape")))):
            shown[position] += character
    return tuple(
        text if text.isprintable() or text.isspace() else token
        for text, token in zip(shown, tokens, strict=True)
    )


def quoted_token(label: str) -> str | None:
    """The token in the label of a logit or an embedding, or None if it quotes none.

    >>> quoted_token('Output " Austin" (p=0.9)')
    ' Austin'
    """
    return match[1] if (match := _QUOTED.search(label)) else None
