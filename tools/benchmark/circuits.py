"""graph-skel's tracer on gpt2: a task, and one pair beside other ways."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tools.benchmark.measuring import Row, Setup, race, require_agreement
from tools.circuit_pairs import HELD_OUT
from tools.circuit_tasks import indirect_objects, rows
from tools.plain_patching import PlainPairs

#: Names a folder to put first on the path, which holds auto-circuit 1.0.1, transformer-lens 2.15.4,
#: transformers 4.57 and what they need. Without it, the rows for that rival are left out.
AUTO_CIRCUIT_VARIABLE = "AUTO_CIRCUIT_PATH"


def a_task(setup: Setup) -> Iterator[Row]:
    from graph_skel import Tracer

    table, start = rows(indirect_objects), time.perf_counter()
    circuit = Tracer(device=setup.device).find_circuit(table)
    seconds, note = time.perf_counter() - start, f"{circuit.held_out.size} nodes, with loading"
    case = f"{len(table)} pairs of indirect objects, gpt2"
    yield Row("A task's circuit and curve", case, seconds, "the goal", 120, 1, note)


def one_pair(setup: Setup) -> Iterator[Row]:
    from graph_skel import CircuitPipeline, Tracer
    from graph_skel.tracing.contrast.gradients import mean_gradients
    from graph_skel.tracing.contrast.pair import OnePair, Pair

    case, tracer = HELD_OUT[0], Tracer(device=setup.device)
    options = {"baseline": case.baseline, "target": case.target, "against": case.against}

    def skeleton():
        return CircuitPipeline().skeletonize(tracer.trace(case.prompt, **options))

    record = (graph := skeleton().graph).trace
    ids, baseline_ids, target = (
        list(record.token_ids),
        list(record.baseline.token_ids),
        record.targets[0],
    )

    def score_heads():
        with tracer.running(ids) as transformer:
            return mean_gradients(OnePair(transformer, Pair(ids, baseline_ids, target), "logit"))

    ours, scoring = race(skeleton, score_heads, rounds=1)
    work, size = "A circuit of 40 nodes", f"one pair of {len(ids)} tokens, gpt2"
    yield Row(work, size, ours, "the goal", 10, 1)

    plain = PlainPairs(tracer.model, [(ids, baseline_ids, target.tokens, target.against)])
    layers, start = range(tracer.model.config.num_hidden_layers), time.perf_counter()
    patched = [plain.each_head(layer, len(ids) - 1).tolist() for layer in layers]
    theirs = (time.perf_counter() - start) * len(ids)
    heads = np.flatnonzero(graph.is_head & (graph.positions == len(ids) - 1))
    measured = [-patched[graph.layers[node]][graph.heads[node]] for node in heads]
    r = np.corrcoef(graph.effects[heads], measured)[0, 1]
    require_agreement("the heads' effects, as 1 - r", 1 - r, 0.1)
    note = f"theirs scaled from one position, and without neurons; r = {r:.2f}"
    yield Row(work, size, ours, "patching each head and position", theirs, 2, note)

    if folder := os.environ.get(AUTO_CIRCUIT_VARIABLE):
        given = json.dumps([ids, baseline_ids, *target.tokens, *target.against])
        command = [sys.executable, Path(__file__).with_name("rival_eap.py"), given]
        printed = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": folder})
        theirs, effects = json.loads(printed.splitlines()[-1])
        scored = [effects[f"A{graph.layers[node]}.{graph.heads[node]}"] for node in heads]
        r = abs(np.corrcoef(graph.effects[heads], scored)[0, 1])
        require_agreement("the heads' effects, as 1 - r", 1 - r, 0.2)
        note = f"theirs scores edges of heads and whole MLPs, and chooses no set; r = {r:.2f}"
        yield Row("Scoring all heads", size, scoring, "auto-circuit's EAP-IG", theirs, 2, note)
        yield Row(work, size, ours, "auto-circuit's EAP-IG", theirs, 1, note)
