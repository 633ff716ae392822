"""What a neuron does, in tokens: those that it promotes, and those that it fires on."""

from torch import Tensor

from graph_skel.formats.stand_ins import StandIn
from graph_skel.formats.traced import Evidence
from graph_skel.tracing.candidates import FIRING_SHARE
from graph_skel.tracing.linear import LinearModel
from graph_skel.tracing.models import LoadedModel

TOKENS_SHOWN = 5
#: A neuron says or suppresses the answer if this share of its effect on it is direct.
DIRECT_SHARE = 0.5
#: In standard deviations of a neuron's output over the vocabulary. Noise gives the best of 50,000
#: tokens about 4.3.
HAS_THEME = 5.5
_NEURONS_AT_ONCE = 128


def describe_neurons(
    model: LoadedModel,
    linear: LinearModel,
    tokens: list[str],
    neurons: Tensor,
    answer: str,
    effects: Tensor,
) -> list[Evidence]:
    """Evidence and a label for each row of layer, position and index.

    ``effects`` holds each one's direct and total effect on ``answer``, the likeliest next token.
    """
    found = []
    for batch, batch_effects in zip(
        neurons.split(_NEURONS_AT_ONCE), effects.split(_NEURONS_AT_ONCE), strict=True
    ):
        scores = _vocabulary_scores(linear, batch)
        top, bottom = scores.topk(TOKENS_SHOWN), scores.topk(TOKENS_SHOWN, largest=False)
        for position, activations, up, down, best, (direct, total) in zip(
            batch[:, 1].tolist(),
            linear.activations[batch[:, 0], :, batch[:, 2]].tolist(),
            top.indices.tolist(),
            bottom.indices.tolist(),
            top.values[:, 0].tolist(),
            batch_effects.tolist(),
            strict=True,
        ):
            shares = [activation / activations[position] for activation in activations]
            firing = [at for at, share in enumerate(shares) if share >= FIRING_SHARE]
            if position == len(tokens) - 1 and total and direct / total >= DIRECT_SHARE:
                role, token = "say" if total > 0 else "suppress", answer
            else:
                role, token = ("background", "") if 0 in firing else ("on", tokens[position])
            promotes = model.decode(up)
            label = StandIn(role, _shown(token), _theme(promotes) if best >= HAS_THEME else ())
            firing.sort(key=shares.__getitem__, reverse=True)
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


def _theme(promotes: list[str]) -> tuple[str, ...]:
    """Two of the promoted tokens that are words. A lone word among scraps is no theme.

    >>> _theme([" Coach", "coach", "%", " playoff", " team"])
    ('coach', 'playoff')
    """
    words = dict.fromkeys(token.strip().lower() for token in promotes if token.strip().isalnum())
    return tuple(words)[:2] if len(words) > 1 else ()
