"""An attribution graph as arrays. A node is its index in the node table."""

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from graph_skel.errors import GraphFormatError

Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.intp]
Mask: TypeAlias = NDArray[np.bool_]

_T = TypeVar("_T")

EMBEDDING_LAYER = -1
# Neuronpedia refuses a subgraph with more.
MAX_PINS = 200
# A real path has at most a few links for each layer of the model.
MAX_DEPTH = 10_000


class Kind(IntEnum):
    """What a node is. ``OTHER`` covers biases and types that this release does not know."""

    EMBEDDING = 0
    FEATURE = 1
    UNEXPLORED = 2
    OTHER = 3
    ERROR = 4
    LOGIT = 5


class Supernode(NamedTuple):
    """A named group of nodes."""

    label: str
    members: tuple[int, ...]


@dataclass(frozen=True, eq=False, repr=False)
class AttributionGraph:
    """A weighted DAG from token embeddings, through features, to logits."""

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
    """The file's ``feature`` number, which packs layer and index; -1 where there is none."""
    labels: tuple[str, ...]
    """Without a leading ``[group name]``; empty where there is none."""
    probabilities: Floats
    """Of logits; 0 elsewhere."""
    activations: Floats
    """NaN where the file has none."""
    weights: csr_array
    """Indexed ``[target, source]``, and positive where the source strengthens the target.

    That is the file's sign, turned if the target's activation is negative. Parallel links add up.
    """
    magnitudes: csr_array
    """Absolute weights, entry for entry. Parallel links of opposite sign add up here."""
    tokens: tuple[str, ...] = ()
    metadata: Mapping[str, Any] = field(default_factory=dict)
    stand_ins: frozenset[int] = frozenset()
    """Neurons that bear the built-in tracer's label, which gives way to an interpretation."""
    pins: tuple[int, ...] = ()
    """The nodes that the file pins or groups."""
    supernodes: tuple[Supernode, ...] = ()
    """The file's groups: disjoint and not empty."""
    notes: tuple[str, ...] = ()
    """Oddities of the file that the user should hear of."""
    document: Mapping[str, memoryview] = field(default_factory=dict)
    """The file's top-level fields as untouched JSON, for `graph_skel.formats` to write back."""
    _derived: dict[object, object] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        return f"<AttributionGraph {self.name!r}: {len(self)} nodes, {self.weights.nnz} links>"

    @cached_property
    def is_embedding(self) -> Mask:
        return np.equal(self.kinds, Kind.EMBEDDING)

    @cached_property
    def is_logit(self) -> Mask:
        return np.equal(self.kinds, Kind.LOGIT)

    @cached_property
    def is_error(self) -> Mask:
        return np.equal(self.kinds, Kind.ERROR)

    @cached_property
    def is_feature(self) -> Mask:
        """What counts towards a skeleton's size: all but embeddings, logits and error nodes."""
        return ~(self.is_embedding | self.is_logit | self.is_error)

    @cached_property
    def top_logit(self) -> int:
        return int(np.argmax(np.where(self.is_logit, self.probabilities, -1)))

    @cached_property
    def shares(self) -> csr_array:
        """Each link's magnitude over its target's total, with error nodes left out.

        Entry for entry with `weights`, so links of error nodes are stored zeros.
        """
        return self.shares_among(~self.is_error)

    @cached_property
    def waves(self) -> tuple[Indices, ...]:
        """The nodes in topological order, in sets with no link inside. Raises on a cycle."""
        waiting = np.bincount(self.weights.indices, minlength=len(self))
        waves: list[Indices] = []
        while len(wave := np.flatnonzero(waiting == 0)):
            if len(waves) > MAX_DEPTH:
                raise GraphFormatError(f"a path has more than {MAX_DEPTH:,} links, the limit")
            waves.append(wave)
            waiting[wave] = -1
            waiting -= np.bincount(self.weights[wave].indices, minlength=len(self))
        if (waiting > 0).any():
            raise GraphFormatError(f"the links form a cycle: {self._cycle_among(waiting > 0)}")
        return tuple(reversed(waves))

    def shares_among(self, nodes: Mask) -> csr_array:
        """Magnitudes of the links between ``nodes``, scaled so that each node's inputs sum to 1."""
        links = self.magnitudes
        totals = links @ nodes.astype(float)
        data = links.data * nodes[links.indices]
        data /= np.repeat(np.where(nodes & (totals > 0), totals, np.inf), np.diff(links.indptr))
        return csr_array((data, links.indices, links.indptr), shape=links.shape)

    def derived(self, compute: "Callable[[AttributionGraph], _T]") -> _T:
        """``compute(self)``, kept for the life of the graph. It must not depend on labels."""
        if compute not in self._derived:
            self._derived[compute] = compute(self)
        return cast(_T, self._derived[compute])

    def token(self, node: int) -> str:
        """The prompt token under ``node``, or ``""`` if the file does not say."""
        position = int(self.positions[node])
        return self.tokens[position] if 0 <= position < len(self.tokens) else ""

    def lacks_label(self, node: int) -> bool:
        """Whether no person or model has said what ``node`` means."""
        return not self.labels[node] or node in self.stand_ins

    def with_labels(self, labels: Mapping[int, str]) -> Self:
        """A copy in which these labels replace empty ones and `stand_ins`. Saving writes them."""
        taken = {node: label for node, label in labels.items() if label and self.lacks_label(node)}
        filled = tuple(taken.get(node, old) for node, old in enumerate(self.labels))
        relabelled = copy(self)  # unlike `replace`, this keeps what has been computed
        object.__setattr__(relabelled, "labels", filled)
        object.__setattr__(relabelled, "stand_ins", self.stand_ins.difference(taken))
        return relabelled

    def _cycle_among(self, stuck: Mask) -> str:
        # Every stuck node feeds another, so walking forwards must come round.
        outputs = self.weights.T.tocsr()
        node, step_of = int(np.argmax(stuck)), dict[int, int]()
        while node not in step_of:
            step_of[node] = len(step_of)
            targets = outputs.indices[outputs.indptr[node] : outputs.indptr[node + 1]]
            node = int(targets[stuck[targets]][0])
        names = [self.ids[n] for n in list(step_of)[step_of[node] :]]
        shown = names if len(names) <= 6 else [*names[:5], "..."]
        return " -> ".join([*shown, self.ids[node]])
