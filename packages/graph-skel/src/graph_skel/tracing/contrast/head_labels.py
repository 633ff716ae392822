"""What a head does, in words: which token it reads, where it puts it, and to what end."""

from dataclasses import replace

from torch import Tensor

from graph_skel.columns import Evidence
from graph_skel.names import AGAINST, ON_BASELINE, STEERING, Name
from graph_skel.text import quoted
from graph_skel.traces import Measured
from graph_skel.tracing.building import Node, head_node
from graph_skel.tracing.contrast.pair import BASELINE, PROMPT, Pair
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


def describe_head(
    pair: Pair, request: Request, site: list[int], gradient: Tensor, role: str
) -> Node:
    """The node of the head at ``site``, given the score's mean gradient at its output."""
    number, position, head = site
    _, pattern, _, values = pair.run.attended(number)
    attention = pattern[:, head, position, : position + 1]
    value_head = head * values.shape[2] // pattern.shape[1]
    # Each token's part in the effect. The head is named after one that it also looks at.
    carried = attention * (values[:, : position + 1, value_head] @ gradient)
    away = attention[:, 1:].sum(1)
    row = BASELINE if away[PROMPT] < MIN_AWAY and away[BASELINE] > 2 * away[PROMPT] else PROMPT
    weights = (carried[PROMPT] - carried[BASELINE]).abs() * attention[row]
    source = 1 + int(weights[1:].argmax()) if position else 0
    token_ids = request.baseline_ids if row == BASELINE else request.token_ids
    copies = [at for at in range(1, position) if token_ids[at] == token_ids[position]]
    if source == position and copies and attention[row, copies].sum() >= MIN_AWAY:
        source = copies[-1]  # a head that matches tokens attends to its own as well
    remark = ON_BASELINE if row == BASELINE else ""
    remark += AGAINST if role == "suppress" else ""
    # Before the last position, nearly all that a head writes is for other heads to read.
    remark += STEERING if role == "steer" and position == len(token_ids) - 1 else ""
    action = _action(request, token_ids, source, position)
    action = replace(action, sign=-1 if role == "suppress" else 0, remark=remark)
    own, other = (tuple(round(weight, 3) for weight in each) for each in attention.tolist())
    return head_node(
        *(number // 2, position, head, str(action)),
        evidence=Evidence(attention=own),
        measured=Measured(role, action=action, baseline_attention=other),
    )


def _action(request: Request, token_ids: list[int], source: int, position: int) -> Name:
    read, here = (quoted(request.vocabulary.text(token_ids[at])) for at in (source, position))
    if source == position:
        return Name("rereads", "{}", (read,))
    if position == len(token_ids) - 1:
        return Name("moves", "{} to the end", (read,))
    if token_ids[source] == token_ids[position]:
        return Name("finds", "the earlier {}", (read,))
    if token_ids[source - 1] == token_ids[position]:
        return Name("finds", "what followed {}", (here,))
    return Name("moves", "{} to {}", (read, here))
