"""An attribution graph as arrays. A node is its index in the node table."""

from collections.abc import Callable, Iterable, Mapping
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from graph_skel.columns import Evidence, FeatureKey, quoted_token
from graph_skel.columns import Kind as Kind
from graph_skel.errors import GraphFormatError
from graph_skel.files import write_output

Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.intp]
Mask: TypeAlias = NDArray[np.bool_]

_T = TypeVar("_T")

EMBEDDING_LAYER = -1
# Neuronpedia refuses a subgraph with more.
MAX_PINS = 200
# A real path has at most a few links for each layer of the model.
MAX_DEPTH = 10_000


class Supernode(NamedTuple):
    """A named group of nodes."""

    label: str
    members: tuple[int, ...]


@dataclass(frozen=True, eq=False, repr=False)
class AttributionGraph:
    """A weighted DAG from token embeddings, through features, to logits.

    The fields from `ids` to `evidence` are the node table: columns with one entry for each node.
    `as_graph` makes a graph from a file or from a dictionary of nodes and links.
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
    magnitudes: csr_array
    """Absolute weights, entry for entry. Parallel links of opposite sign add up here."""
    tokens: tuple[str, ...] = ()
    metadata: Mapping[str, Any] = field(default_factory=dict)
    stand_ins: frozenset[int] = frozenset()
    """Neurons that bear the built-in tracer's label, which gives way to an interpretation."""
    own_labels: frozenset[int] = frozenset()
    """Nodes whose label a person typed, which the file keeps in ``qParams.clerps``."""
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
    def top_logit(self) -> int:
        """The likeliest logit's node."""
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
        if 0 <= position < len(self.tokens):
            return self.tokens[position]
        return (quoted_token(self.labels[node]) or "") if self.is_embedding[node] else ""

    def lacks_label(self, node: int) -> bool:
        """Whether no person or model has said what ``node`` means."""
        return not self.labels[node] or node in self.stand_ins

    def with_labels(self, labels: Mapping[int, str]) -> Self:
        """A copy in which these labels replace empty ones and `stand_ins`. Saving writes them."""
        taken = {node: label for node, label in labels.items() if label and self.lacks_label(node)}
        filled = tuple(taken.get(node, old) for node, old in enumerate(self.labels))
        return self._with(labels=filled, stand_ins=self.stand_ins.difference(taken))

    def with_evidence(self, evidence: Mapping[int, Evidence]) -> Self:
        """A copy in which these nodes have this evidence. A page shows it; saving does not."""
        column = tuple(evidence.get(node, old) for node, old in enumerate(self.evidence))
        return self._with(evidence=column)

    def with_pins(self, pins: Iterable[int], supernodes: Iterable[Supernode] = ()) -> Self:
        """A copy that pins these nodes, in these groups, in place of its own."""
        return self._with(pins=tuple(map(int, pins)), supernodes=tuple(supernodes))

    def to_json(self) -> bytes:
        """The graph's file, with its pins, supernodes and added labels."""
        return b"".join(self._encoded())

    def save(self, path: str | Path) -> Path:
        """Write `to_json` to ``path``, and return that. Another's file there is kept, renamed."""
        return write_output(path, self._encoded())

    def _encoded(self) -> list[bytes | memoryview]:
        from graph_skel.formats.writer import encode_graph  # which imports this module

        return encode_graph(self)

    def _with(self, **fields: object) -> Self:
        changed = copy(self)  # unlike `replace`, this keeps what has been computed
        vars(changed).update(fields)
        return changed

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
