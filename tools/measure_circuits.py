"""Trace pairs of prompts at size 40, and patch each skeleton with plain hooks.

python -m tools.measure_circuits [--model NAME] [--tuning] [--every N] [--results FOLDER]
"""

import argparse
import json
import statistics
import sys
from functools import cache

from graph_skel import CircuitPipeline, Tracer
from tools.circuit_pairs import HELD_OUT, PUBLISHED_HEADS, TUNING, Case
from tools.plain_patching import PlainPairs, pinned_places, shares
from tools.resuming import add_results_flag, kept

GPT2 = "openai-community/gpt2"
SIZE = 40
APART = "S-inhibition", "name mover", "negative"


def in_single_digits(case: Case) -> Case:
    """A greater-than case for a tokenizer that splits numbers: later decades against earlier."""
    decade = int(case.target[0]) // 10
    digits = [str(digit) for digit in range(10)]
    return case._replace(target=digits[decade + 1 :], against=digits[:decade])


def published_heads(document: dict) -> tuple[int, bool]:
    """How many published heads are kept, and whether the `APART` classes are kept apart."""
    head = {n["node_id"]: (int(n["layer"]), n["head"]) for n in document["nodes"] if "head" in n}
    groups = [{head.get(node) for node in nodes} for _, *nodes in document["qParams"]["supernodes"]]
    found = set().union(*groups) & {h for heads in PUBLISHED_HEADS.values() for h in heads}
    classes = [{name for name in APART if group & {*PUBLISHED_HEADS[name]}} for group in groups]
    return len(found), max(map(len, classes)) == 1 and set().union(*classes) == set(APART)


def measure(tracer: Tracer, case: Case) -> dict:
    if case.task == "greater-than" and len(tracer.vocabulary.spell("33")) > 1:
        case = in_single_digits(case)
    options = {"baseline": case.baseline, "target": case.target, "against": case.against}
    graph = tracer.trace(case.prompt, size=SIZE, **options)
    skeleton = CircuitPipeline(size=SIZE).skeletonize(graph)
    document = json.loads(skeleton.to_json())
    record, places = document["metadata"]["neuron_trace"], pinned_places(document)
    assert sum(map(len, places.values())) == SIZE
    tokens = (record["targets"][0][side] for side in ("tokens", "against"))
    pair = PlainPairs(tracer.model, [(record["token_ids"], record["baseline_ids"], *tokens)])
    alone, removed, _ = shares([pair], places).values()
    return {
        "task": case.task,
        "removed": removed,
        "alone": alone,
        "disagreement": max(abs(removed - record["removed"]), abs(alone - record["alone"])),
        "groups": skeleton.figures.groups,
        "published": published_heads(document),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=GPT2)
    parser.add_argument("--device")
    parser.add_argument("--tuning", action="store_true", help="the pairs that set the constants")
    parser.add_argument("--every", type=int, default=1, help="use only every Nth pair")
    add_results_flag(parser)
    options = parser.parse_args()

    tracer, results = cache(lambda: Tracer(options.model, device=options.device)), []
    for case in (TUNING if options.tuning else HELD_OUT)[:: options.every]:
        results.append(
            kept(options.results, (options.model, case), lambda c=case: measure(tracer(), c))
        )
        print(case.prompt, results[-1], file=sys.stderr, flush=True)
    print("| Task | Pairs | Alone | Distance from 1 | Removed, capped at 1 |\n" + "|---" * 5 + "|")
    for task in [*dict.fromkeys(result["task"] for result in results), "all"]:
        rows = [result for result in results if task in (result["task"], "all")]
        figures = [(r["alone"], abs(1 - r["alone"]), min(r["removed"], 1)) for r in rows]
        means = (f"{statistics.mean(column):.2f}" for column in zip(*figures, strict=True))
        print(f"| {task} | {len(rows)} | {' | '.join(means)} |")
    print(f"Largest disagreement with the trace: {max(r['disagreement'] for r in results):.1e}")
    print(f"Most groups: {max(result['groups'] for result in results)}")
    if options.model == GPT2:
        found = [result["published"] for result in results if result["task"] == "indirect objects"]
        print(f"Published heads kept, and whether the classes are apart: {found}")


if __name__ == "__main__":
    main()
