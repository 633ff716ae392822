"""The circuit of a task, and its file."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import msgspec

from graph_skel.faithfulness import Faithfulness, Measure, TaskResult
from graph_skel.files import write_output
from graph_skel.formats.json_text import as_utf8, placed_in, reading, to_text
from graph_skel.graph import AttributionGraph
from graph_skel.migrations import CIRCUIT_VERSION, check_circuit_version

#: A larger file is taken for a graph, and is not read twice.
MAX_CIRCUIT_BYTES = 50 * 10**6
NEEDS_PAIRS = "a task's circuit has no prompt of its own; give `pairs` to test it on"

_Index = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


@dataclass(frozen=True, kw_only=True)
class Circuit:
    """Heads and neurons, each at every position. This much of a file is needed to test it."""

    heads: tuple[tuple[_Index, _Index], ...] = ()
    """Each one's layer and number."""
    neurons: tuple[tuple[_Index, _Index], ...] = ()
    model: str | None = None
    measure: Measure = "logit"
    chat: bool = False
    chosen_on: tuple[str, ...] = field(default=(), repr=False)
    """The `pair_digest` of each pair that had a part in choosing the nodes."""


@dataclass(frozen=True, kw_only=True)
class TaskCircuit(Circuit):
    """The result of `Tracer.find_circuit`."""

    result: TaskResult = field(repr=False)
    held_out_rows: tuple[int, ...] = field(repr=False)
    """Their numbers in the table, from 1."""
    graph: AttributionGraph = field(repr=False, compare=False)
    """The circuit on a typical pair, for a pipeline to group and name."""

    @property
    def held_out(self) -> Faithfulness:
        """Alone, removed and error on the held-out pairs, with intervals and a random control."""
        return self.result.held_out

    @property
    def verdict(self) -> str:
        """Whether the circuit explains the task, and on what grounds."""
        return self.result.verdict

    def to_dict(self) -> dict[str, Any]:
        """What `save` writes."""
        document = {
            "format_version": CIRCUIT_VERSION,
            "model": self.model,
            "measure": self.measure,
            "chat": self.chat,
            "verdict": self.verdict,
            "explains": self.held_out.explains,
            "size": self.held_out.size,
            "heads": self.heads,
            "neurons": self.neurons,
            "held_out": vars(self.held_out) | {"rows": self.held_out_rows},
            "curve": self.result.curve,
            "chosen_on": self.chosen_on,
        }
        return dict(msgspec.json.decode(msgspec.json.encode(document)))

    def save(self, path: str | Path) -> Path:
        """Write `to_dict` as JSON, with a line for each field, and return ``path``."""
        lines = (
            b'  "%s": %s'
            % (name.encode(), msgspec.json.format(msgspec.json.encode(value), indent=0))
            for name, value in self.to_dict().items()
        )
        return write_output(path, b"{\n%s\n}\n" % b",\n".join(lines))


def read_circuit(source: object) -> Circuit | None:
    """``source`` as a `Circuit`, if it is one, or a file or parsed JSON with heads or neurons."""
    if isinstance(source, str | os.PathLike):
        if Path(source).stat().st_size > MAX_CIRCUIT_BYTES:
            return None
        with placed_in(os.fspath(source)):
            return _decoded(Path(source).read_bytes())
    if isinstance(source, Mapping) and "nodes" not in source:
        return _decoded(to_text(source))
    return source if isinstance(source, Circuit) else None


def _decoded(data: bytes) -> Circuit | None:
    try:
        fields = msgspec.json.decode(data := as_utf8(data), type=dict[str, msgspec.Raw])
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None  # the reader of graphs says what is wrong, and where
    if "links" in fields or not fields.keys() & {"heads", "neurons"}:
        return None
    with reading("circuit"):
        check_circuit_version(msgspec.json.decode(fields.get("format_version", b"1")))
        return msgspec.json.decode(data, type=Circuit)


def pair_digest(token_ids: Sequence[int], baseline_ids: Sequence[int]) -> str:
    """What stands for two prompts, whichever is the baseline and whatever their answers."""
    both = sorted([list(token_ids), list(baseline_ids)])
    return hashlib.sha256(str(both).encode()).hexdigest()[:12]
