"""Redraw docs/graph-skel/skeleton.svg: the skeleton of the heads sample, as its page exports it.

python tools/draw_sample.py [--trace]

With ``--trace``, the sample is traced again first. Needs ``chromium`` on PATH.
"""

import shutil
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

from graph_skel.files import write_atomically
from graph_skel.pages import render_page
from graph_skel.pipelines import CircuitPipeline
from graph_skel.samples import HEADS_SAMPLE

PICTURE = Path(__file__).parents[1] / "docs" / "graph-skel" / "skeleton.svg"
QUIET = "--disable-background-networking --disable-component-update --disable-sync --no-first-run"


def trace_sample() -> None:
    from graph_skel import Tracer

    prompt = "When Mary and John went to the store, {} gave a drink to"
    options = {"baseline": prompt.format("Mary"), "target": "Mary", "against": "John"}
    write_atomically(HEADS_SAMPLE, Tracer().trace(prompt.format("John"), **options).to_json())


def main() -> None:
    if "--trace" in sys.argv:
        trace_sample()
    html = render_page(CircuitPipeline().skeletonize(HEADS_SAMPLE))
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as driver:
        chromium = shutil.which("chromium")
        page = driver.chromium.launch(executable_path=chromium, args=QUIET.split()).new_page()
        page.goto(write_atomically(Path(folder, "sample.html"), html).as_uri())
        with page.expect_download() as export:
            page.get_by_role("button", name="Export SVG").click()
        export.value.save_as(PICTURE)
    print(PICTURE)


if __name__ == "__main__":
    main()
