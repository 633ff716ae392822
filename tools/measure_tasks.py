"""Find a circuit of 40 nodes for each task, and test it and integrated gradients with plain hooks.

python -m tools.measure_tasks [--model NAME] [--tuning] [--free_size] [--results FOLDER]

Both choose on the same pairs, and are tested on the rest. With ``--free_size`` the search chooses
the size too, and integrated gradients are left out.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Iterator
from functools import cache
from itertools import groupby

import torch

from graph_skel import Tracer
from graph_skel.model_names import DEFAULT_MODEL
from tools.circuit_tasks import REPORTED, TUNING, greater_than, rows
from tools.plain_patching import EVERYWHERE, FIRST_MLP, Places, PlainPairs, shares
from tools.resuming import add_results_flag, kept

PAIRS, SIZE, RIVAL_SIZES, BATCH = 100, 40, (40, 80, 160), 16


def tokens(tracer: Tracer, row: dict) -> tuple[list[int], ...]:
    """As `PlainPairs` takes them. An answer counts by its first token."""
    encode = tracer.tokenizer.encode
    prompts = (
        [tracer.tokenizer.eos_token_id, *encode(row[side])] for side in ("prompt", "baseline")
    )
    answers = ([w] if isinstance(w, str) else w for w in (row["target"], row["against"]))
    return *prompts, *([encode(word)[0] for word in words] for words in answers)


def usable_rows(tracer: Tracer, task) -> list[dict]:
    """The first pairs of equal length. Years must be split after their century, as in the paper."""

    def is_usable(row: dict) -> bool:
        ids, other, *_ = tokens(tracer, row)
        are_split = task is not greater_than or ids.count(ids[-1]) == other.count(ids[-1]) == 2
        return len(ids) == len(other) and are_split

    return list(filter(is_usable, rows(task, 3 * PAIRS)))[:PAIRS]


def batches(tracer: Tracer, table: list[dict]) -> Iterator[PlainPairs]:
    pairs = sorted((tokens(tracer, row) for row in table), key=lambda pair: len(pair[0]))
    for _, group in groupby(pairs, key=lambda pair: len(pair[0])):
        alike = list(group)
        for start in range(0, len(alike), BATCH):
            yield PlainPairs(tracer.model, alike[start : start + BATCH])


def by_integrated_gradients(tracer: Tracer, table: list[dict]) -> list[tuple[str, int, int]]:
    """The heads and neurons with the largest mean effects, in order. The first MLP always runs."""
    totals = {}
    for batch in batches(tracer, table):
        totals = {site: totals.get(site, 0) + x for site, x in batch.integrated_gradients().items()}
    del totals[FIRST_MLP]
    nodes = [(*site, index) for site, effects in totals.items() for index in range(len(effects))]
    return [nodes[at] for at in torch.cat([*totals.values()]).abs().topk(max(RIVAL_SIZES)).indices]


def everywhere(nodes) -> Places:
    places = {}
    for kind, layer, index in nodes:
        places.setdefault((kind, layer), []).append((EVERYWHERE, index))
    return places


def measure(tracer: Tracer, task, size: int | None) -> dict:
    table, start = usable_rows(tracer, task), time.process_time()
    assert len(table) == PAIRS
    circuit = tracer.find_circuit(table, size=size)
    result = {"seconds": time.process_time() - start, **circuit.to_dict()}
    tested = list(batches(tracer, [table[number - 1] for number in circuit.held_out_rows]))
    nodes = [("head", *h) for h in circuit.heads] + [("neuron", *n) for n in circuit.neurons]
    result["plain"] = shares(tested, everywhere(nodes))
    if size:
        others = [row for n, row in enumerate(table, 1) if n not in circuit.held_out_rows]
        ranked = by_integrated_gradients(tracer, others)
        result["rival"] = [shares(tested, everywhere(ranked[:n]))["error"] for n in RIVAL_SIZES]
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--device")
    parser.add_argument("--tuning", action="store_true", help="the tasks that set the constants")
    parser.add_argument("--free_size", action="store_true")
    add_results_flag(parser)
    options = parser.parse_args()

    tracer = cache(lambda: Tracer(options.model, device=options.device))
    size, table, disagreement = None if options.free_size else SIZE, {}, 0
    for task in TUNING if options.tuning else REPORTED:
        key = options.model, task.__name__, size
        result = kept(options.results, key, lambda task=task: measure(tracer(), task, size))
        plain, own = result["plain"], result["held_out"]
        disagreement = max(disagreement, *(abs(plain[name] - own[name]) for name in plain))
        figures = [*plain.values(), own["random"]["error"], *result.get("rival", ())]
        table[task.__name__] = [result["size"], *figures, result["seconds"]]
        print(task.__name__, table[task.__name__], result["verdict"], file=sys.stderr, flush=True)
    table["mean"] = list(map(statistics.mean, zip(*table.values(), strict=True)))
    rivals = [f"IG's top {count}" for count in RIVAL_SIZES if size]
    columns = ["Task", "Nodes", "Alone", "Removed", "Error", "Random", *rivals, "CPU seconds"]
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    for name, (nodes, *figures, seconds) in table.items():
        cells = [name, f"{nodes:.0f}", *(f"{x:.2f}" for x in figures), f"{seconds:.0f}"]
        print(f"| {' | '.join(cells)} |")
    print(f"Largest disagreement with the circuit's own figures: {disagreement:.1e}")


if __name__ == "__main__":
    main()
