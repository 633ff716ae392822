"""From the pairs of a task to its circuit: hold some out, search, choose the size, test, draw."""

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import count
from typing import NamedTuple

import numpy as np
from torch import Tensor

from graph_skel.errors import OptionError
from graph_skel.faithfulness import TaskResult
from graph_skel.models.transformer import Transformer
from graph_skel.tracing.contrast.difference import pair_of
from graph_skel.tracing.contrast.gradients import TASK_POINTS, Effects, mean_gradients
from graph_skel.tracing.contrast.pair import Batch, Runs, like_lengths, mean_gap, require_gap
from graph_skel.tracing.contrast.search import CANDIDATES, SWAP_ROUNDS, Search, thinning_steps
from graph_skel.tracing.settings import MAX_SIZE, MAX_TASK_SIZE, Progress
from graph_skel.tracing.task.circuit import TaskCircuit, pair_digest
from graph_skel.tracing.task.drawing import VOTERS, draw_task
from graph_skel.tracing.task.rows import Rows
from graph_skel.tracing.task.testing import Scores, batches_of, measure_circuits

#: The sizes of the curve, one of which is kept unless a size is given.
SIZES = 5, 10, 20, 40, 80, 160, 320, 640, 1280, MAX_TASK_SIZE
#: The share of the pairs that are not held out, which chooses the size and is not thinned on.
SIZING = 0.25
#: A size should explain those with this much to spare, or it would as often fail on others.
MARGIN = 0.05
#: The search holds its pairs in memory. It takes no more than this many, and beyond the second
#: number of pairs no more than have the third number of tokens.
MAX_PAIRS, MIN_PAIRS, MAX_TOKENS = 128, 16, 2048
MIN_DIFFERENT_PAIRS = 4

logger = logging.getLogger(__name__)


class Split(NamedTuple):
    """Rows, by their numbers. All that have the same two prompts are in one part."""

    searching: list[int]
    sizing: list[int]
    held_out: list[int]


def split_rows(rows: Rows, held_out: float, sizing: float, seed: int) -> Split:
    """Hold a share of ``rows`` out, and give as many of the rest as fit to the search."""
    by_prompts = defaultdict(list)
    for number, request in rows.items():
        by_prompts[pair_digest(request.token_ids, request.baseline_ids)].append(number)
    if len(by_prompts) < MIN_DIFFERENT_PAIRS:
        raise OptionError(
            f"a task needs {MIN_DIFFERENT_PAIRS} different pairs, and this has {len(by_prompts)}; "
            "trace one with `prompt` and `baseline`"
        )
    listed = list(by_prompts.values())
    groups = [listed[at] for at in np.random.default_rng(seed).permutation(len(listed))]
    tested = min(max(1, round(held_out * len(groups))), len(groups) - 2)
    # One row of each group comes before the second of any, since it tells the search more.
    rest = sorted((n, at, row) for at, g in enumerate(groups[tested:]) for n, row in enumerate(g))
    tokens = np.cumsum([len(rows[row].token_ids) for *_, row in rest[:MAX_PAIRS]])
    rest = rest[: max(MIN_PAIRS, int(np.sum(tokens <= MAX_TOKENS)))]
    sized = int(np.ceil(sizing * len({at for _, at, _ in rest})))
    return Split(
        searching=[row for _, at, row in rest if at >= sized],
        sizing=[row for _, at, row in rest if at < sized],
        held_out=sorted(row for group in groups[:tested] for row in group),
    )


def find_circuit(
    transformer: Transformer,
    name: str,
    rows: Rows,
    size: int | None,
    held_out: float,
    seed: int,
    progress: Progress,
) -> TaskCircuit:
    """See `Tracer.find_circuit`."""

    def stage(start: int, end: int, steps: int) -> Callable[..., None]:
        """What reports the steps of a stage as percentages of the whole. By default it counts."""
        calls = count(1)
        return lambda done=0: progress(start + (end - start) * (done or next(calls)) // steps, 100)

    progress(0, 100)
    split = split_rows(rows, held_out, 0 if size else SIZING, seed)
    searching, sizing, tested = ([pair_of(rows[number]) for number in part] for part in split)
    settings = rows[split.held_out[0]].settings
    measure, effects, batches = settings.measure, Effects(by_position=False), []
    parts = list(like_lengths(searching))
    report = stage(0, 25, len(parts))
    for members in parts:
        runs = Runs(transformer, [searching[at] for at in members], measure)
        effects.add(runs, mean_gradients(runs, TASK_POINTS))
        batches.append(runs.batch)
        report()
    del runs
    require_gap(gap := mean_gap(batches), measure, "on average, the target")
    if gap < 0:
        logger.warning("on average, the target scores higher on the baseline than on the prompt")

    sites, mean_effects, strengths = effects.strongest(CANDIDATES)
    sizes = sorted({min(each, len(sites)) for each in (*SIZES, size or SIZES[0])})
    report = stage(25, 50, len(thinning_steps(len(sites), sizes[0])))
    search = Search(batches, sites, mean_effects, strengths, size or SIZES[0], report)
    order = search.thinned(sizes[0])
    is_explained = True
    if size is None:
        batches += (others := list(batches_of(transformer, sizing, measure)))
        sets = [sites[order[:each]] for each in sizes]
        size, is_explained = _smallest(others, sets, stage(50, 58, len(sizing)))
    search = Search(batches, sites, mean_effects, strengths, size, stage(58, 70, SWAP_ROUNDS + 2))
    chosen = search.swapped(order)[:size]
    typical = search.typical_pair(chosen)
    del search, batches[:]

    sets = [sites[chosen], *(sites[order[:each]] for each in sizes if each != len(chosen))]
    curve = measure_circuits(transformer, tested, sets, measure, seed, stage(70, 92, len(tested)))
    used = split.searching + split.sizing
    result = TaskResult(
        held_out=curve[0],
        curve=tuple(sorted(curve, key=lambda point: point.size)),
        chosen_on=tuple(sorted({pair_digest(*pair[:2]) for pair in searching + sizing})),
        no_size_explains=not is_explained,
    )
    drawn = chosen[strengths[chosen].argsort(descending=True, stable=True)[:MAX_SIZE]]
    request = next(rows[number] for number in used if pair_of(rows[number]) == typical)
    shares = mean_effects[drawn] / abs(gap)
    graph = draw_task(transformer, request, searching[:VOTERS], sites[drawn], shares)
    assert graph.trace
    progress(100, 100)
    units = sorted((number, index) for number, _, index in sites[chosen].tolist())
    return TaskCircuit(
        heads=tuple((number // 2, index) for number, index in units if number % 2 == 0),
        neurons=tuple((number // 2, index) for number, index in units if number % 2),
        model=settings.model,
        measure=measure,
        chat=settings.chat,
        chosen_on=result.chosen_on,
        result=result,
        held_out_rows=tuple(split.held_out),
        graph=replace(graph, name=name, trace=replace(graph.trace, task=result)),
    )


def _smallest(
    batches: Sequence[Batch], sets: Sequence[Tensor], on_pairs: Callable[[int], None]
) -> tuple[int, bool]:
    """The size of the first set that explains these pairs, or else of that with the least error."""
    scores = Scores(batches, sets, on_pairs)
    figures = {len(sites): scores.shares(number) for number, sites in enumerate(sets)}
    for margin in (MARGIN, 0):
        for size, shares in figures.items():
            if shares.judged(margin) == "yes":
                return size, True
    return min(figures, key=lambda size: figures[size].error), False
