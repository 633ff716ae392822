"""An attribution graph, and how to get one from whatever a caller has."""

import os
from collections.abc import Callable, Iterable, Mapping
from copy import copy
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol, Self, TypeAlias, TypeVar, cast, runtime_checkable

import numpy as np
from scipy.sparse import csr_array

from graph_skel.columns import Evidence, GraphData, Indices, Mask, Supernode, quoted_token
from graph_skel.errors import GraphFormatError, OptionError
from graph_skel.files import write_output
from graph_skel.formats.json_text import placed_in, to_text
from graph_skel.formats.reader import decode_graph
from graph_skel.formats.writer import encode_graph

_T = TypeVar("_T")

MAX_BYTES = 8 * 10**9
# A real path has at most a few links for each layer of the model.
MAX_DEPTH = 10_000
EXPORT_PT = (
    "a .pt graph is a pickle, which is not safe to open; export it to JSON in circuit-tracer's "
    'environment, with circuit_tracer.utils.create_graph_files("graph.pt", "my-slug", "out")'
)


@dataclass(frozen=True, eq=False, repr=False)
class AttributionGraph(GraphData):
    """A weighted DAG from token embeddings, through features, to logits.

    `as_graph` makes one from a file or from a dictionary of nodes and links.
    """

    _derived: dict[object, object] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        if not isinstance(self.weights, csr_array):
            object.__setattr__(self, "weights", csr_array(self.weights))

    def __repr__(self) -> str:
        return f"<AttributionGraph {self.name!r}: {len(self)} nodes, {self.weights.nnz} links>"

    @cached_property
    def magnitudes(self) -> csr_array:
        """Absolute weights, entry for entry. Parallel links of opposite sign add up here."""
        if self.source and self.weights is self.source.graph.weights:
            return self.source.magnitudes
        links = self.weights
        return csr_array((np.abs(links.data), links.indices, links.indptr), shape=links.shape)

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
            return self.shown_tokens[position]
        return (quoted_token(self.labels[node]) or "") if self.is_embedding[node] else ""

    def lacks_label(self, node: int) -> bool:
        """Whether no person or model has said what ``node`` means."""
        return not self.labels[node] or node in self.placeholders

    def required_pins(self, limit: int | None = None) -> Indices:
        """The nodes that the file pins. Raises if there are none, or more than ``limit``."""
        if not self.pins:
            raise OptionError(f"{self.name} pins no nodes; `graph-skel run` chooses some by itself")
        if limit and len(self.pins) > limit:
            raise OptionError(f"{self.name} pins {len(self.pins)} nodes; the limit is {limit}")
        return np.array(self.pins, np.intp)

    def with_labels(self, labels: Mapping[int, str]) -> Self:
        """A copy in which these labels replace empty ones and `placeholders`. They are saved."""
        taken = {node: label for node, label in labels.items() if label and self.lacks_label(node)}
        filled = tuple(taken.get(node, old) for node, old in enumerate(self.labels))
        return self._with(labels=filled, placeholders=self.placeholders.difference(taken))

    def with_evidence(self, evidence: Mapping[int, Evidence]) -> Self:
        """A copy in which these nodes have this evidence. A page shows it; saving does not."""
        column = tuple(evidence.get(node, old) for node, old in enumerate(self.evidence))
        return self._with(evidence=column)

    def with_pins(self, pins: Iterable[int], supernodes: Iterable[Supernode] = ()) -> Self:
        """A copy that pins these nodes, in these groups, in place of its own."""
        return self._with(pins=tuple(map(int, pins)), supernodes=tuple(supernodes))

    def to_json(self) -> bytes:
        """The graph's file, with its pins, supernodes and added labels."""
        return b"".join(encode_graph(self))

    def save(self, path: str | Path) -> Path:
        """Write `to_json` to ``path``, and return that. Another's file there is kept, renamed."""
        return write_output(path, encode_graph(self))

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


@runtime_checkable
class Grouped(Protocol):
    """A `Skeleton`, as far as this module needs to know one."""

    @property
    def graph(self) -> AttributionGraph: ...

    @property
    def groups(self) -> tuple[Supernode, ...]: ...


GraphLike: TypeAlias = (
    AttributionGraph | Grouped | str | os.PathLike[str] | Mapping[str, Any] | bytes
)


def as_graph(source: GraphLike, name: str | None = None) -> AttributionGraph:
    """``source`` as an `AttributionGraph`.

    Args:
        source: A graph; a skeleton, which gives its graph with its pins and supernodes; the path
            of a JSON file; that file's bytes; or its parsed JSON, with ``nodes`` and ``links``.
        name: What to call a graph that comes from bytes or parsed JSON. By default its slug.

    Raises:
        OptionError: ``source`` is none of these.
        GraphFormatError: The JSON is not a sound attribution graph.
    """
    if isinstance(source, AttributionGraph):
        return source
    if isinstance(source, str | os.PathLike):
        return read_graph(source)
    if isinstance(source, bytes):
        return parse_graph(source, name)
    if isinstance(source, Mapping):
        return parse_graph(to_text(source), name)
    if isinstance(source, Grouped) and isinstance(source.graph, AttributionGraph):
        pins = (node for group in source.groups for node in group.members)
        return source.graph.with_pins(pins, source.groups)
    raise OptionError(
        f"expected a graph, a skeleton, a path or parsed JSON, not {type(source).__name__}"
    )


def read_graph(path: GraphLike) -> AttributionGraph:
    """Read the attribution graph at ``path``, as saved by Neuronpedia, circuit-tracer or us.

    The graph is named after the file. Whatever else `as_graph` takes is passed on to it.
    """
    if not isinstance(path, str | os.PathLike):
        return as_graph(path)
    path = Path(path)
    with placed_in(path):
        if path.suffix.lower() == ".pt":
            raise GraphFormatError(EXPORT_PT)
        if (size := path.stat().st_size) > MAX_BYTES:
            raise GraphFormatError(f"{size / 1e9:.1f} GB; the limit is {MAX_BYTES / 1e9:.0f} GB")
        return parse_graph(path.read_bytes(), path.stem)


def parse_graph(data: bytes, name: str | None = None) -> AttributionGraph:
    """The graph in the JSON text ``data``, named ``name`` or else after its slug."""
    source = decode_graph(data, name)
    columns = {column.name: getattr(source.graph, column.name) for column in fields(GraphData)}
    columns["source"] = source
    graph = AttributionGraph(**columns)
    _ = graph.waves  # refuses a cycle now, while the file's name is at hand
    return graph
