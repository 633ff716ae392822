"""Redraw docs/graph-skel/skeleton.svg: the skeleton of the heads sample, as its page exports it.

python tools/draw_sample.py [--trace]

With ``--trace``, the sample is traced again first.
"""

import sys
from pathlib import Path

from graph_skel.files import write_atomically
from graph_skel.pipelines import CircuitPipeline
from graph_skel.samples import HEADS_SAMPLE

PICTURE = Path(__file__).parents[1] / "docs" / "graph-skel" / "skeleton.svg"


def trace_sample() -> None:
    from graph_skel import Tracer

    prompt = "When Mary and John went to the store, {} gave a drink to"
    options = {"baseline": prompt.format("Mary"), "target": "Mary", "against": "John"}
    write_atomically(HEADS_SAMPLE, Tracer().trace(prompt.format("John"), **options).to_json())


def main() -> None:
    if "--trace" in sys.argv:
        trace_sample()
    print(write_atomically(PICTURE, CircuitPipeline().skeletonize(HEADS_SAMPLE).to_svg()))


if __name__ == "__main__":
    main()
