"""Is a skeleton true? Ablate its supernodes in the real model, and compare with the attribution."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
import numpy as np

from graph_skel.errors import GraphFormatError, OptionError
from graph_skel.files import write_atomically
from graph_skel.formats.traced import neuron_addresses, read_record
from graph_skel.graph import AttributionGraph
from graph_skel.skeleton import Skeleton

if TYPE_CHECKING:
    from torch import Tensor

    from graph_skel.tracing.linear import LinearModel
    from graph_skel.tracing.models import LoadedModel

FORMAT_VERSION = 1
RANDOM_DRAWS = 10


class Effect(NamedTuple):
    """The change in the top logit, less the mean logit, when some neurons are set to zero."""

    predicted: float
    measured: float


@dataclass(frozen=True)
class Verification:
    """What ablation did to the top logit, beside what the attribution said it would."""

    token: str
    logit: float
    effects: Mapping[str, Effect]
    """By label, for each supernode that has neurons."""
    neurons: Mapping[str, int]
    """How many each has."""
    kept: Effect
    """Of all the skeleton's neurons at once."""
    random: tuple[float, ...]
    """Measured, for each draw of as many other neurons, matched by layer, position and size."""
    random_size: float
    """The random neurons' mean absolute activation over that of the kept ones."""

    @property
    def correlation(self) -> float | None:
        return correlation(list(self.effects.values()))

    @property
    def random_change(self) -> float:
        """The mean magnitude of `random`."""
        return float(np.abs(self.random).mean())

    @property
    def ratio(self) -> float | None:
        """How many times as far the kept neurons move the logit as random ones."""
        return abs(self.kept.measured) / self.random_change if self.random_change else None

    def to_dict(self) -> dict[str, Any]:
        """What `save` writes."""
        return {
            "format_version": FORMAT_VERSION,
            "token": self.token,
            "logit": self.logit,
            "supernodes": [
                {"label": label, "neurons": self.neurons[label], **effect._asdict()}
                for label, effect in self.effects.items()
            ],
            "correlation": self.correlation,
            "kept": self.kept._asdict(),
            "random": {"measured": list(self.random), "relative_size": self.random_size},
            "ratio": self.ratio,
        }

    def save(self, path: str | Path) -> Path:
        return write_atomically(path, msgspec.json.format(msgspec.json.encode(self.to_dict())))


def correlation(effects: Sequence[Effect]) -> float | None:
    """Pearson's r of predicted and measured; None for under three effects, or constant ones.

    >>> round(correlation([Effect(-1, -2), Effect(0, 0), Effect(2, 4)]), 6)
    1.0
    """
    if len(effects) < 3 or not np.ptp(effects, axis=0).all():
        return None
    return statistics.correlation(*zip(*effects, strict=True))


def verify(
    skeleton: Skeleton,
    model: "str | LoadedModel | None" = None,
    *,
    device: str | None = None,
    seed: int = 0,
) -> Verification:
    """Ablate each supernode of a built-in trace, all kept neurons, and matched random ones.

    ``model`` is by default the one that the graph names.
    """
    graph = skeleton.graph
    record = read_record(graph)
    members = {
        label: neurons
        for label, nodes in skeleton.groups
        if (neurons := [node for node in nodes if graph.is_feature[node]])
    }
    if not members:
        raise OptionError(f"{graph.name} has no pinned neurons to ablate")
    if sum(map(len, members.values())) != graph.is_feature[skeleton.nodes].sum():
        raise OptionError(f"{graph.name} has two supernodes of one name; rename one")

    from graph_skel.tracing.models import LoadedModel, load_model, memory_errors

    loaded = model if isinstance(model, LoadedModel) else load_model(model or record.model, device)
    with memory_errors():
        return _ablate(graph, members, loaded, record.token_ids, seed)


def _ablate(
    graph: AttributionGraph,
    members: Mapping[str, list[int]],
    loaded: "LoadedModel",
    token_ids: Sequence[int],
    seed: int,
) -> Verification:
    import torch

    from graph_skel.tracing import ablation
    from graph_skel.tracing.linear import linearise, logit_directions

    nodes = [node for neurons in members.values() for node in neurons]
    loaded.check(token_ids)
    linear = linearise(loaded.network, token_ids)
    kept = torch.as_tensor(neuron_addresses(graph, nodes), device=loaded.network.device)
    token = _checked_top_token(graph, nodes, kept, linear, loaded.name)

    sets = [*kept.split([len(neurons) for neurons in members.values()]), kept]
    generator = torch.Generator().manual_seed(seed)
    draws = [
        ablation.matched_neurons(linear.activations, kept, generator) for _ in range(RANDOM_DRAWS)
    ]
    predicted = ablation.predicted_changes(linear, token, sets).tolist()
    measured = ablation.measured_changes(loaded.network, token_ids, token, sets + draws)
    *effects, all_kept = map(Effect, predicted, measured[: len(sets)].tolist())
    random_size, kept_size = (
        linear.activations[rows.unbind(1)].abs().mean() for rows in (torch.cat(draws), kept)
    )
    return Verification(
        token=loaded.decode([int(token)])[0],
        logit=float(logit_directions(linear.unembedding, token) @ linear.final_state),
        effects=dict(zip(members, effects, strict=True)),
        neurons={label: len(neurons) for label, neurons in members.items()},
        kept=all_kept,
        random=tuple(measured[len(sets) :].tolist()),
        random_size=float(random_size / kept_size),
    )


def _checked_top_token(
    graph: AttributionGraph, nodes: list[int], kept: "Tensor", linear: "LinearModel", model: str
) -> "Tensor":
    """The id of the top logit's token, if the model gives the activations that the file holds."""
    token = int(graph.features[graph.top_logit])
    exists = ((kept >= 0) & (kept < kept.new_tensor(linear.activations.shape))).all()
    if not (
        exists
        and 0 <= token < len(linear.unembedding)
        and np.allclose(
            linear.activations[kept.unbind(1)].tolist(), graph.activations[nodes], 0.01, 1e-3
        )
    ):
        raise GraphFormatError(
            f"{model} does not give the activations in {graph.name}, so it is not the model that "
            "was traced; name that one with --model"
        )
    return kept.new_tensor(token)
