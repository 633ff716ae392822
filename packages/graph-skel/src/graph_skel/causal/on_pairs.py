"""Does a circuit hold on other prompts? Test its heads and neurons on a table of pairs."""

import logging
import os

from graph_skel.causal.intervention import trace_of
from graph_skel.causal.replay import as_tracer
from graph_skel.causal.results import TaskVerification
from graph_skel.errors import OptionError
from graph_skel.faithfulness import Measure
from graph_skel.pipelines import SkeletonLike, as_skeleton
from graph_skel.tracing.contrast.difference import pair_of
from graph_skel.tracing.settings import Progress
from graph_skel.tracing.task.circuit import Circuit, pair_digest, read_circuit
from graph_skel.tracing.task.table import PairsLike, read_table
from graph_skel.tracing.task.testing import measure_circuits, sites_of
from graph_skel.tracing.tracer import Tracer

logger = logging.getLogger(__name__)


def verify_on_pairs(
    source: SkeletonLike | Circuit,
    pairs: PairsLike,
    model: Tracer | str | os.PathLike[str] | None,
    devices: tuple[str | None, str | None],
    measure: Measure | None,
    chat: bool | None,
    seed: int,
    progress: Progress | None,
) -> TaskVerification:
    """See `verify`."""
    circuit = source if isinstance(source, Circuit) else read_circuit(source) or _pinned(source)
    table = read_table(pairs, measure or circuit.measure)
    if (model := model or circuit.model) is None:
        raise OptionError("the circuit does not name its model; give that with `model`")
    tracer = as_tracer(model, *devices)
    with tracer.reading(table, circuit.chat if chat is None else chat) as (transformer, rows):
        listed, report = list(map(pair_of, rows.values())), progress or (lambda done, total: None)
        (found,) = measure_circuits(
            *(transformer, listed, [sites_of(circuit, transformer)], table.measure, seed),
            on_pairs=lambda done: report(done, len(listed)),
        )
    chosen_on = set(circuit.chosen_on)
    seen = sum(pair_digest(pair.token_ids, pair.baseline_ids) in chosen_on for pair in listed)
    return TaskVerification(**vars(found), seen=seen)


def _pinned(source: SkeletonLike) -> Circuit:
    """The heads and neurons of a skeleton, without their positions."""
    skeleton = as_skeleton(source)
    graph, trace = skeleton.graph, trace_of(skeleton.graph)
    heads, neurons = (
        tuple({(int(graph.layers[n]), int(graph.indices[n])) for n in skeleton.nodes if kind[n]})
        for kind in (graph.is_head, graph.is_feature & ~graph.is_head)
    )
    if trace.task and trace.task.held_out.size > len(trace.chosen):
        logger.warning("the skeleton draws only part of its circuit; verify the _circuit.json")
    other = trace.baseline
    own = (pair_digest(trace.token_ids, other.token_ids),) if other else ()
    return Circuit(
        heads=heads,
        neurons=neurons,
        model=trace.model,
        measure=other.measure if other else "logit",
        chat=trace.chat,
        chosen_on=trace.task.chosen_on if trace.task else own,
    )
