"""Redraw docs/graph-skel/skeleton.svg: the skeleton of the heads sample, as its page exports it.

python tools/draw_sample.py [--trace]

With ``--trace``, both samples are traced again first.
"""

import sys
from pathlib import Path

from graph_skel.files import write_atomically
from graph_skel.pipelines import CircuitPipeline
from graph_skel.samples import HEADS_SAMPLE, SAMPLE

PICTURE = Path(__file__).parents[1] / "docs" / "graph-skel" / "skeleton.svg"


def trace_samples() -> None:
    from graph_skel import Tracer

    tracer = Tracer()
    write_atomically(SAMPLE, tracer.trace("Monday, Tuesday, Wednesday,").to_json())
    prompt = "When Mary and John went to the store, {} gave a drink to"
    options = {"baseline": prompt.format("Mary"), "target": "Mary", "against": "John"}
    write_atomically(HEADS_SAMPLE, tracer.trace(prompt.format("John"), **options).to_json())


def main() -> None:
    if "--trace" in sys.argv:
        trace_samples()
    print(write_atomically(PICTURE, CircuitPipeline().skeletonize(HEADS_SAMPLE).to_svg()))


if __name__ == "__main__":
    main()
