"""graph-skel's own time in talking to Neuronpedia and to a language model.

Both are the tests' stand-ins on loopback, so these figures say nothing of the real services.
"""

import json
import os
import runpy
import time
from collections.abc import Iterator
from unittest import mock

from tools.benchmark.measuring import Row, Setup
from tools.benchmark.released import RELEASE, ROOT, run_code

# What the stand-in for a language model waits before each reply.
REPLY_SECONDS = 0.1

PUBLISH = """
import json, statistics, sys, time
from graph_skel import publish, read_graph
times = {"first": [], "again": []}
for number in range(5):
    for samples in times.values():
        start = time.perf_counter()
        publish(read_graph(sys.argv[1]), slug=f"{sys.argv[2]}-{number}")
        samples.append(time.perf_counter() - start)
print(json.dumps({case: statistics.median(samples) for case, samples in times.items()}))
"""
ROLES = """
import json, os, sys, time
import openai
from graph_skel import SAMPLE, CircuitPipeline, LLMGroupingPipeline, OpenAIModel
os.environ["GRAPH_SKEL_CACHE"] = sys.argv[1]
labelling = CircuitPipeline(selection="flow", size=30, labeling_model=OpenAIModel())
pipelines = {
    "label and name": labelling,
    "label and name, cached": labelling,
    "group": LLMGroupingPipeline(selection="flow", size=30),
}
times = {}
for case, pipeline in pipelines.items():
    start = time.perf_counter()
    skeleton = pipeline.skeletonize(SAMPLE)
    times[case] = time.perf_counter() - start
print(json.dumps([times, sorted(skeleton.nodes.tolist())]))
"""


def publishing(setup: Setup) -> Iterator[Row]:
    from graph_skel import SAMPLE, as_skeleton, read_graph

    placeholders = _stand_ins()
    site = placeholders["Site"](placeholders["Server"])
    graphs = setup.graphs.rglob("*.json") if setup.graphs else []
    uploadable = [path for path in graphs if read_graph(path).metadata["scan"] == "gemma-2-2b"]
    largest = max(uploadable, key=lambda path: path.stat().st_size, default=SAMPLE)
    path = as_skeleton(largest).save(setup.scratch / "published.json")
    key = placeholders["NEURONPEDIA_KEY"]
    with mock.patch.dict(os.environ, NEURONPEDIA_BASE_URL=site.api.url, NEURONPEDIA_API_KEY=key):
        ours, theirs = (run_code(PUBLISH, path, old, released=old) for old in (False, True))
    if len({json.dumps(saved["supernodes"]) for saved in site.subgraphs}) != 1:
        raise SystemExit("publishing: the two saved different supernodes; not timed")
    for case, what in (("first", "upload and save"), ("again", "already there")):
        size = f"{path.stat().st_size / 1e6:.2f} MB, {what}"
        yield Row("publish, to a stand-in", size, ours[case], RELEASE, theirs[case], 1)


def llm_roles(setup: Setup) -> Iterator[Row]:
    placeholders = _stand_ins()

    def respond(request):
        time.sleep(REPLY_SECONDS)
        keys = request.json["response_format"]["json_schema"]["schema"]["required"]
        names = {key: f"weekday {number % 4}" for number, key in enumerate(keys)}
        return placeholders["_completion"](json.dumps(names))

    server = placeholders["Server"](respond)
    with mock.patch.dict(os.environ, OPENAI_BASE_URL=f"{server.url}/v1", OPENAI_API_KEY="unused"):
        (ours, nodes), (theirs, old_nodes) = (
            run_code(ROLES, setup.scratch / f"replies-{old}", released=old) for old in (False, True)
        )
    if nodes != old_nodes:
        raise SystemExit("llm_roles: the two kept different nodes; not timed")
    for case, seconds in ours.items():
        work, note = "30 neurons, by a stand-in model", f"{REPLY_SECONDS} s a reply"
        yield Row(work, case, seconds, RELEASE, theirs[case], 1, note)


def _stand_ins() -> dict:
    return runpy.run_path(str(ROOT / "packages/graph-skel/tests/services/conftest.py"))
