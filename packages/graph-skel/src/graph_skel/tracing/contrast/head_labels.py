"""What a head does, in words: which token it reads, where it puts it, and to what end."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from graph_skel.columns import Evidence
from graph_skel.names import AGAINST, ON_BASELINE, STEERING, Name
from graph_skel.text import aligned, quoted
from graph_skel.traces import Measured
from graph_skel.tracing.building import Node, head_node
from graph_skel.tracing.contrast.pair import BASELINE, PROMPT, OnePair, Runs
from graph_skel.tracing.profiles import DIRECT_SHARE
from graph_skel.tracing.request import Request

#: A head with less attention than this off the start token is at rest.
MIN_AWAY = 0.1
#: A head steers attention if this share of its effect runs through other heads' queries and keys.
STEERING_SHARE = 0.3


def head_role(effect: float, direct: float, steering: float) -> str:
    """``say``, ``suppress``, ``steer`` or ``on``.

    Args:
        effect: The head's effect on the score along all paths.
        direct: The part that goes straight to the logit.
        steering: The part that goes to the queries and keys of other heads.
    """
    if effect > 0 and steering >= STEERING_SHARE * max(effect, abs(direct)):
        return "steer"
    if abs(direct) >= DIRECT_SHARE * abs(effect):
        return "say" if direct > 0 else "suppress"
    return "suppress" if effect < 0 else "on"


class Look(NamedTuple):
    """Which token a head reads in one pair."""

    attention: tuple[Tensor, Tensor]
    """On the prompt and on the baseline, each over its own tokens."""
    side: int
    """`BASELINE` if the head is at rest on the prompt, and otherwise `PROMPT`."""
    token_ids: list[int]
    """Of that side, at the positions of the prompt."""
    source: int
    position: int

    def action(self, words: Sequence[str]) -> Name:
        """What the head does, given what to call the token at each position."""
        token_ids, source, position = self.token_ids, self.source, self.position
        read, here = words[source], words[position]
        if source == position:
            return Name("rereads", "{}", (read,))
        if position == len(token_ids) - 1:
            return Name("moves", "{} to the end", (read,))
        if token_ids[source] == token_ids[position]:
            return Name("finds", "the earlier {}", (read,))
        if token_ids[source - 1] == token_ids[position]:
            return Name("finds", "what followed {}", (here,))
        return Name("moves", "{} to {}", (read, here))


def look_of(runs: Runs, row: int, site: Sequence[int], gradients: list[Tensor]) -> Look:
    """The token from which the head at ``site`` gets most of its effect on the pair in ``row``."""
    number, position, head = site
    pair, gradient = runs.pairs[row], gradients[number][row, position - runs.start, head]
    alignment, found = pair.alignment, []
    for run, ids, query, start in (
        (runs.prompt, pair.token_ids, position, 0),
        (runs.baseline, pair.baseline_ids, alignment[position], runs.start),
    ):
        _, pattern, _, values = run.attended(number)
        own = pattern[row, head, query - start, : query + 1]
        value_head = head * values.shape[2] // pattern.shape[1]
        # Each token's attention and its part in the effect, at the positions of the prompt.
        parts = torch.stack([own, own * (values[row, : query + 1, value_head] @ gradient)])
        places = [min(position, aligned(at, ids, pair.token_ids)) for at in range(query + 1)]
        placed = parts.new_zeros(2, position + 1)
        found.append((own, placed.index_add(1, torch.tensor(places, device=own.device), parts)))
    attention, carried = torch.stack([placed for _, placed in found], dim=1)
    away = attention[:, 1:].sum(1)
    side = BASELINE if away[PROMPT] < MIN_AWAY and away[BASELINE] > 2 * away[PROMPT] else PROMPT
    # The head is named after a token that it also looks at.
    weights = (carried[PROMPT] - carried[BASELINE]).abs() * attention[side]
    source = 1 + int(weights[1:].argmax()) if position else 0
    token_ids = [pair.baseline_ids[at] for at in alignment] if side else list(pair.token_ids)
    copies = [at for at in range(1, position) if token_ids[at] == token_ids[position]]
    if source == position and copies and attention[side, copies].sum() >= MIN_AWAY:
        source = copies[-1]  # a head that matches tokens attends to its own as well
    return Look((found[PROMPT][0], found[BASELINE][0]), side, token_ids, source, position)


def describe_head(
    pair: OnePair,
    request: Request,
    site: list[int],
    gradients: list[Tensor],
    role: str,
    action: Name | None = None,
) -> Node:
    """The node of the head at ``site``. Its ``action`` is by default what it does in this pair."""
    number, position, head = site
    look = look_of(pair, 0, site, gradients)
    remark = ON_BASELINE if look.side == BASELINE and not action else ""
    remark += AGAINST if role == "suppress" else ""
    # Before the last position, nearly all that a head writes is for other heads to read.
    remark += STEERING if role == "steer" and position == len(look.token_ids) - 1 else ""
    action = action or look.action([quoted(request.vocabulary.text(t)) for t in look.token_ids])
    action = replace(action, sign=-1 if role == "suppress" else 0, remark=remark)
    own, other = (tuple(round(weight, 3) for weight in each.tolist()) for each in look.attention)
    return head_node(
        *(number // 2, position, head, str(action)),
        evidence=Evidence(attention=own),
        measured=Measured(role, action=action, baseline_attention=other),
    )
