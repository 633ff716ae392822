"""Redraw the pictures in docs/graph-skel: the heads sample, and the circuit of a task.

python -m tools.draw_sample [--trace]

With ``--trace``, both samples are traced again first.
"""

import sys
from pathlib import Path

from graph_skel import Tracer
from graph_skel.files import write_atomically
from graph_skel.pipelines import CircuitPipeline
from graph_skel.samples import HEADS_SAMPLE, SAMPLE
from tools.circuit_tasks import indirect_objects, rows

PICTURES = Path(__file__).parents[1] / "docs" / "graph-skel"


def trace_samples(tracer: Tracer) -> None:
    write_atomically(SAMPLE, tracer.trace("Monday, Tuesday, Wednesday,").to_json())
    prompt = "When Mary and John went to the store, {} gave a drink to"
    options = {"baseline": prompt.format("Mary"), "target": "Mary", "against": "John"}
    write_atomically(HEADS_SAMPLE, tracer.trace(prompt.format("John"), **options).to_json())


def main() -> None:
    tracer = Tracer()
    if "--trace" in sys.argv:
        trace_samples(tracer)
    task = tracer.find_circuit(rows(indirect_objects), size=40).graph
    for name, graph in (("skeleton.svg", HEADS_SAMPLE), ("task.svg", task)):
        print(write_atomically(PICTURES / name, CircuitPipeline().skeletonize(graph).to_svg()))


if __name__ == "__main__":
    main()
