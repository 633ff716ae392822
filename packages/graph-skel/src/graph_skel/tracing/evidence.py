"""What a neuron does, in tokens: those that it promotes, and those that it fires on."""

from torch import Tensor

from graph_skel.formats.traced import Evidence
from graph_skel.tracing.linear import LinearModel
from graph_skel.tracing.models import LoadedModel
from graph_skel.tracing.selection import FIRING_SHARE

TOKENS_SHOWN = 5
#: Both in standard deviations of a neuron's direct effect over the vocabulary. Noise gives any
#: one token 3 about once in 700 times, and gives the best of 50,000 tokens about 4.3.
MOVES_ANSWER = 3.0
HAS_THEME = 5.5
_NEURONS_AT_ONCE = 128


def describe_neurons(
    model: LoadedModel, linear: LinearModel, tokens: list[str], neurons: Tensor, answer: int
) -> list[Evidence]:
    """Evidence and a label for each row of layer, position and index.

    ``answer`` is the id of the likeliest next token.
    """
    (said,) = model.decode([answer])
    found = []
    for batch in neurons.split(_NEURONS_AT_ONCE):
        scores = _vocabulary_scores(linear, batch)
        top, bottom = scores.topk(TOKENS_SHOWN), scores.topk(TOKENS_SHOWN, largest=False)
        for position, activations, up, down, best, on_answer in zip(
            batch[:, 1].tolist(),
            linear.activations[batch[:, 0], :, batch[:, 2]].tolist(),
            top.indices.tolist(),
            bottom.indices.tolist(),
            top.values[:, 0].tolist(),
            scores[:, answer].tolist(),
            strict=True,
        ):
            promotes = model.decode(up)
            firing = [
                at for at, a in enumerate(activations) if a / activations[position] >= FIRING_SHARE
            ]
            if position == len(tokens) - 1 and abs(on_answer) >= MOVES_ANSWER:
                label = f'{"say" if on_answer > 0 else "suppress"} "{_shown(said)}"'
            elif firing[0] == 0:
                label = "background"  # as active on the start token, before any word
            else:
                theme = _theme(promotes) if best >= HAS_THEME else ""
                label = f'on "{_shown(tokens[position])}"{theme}'
            firing.sort(key=lambda at: -abs(activations[at]))
            fires_on = [(tokens[at], activations[at]) for at in firing[:TOKENS_SHOWN]]
            found.append(Evidence(label, promotes, model.decode(down), fires_on))
    return found


def _vocabulary_scores(linear: LinearModel, neurons: Tensor) -> Tensor:
    """Each neuron's output read by the unembedding, as z-scores, ``(neurons, vocabulary)``."""
    written = linear.outputs(neurons)
    if linear.final_norm.centres:
        written -= written.mean(-1, keepdim=True)
    logits = (written * linear.final_norm.gain[-1]) @ linear.unembedding.T
    logits -= logits.mean(-1, keepdim=True)
    return logits.div_(logits.square().mean(-1, keepdim=True).sqrt())


def _shown(token: str) -> str:
    return token.strip() or repr(token)[1:-1]


def _theme(promotes: list[str]) -> str:
    """Two of the promoted tokens that are words.

    >>> _theme([" Coach", "coach", "%", " playoff", " team"])
    ', promotes coach, playoff'
    """
    words = dict.fromkeys(token.strip().lower() for token in promotes if token.strip().isalnum())
    return ", promotes " + ", ".join(list(words)[:2]) if words else ""
