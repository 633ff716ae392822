"""A task's circuit as the graph of a typical pair, with names that hold across the pairs.

A token is called by its part in its pair, such as "the target", and the pairs then vote.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from graph_skel.graph import AttributionGraph
from graph_skel.models.transformer import Transformer
from graph_skel.models.vocabulary import Vocabulary
from graph_skel.names import Name
from graph_skel.text import quoted
from graph_skel.traces import THE_END
from graph_skel.tracing.contrast.difference import InTask, draw_difference, pair_of
from graph_skel.tracing.contrast.gradients import TASK_POINTS, mean_gradients, site_effects
from graph_skel.tracing.contrast.head_labels import look_of
from graph_skel.tracing.contrast.pair import OnePair, Pair, Runs, like_lengths
from graph_skel.tracing.request import Request

#: This many pairs vote on the names.
VOTERS = 16
#: For a place or a token on which the pairs do not agree.
VARIOUS = "various tokens"

_Choice = TypeVar("_Choice", bound=Hashable)


class _Vote(NamedTuple):
    """What a node does in one pair, where its effect is largest."""

    weight: float
    place: str
    action: Name | None


def draw_task(
    transformer: Transformer,
    request: Request,
    voters: Sequence[Pair],
    sites: Tensor,
    shares: Tensor,
) -> AttributionGraph:
    """The graph of ``sites`` on the pair of ``request``, each at the position where it acts most.

    ``shares`` are their mean effects over the size of the mean gap.
    """
    measure, votes = request.settings.measure, defaultdict(list)
    for members in like_lengths(voters):
        runs = Runs(transformer, [voters[at] for at in members], measure)
        gradients = mean_gradients(runs, TASK_POINTS)
        sizes = _effect_sizes(runs, gradients, sites)
        for row, pair in enumerate(runs.pairs):
            words = _words(pair, request.vocabulary)
            weights, positions = (each.tolist() for each in sizes[:, row].max(1))
            for node, (number, _, index) in enumerate(sites.tolist()):
                site = number, runs.start + positions[node], index
                action = None if number % 2 else look_of(runs, row, site, gradients).action(words)
                votes[node].append(_Vote(weights[node], _places(words)[site[1]], action))
    in_task = [_agreed(votes[node], share) for node, share in enumerate(shares.tolist())]

    typical = OnePair(transformer, pair_of(request), measure)
    gradients = mean_gradients(typical)
    sizes = _effect_sizes(typical, gradients, sites)[:, 0]
    places = _places(_words(typical.pair, request.vocabulary))[typical.start :]
    is_usual = sizes.new_tensor([[place == each.place for place in places] for each in in_task])
    placed = sites.clone()
    placed[:, 1] = typical.start + (sizes + is_usual * 2 * sizes.max()).argmax(1)
    return draw_difference(typical, request, gradients, placed, len(placed), in_task)


def _effect_sizes(runs: Runs, gradients: list[Tensor], sites: Tensor) -> Tensor:
    """``(sites, pairs, positions)``."""
    effects = list(site_effects(runs, gradients))
    return torch.stack([effects[number][..., index] for number, _, index in sites.tolist()]).abs()


def _words(pair: Pair, vocabulary: Vocabulary) -> list[str]:
    """What to call each token of the prompt: by its part in the pair, or else by its text."""
    differing, text = pair.differing, vocabulary.text
    ours, theirs = (
        {text(token).strip().casefold() for token in side}
        for side in (pair.target.tokens, pair.target.against)
    )

    def word(position: int, token: str) -> str:
        parts = {
            "the target": token.strip().casefold() in ours,
            "the changed token": position in differing,
            "the other answer": token.strip().casefold() in theirs,
            "the last token": position == len(pair.token_ids) - 1,
            "the token after the change": position - 1 in differing,
        }
        return next((name for name, holds in parts.items() if holds), quoted(token))

    return [word(position, text(token)) for position, token in enumerate(pair.token_ids)]


def _places(words: list[str]) -> list[str]:
    return [*words[:-1], THE_END]


def _agreed(votes: list[_Vote], share: float) -> InTask:
    place = _majority((vote.place, vote.weight) for vote in votes) or VARIOUS
    actions = [(vote.action, vote.weight) for vote in votes if vote.action]
    if not actions:
        return InTask(share, place, None)
    if not (form := _majority(((each.verb, each.pattern), weight) for each, weight in actions)):
        return InTask(share, place, Name("moves", "{} to {}", (VARIOUS, place)))
    verb, pattern = form
    # A pair in which the head does something else counts against every token.
    tokens = tuple(
        _majority(
            (each.tokens[slot] if (each.verb, each.pattern) == form else VARIOUS, weight)
            for each, weight in actions
        )
        or VARIOUS
        for slot in range(pattern.count("{}"))
    )
    return InTask(share, place, Name(verb, pattern.replace("the earlier", "a copy of"), tokens))


def _majority(votes: Iterable[tuple[_Choice, float]]) -> _Choice | None:
    """The choice that has more than half of the weight."""
    totals: dict[_Choice, float] = defaultdict(float)
    for choice, weight in votes:
        totals[choice] += weight
    return next((choice for choice, x in totals.items() if x > sum(totals.values()) / 2), None)
