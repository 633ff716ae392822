"""What a neuron does, in tokens: those that it promotes, and those that it fires on."""

import torch
from torch import Tensor

from graph_skel.columns import Evidence, firing_examples
from graph_skel.models.transformer import Run, Transformer
from graph_skel.traces import Measured, Placeholder, Target
from graph_skel.tracing.building import Node, neuron_node, rounded
from graph_skel.tracing.request import Request

TOKENS_SHOWN = 5
#: A neuron fires on a token where it has at least this share of its activation at the node.
FIRING_SHARE = 0.5
#: A node says or suppresses the answer if this share of its effect on it is direct.
DIRECT_SHARE = 0.5
#: In standard deviations of a neuron's output over the vocabulary. Noise gives the best of 50,000
#: tokens about 4.3.
HAS_THEME = 5.5
_NEURONS_AT_ONCE = 128
_BLOCK = 48


def describe_neurons(
    transformer: Transformer,
    run: Run,
    request: Request,
    neurons: Tensor,
    written: Tensor,
    effects: Tensor,
    on_outputs: Tensor,
    answer: Target,
) -> list[Node]:
    """A node for each neuron, with its evidence and a label.

    Args:
        transformer: The model.
        run: Its first row is the prompt's.
        request: What is being traced.
        neurons: Rows of layer, position and index.
        written: What each adds to the residual stream, ``(neurons, width)``.
        effects: Each one's direct and total effect on ``answer``, ``(neurons, 2)``.
        on_outputs: Each one's `Measured.output_effects`, that on ``answer`` first.
        answer: The main target.
    """
    tokens, text = request.tokens, request.vocabulary.text
    parts = written.split(_NEURONS_AT_ONCE) if len(neurons) else ()
    extremes = [row for part in parts for row in _vocabulary_extremes(transformer, part)]
    found = []
    for (layer, position, index), (direct, total), outputs, (up, down, best) in zip(
        neurons.tolist(), effects.tolist(), on_outputs.tolist(), extremes, strict=True
    ):
        along = run.steps[2 * layer + 1].units[0, :, index, 0]
        activations, shares = along.tolist(), (along / along[position]).tolist()
        firing = [at for at, share in enumerate(shares) if share >= FIRING_SHARE]
        if (
            position == len(tokens) - 1
            and total * outputs[0] > 0
            and direct / total >= DIRECT_SHARE
        ):
            role, token = "say" if total > 0 else "suppress", answer.label
        elif 0 in firing and not request.baseline_ids:
            role, token = "background", ""
        else:
            role, token = "on", tokens[position]
        promotes = list(map(text, up))
        label = Placeholder(role, _shown(token), _theme(promotes) if best >= HAS_THEME else ())
        firing.sort(key=shares.__getitem__, reverse=True)
        fires_on = tuple((tokens[at], rounded(activations[at], 3)) for at in firing[:TOKENS_SHOWN])
        examples = firing_examples(fires_on, tokens, position)
        found.append(
            neuron_node(
                *(layer, position, index, str(label)),
                effect=rounded(total),
                evidence=Evidence(examples, tuple(promotes), suppresses=tuple(map(text, down))),
                measured=Measured(
                    role,
                    label.promotes,
                    fires_on,
                    output_effects=tuple(rounded(x, 3) for x in outputs),
                ),
            )
        )
    return found


def _vocabulary_extremes(
    transformer: Transformer, written: Tensor
) -> list[tuple[list[int], list[int], float]]:
    """For each row, the tokens that it raises most and lowers most, and the best one's z-score."""
    norm = transformer.final_norm
    if norm.shift is not None:
        written = written - written.mean(-1, keepdim=True)
    logits = transformer.unembedding(written * norm.gain)
    logits -= logits.mean(-1, keepdim=True)
    top = _largest(logits)
    best = logits.gather(1, top[:, :1])[:, 0] / logits.norm(dim=-1) * logits.shape[1] ** 0.5
    return list(zip(top.tolist(), _largest(logits.neg_()).tolist(), best.tolist(), strict=True))


def _largest(logits: Tensor) -> Tensor:
    """``logits.topk(TOKENS_SHOWN).indices``, which on a CPU is slow over a whole vocabulary.

    The largest entries lie in the blocks with the largest maxima, or in the remainder.
    """
    rows, length = logits.shape
    whole = length // _BLOCK * _BLOCK
    maxima = logits[:, :whole].unflatten(1, (length // _BLOCK, _BLOCK)).amax(-1)
    blocks = maxima.topk(min(TOKENS_SHOWN, maxima.shape[1])).indices
    tokens = torch.arange(length, device=logits.device)
    in_blocks = tokens[:whole].view(-1, _BLOCK)[blocks].flatten(1)
    candidates = torch.cat([in_blocks, tokens[whole:].expand(rows, -1)], dim=1)
    return candidates.gather(1, logits.gather(1, candidates).topk(TOKENS_SHOWN).indices)


def _shown(token: str) -> str:
    return token.strip() or repr(token)[1:-1]


def _theme(promotes: list[str]) -> tuple[str, ...]:
    """Two of the promoted tokens that are words. A lone word among scraps is no theme.

    >>> _theme([" Coach", "coach", "%", " playoff", " team"])
    ('coach', 'playoff')
    """
    words = dict.fromkeys(token.strip().lower() for token in promotes if token.strip().isalnum())
    return tuple(words)[:2] if len(words) > 1 else ()
