"""Alone, removed and error over many pairs, with intervals and random circuits beside them."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import torch
from scipy.special import stdtrit
from torch import Tensor

from graph_skel.columns import Floats, Indices
from graph_skel.errors import OptionError
from graph_skel.faithfulness import Faithfulness, Measure, Shares
from graph_skel.models.patching import EVERYWHERE
from graph_skel.models.transformer import FIRST_MLP, Transformer
from graph_skel.tracing.building import rounded
from graph_skel.tracing.contrast.pair import Batch, Pair, Runs, like_lengths, require_gap
from graph_skel.tracing.task.circuit import Circuit, pair_digest

RANDOM_CIRCUITS = 5


def sites_of(circuit: Circuit, transformer: Transformer) -> Tensor:
    """The circuit's heads and neurons as sites. Refuses any that the model lacks."""
    counts, sites = transformer.unit_counts, set()
    for kind, units in enumerate([circuit.heads, circuit.neurons]):
        for layer, index in units:
            if not (0 <= layer < transformer.depth and 0 <= index < counts[2 * layer + kind]):
                name = ("head", "neuron")[kind]
                raise OptionError(
                    f"the circuit has the {name} [{layer}, {index}], but the model has "
                    f"{transformer.depth} layers of {counts[kind]:,} {name}s, counted from 0"
                )
            sites.add((2 * layer + kind, EVERYWHERE, index))
    return torch.tensor(sorted(sites), dtype=torch.long, device=transformer.device).view(-1, 3)


def random_like(sites: Tensor, transformer: Transformer, generator: np.random.Generator) -> Tensor:
    """As many heads and as many neurons, drawn from all that a search could have chosen."""
    counts, drawn = np.array(transformer.unit_counts), []
    counts[FIRST_MLP] = 0
    for kind in (0, 1):
        ends = (own := counts[kind::2]).cumsum()
        wanted = min(int((sites[:, 0] % 2 == kind).sum()), ends[-1])
        units = generator.choice(ends[-1], wanted, replace=False)
        layers = ends.searchsorted(units, side="right")
        columns = 2 * layers + kind, np.full(wanted, EVERYWHERE), units - (ends - own)[layers]
        drawn.append(np.stack(columns, axis=1))
    return torch.as_tensor(np.concatenate(drawn), device=sites.device)


def batches_of(
    transformer: Transformer, pairs: Sequence[Pair], measure: Measure
) -> Iterator[Batch]:
    """``pairs``, run one batch at a time."""
    for members in like_lengths(pairs):
        yield Runs(transformer, [pairs[at] for at in members], measure).batch


class Scores:
    """What some sets of sites do on each pair. Only one batch at a time need be in memory."""

    def __init__(
        self, batches: Iterable[Batch], sets: Sequence[Tensor], on_pairs: Callable[[int], None]
    ) -> None:
        found, digests = [], []
        for batch in batches:
            rows = [batch.scores, batch.baseline_scores]
            for sites in sets:
                rows += [batch.alone(sites), batch.removed(sites)]
            found.append(torch.stack(rows).double().numpy(force=True))
            digests += [pair_digest(pair.token_ids, pair.baseline_ids) for pair in batch.pairs]
            on_pairs(len(digests))
        scores = np.concatenate(found, axis=1)
        self._whole, self._baseline = scores[:2]
        self._patched = scores[2:].reshape(len(sets), 2, -1)
        self.gaps: Floats = self._whole - self._baseline
        self.groups: Indices = np.unique(digests, return_inverse=True)[1]
        """The same for pairs that have the same two prompts."""

    def parts(self, number: int) -> dict[str, Floats]:
        """For each share of a set, what each pair adds to it; their sum is over that of `gaps`."""
        alone, removed = self._patched[number]
        return {
            "alone": alone - self._baseline,
            "removed": self._whole - removed,
            "error": abs(alone - self._whole) * np.sign(self.gaps.sum()),
        }

    def shares(self, *numbers: int) -> Shares:
        """The mean over these sets."""
        parts = list(map(self.parts, numbers))
        means = {name: np.mean([each[name] for each in parts]) for name in parts[0]}
        return Shares(**{name: rounded(x / self.gaps.mean()) for name, x in means.items()})


def measure_circuits(
    transformer: Transformer,
    pairs: Sequence[Pair],
    circuits: Sequence[Tensor],
    measure: Measure,
    seed: int,
    on_pairs: Callable[[int], None],
) -> list[Faithfulness]:
    """The figures of each circuit. The first has `RANDOM_CIRCUITS` beside it, the others one."""
    generator, count = np.random.default_rng(seed), len(circuits)
    models = [*circuits, *[circuits[0]] * (RANDOM_CIRCUITS - 1)]
    sets = [*circuits, *(random_like(sites, transformer, generator) for sites in models)]
    scores = Scores(batches_of(transformer, pairs, measure), sets, on_pairs)
    require_gap(gap := float(scores.gaps.mean()), measure, "on average, the target")
    found = []
    for number, sites in enumerate(circuits):
        parts = scores.parts(number) if scores.groups.any() else {}
        intervals = {name: _interval(x, scores.gaps, scores.groups) for name, x in parts.items()}
        if intervals:
            intervals["error"] = max(0.0, intervals["error"][0]), intervals["error"][1]
        more = range(2 * count, len(sets)) if number == 0 else ()
        found.append(
            Faithfulness(
                **vars(scores.shares(number)),
                size=len(sites),
                pairs=len(pairs),
                measure=measure,
                gap=rounded(gap),
                intervals=intervals,
                random=scores.shares(count + number, *more),
            )
        )
    return found


def _interval(parts: Floats, gaps: Floats, groups: Indices) -> tuple[float, float]:
    """Student's 95% interval for a ratio of sums, by the delta method. A group counts once."""
    ratio = parts.sum() / gaps.sum()
    residuals = np.bincount(groups, parts - ratio * gaps)
    deviation = np.sqrt(len(residuals) * residuals.var(ddof=1)) / abs(gaps.sum())
    reach = stdtrit(len(residuals) - 1, 0.975) * deviation
    return rounded(ratio - reach), rounded(ratio + reach)
