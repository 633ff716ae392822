"""Fitting the adapter, the cues' embeddings and the output layers. A stopped run resumes."""

import hashlib
import random
import time
from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save
from torch import Tensor, nn
from torch.nn import functional

from spectral_core import FixedPointLinear
from spectral_trust.entailment.deberta import MATRICES, Encoder
from spectral_trust.entailment.network import Network, Outputs, States
from spectral_trust.entailment.pairs import Cue, Pair
from spectral_trust.files import write_file
from tools.shipped_detector.examples import RIGHT, Example

FIRST_ADAPTED, RANK = 16, 32
ADAPTER_RATE, CUE_RATE, OUTPUT_RATE = 2.5e-4, 6e-3, 3e-4
BATCH, BATCHES_A_STEP, WARM_STEPS, SAVE_EVERY = 3, 4, 40, 25


class WithGradient(nn.Module):
    """A fixed-point layer that passes gradients back to its inputs."""

    class Product(torch.autograd.Function):
        @staticmethod
        def forward(context, inputs: Tensor, layer: "WithGradient") -> Tensor:
            context.layer = layer
            return layer.linear(inputs)

        @staticmethod
        def backward(context, gradient: Tensor) -> tuple[Tensor, None]:
            return context.layer.transposed(gradient), None

    def __init__(self, linear: FixedPointLinear) -> None:
        super().__init__()
        identity = torch.eye(linear.in_features)
        self.linear = linear
        self.transposed = FixedPointLinear(linear(identity) - linear(0 * identity[:1]))

    def forward(self, inputs: Tensor) -> Tensor:
        return self.Product.apply(inputs, self)


class CachingNetwork(Network):
    """A network yet to be fitted. It keeps each pair's frozen states in ``cache``."""

    def __init__(self, encoder: Encoder, cache: Path) -> None:
        torch.manual_seed(0)
        adapter = {}
        for index in range(FIRST_ADAPTED, len(encoder.layers)):
            for matrix in MATRICES:
                linear = getattr(encoder.layers[index], matrix)
                outputs, inputs = linear.out_features, linear.in_features
                if isinstance(linear, FixedPointLinear):
                    setattr(encoder.layers[index], matrix, WithGradient(linear))
                adapter[f"{index}.{matrix}.in"] = torch.randn(RANK, inputs) / inputs**0.5
                adapter[f"{index}.{matrix}.out"] = torch.zeros(outputs, RANK)
        adapter = {name: nn.Parameter(x.to(encoder.device)) for name, x in adapter.items()}
        cues = nn.Parameter(torch.zeros(len(Cue), encoder.width, device=encoder.device))
        super().__init__(encoder, FIRST_ADAPTED, cues, adapter)
        self._cache = cache

    def fill(self, pairs: Sequence[Pair]) -> None:
        """Compute and keep the states of those of ``pairs`` that have none yet."""
        for batch in self.batches(pairs):
            if missing := [pairs[at] for at in batch if not self._path(pairs[at]).exists()]:
                with torch.no_grad():
                    states = super().frozen_states(missing).half().cpu()
                for pair, own in zip(missing, states, strict=True):
                    write_file(self._path(pair), save({"states": own[: len(pair.ids)].clone()}))

    def frozen_states(self, pairs: Sequence[Pair]) -> Tensor:
        self.fill(pairs)
        states = torch.zeros(len(pairs), self._length(pairs), self.encoder.width)
        for row, pair in enumerate(pairs):
            states[row, : len(pair.ids)] = load_file(self._path(pair))["states"]
        return states.to(self.encoder.device)

    def _path(self, pair: Pair) -> Path:
        return self._cache / hashlib.sha256(repr(pair.ids).encode()).hexdigest()[:24]


def train(
    network: CachingNetwork, folder: Path, examples: Sequence[Example], work: Path
) -> Outputs:
    """One pass over ``examples``, which fits ``network`` in place and gives its output layers."""
    outputs = _pretrained_outputs(folder, network.encoder.width)
    fitted = {f"adapter.{name}": x for name, x in network.adapter.items()} | {"cues": network.cues}
    fitted |= {f"outputs.{name}": tensor for name, tensor in outputs.named_parameters()}
    groups = [network.adapter.values(), [network.cues], outputs.parameters()]
    rates = [ADAPTER_RATE, CUE_RATE, OUTPUT_RATE]
    optimizer = torch.optim.AdamW([{"params": list(group)} for group in groups], fused=True)

    steps, checkpoint, done = _steps(examples), work / "checkpoint.safetensors", 0
    if checkpoint.exists():
        kept = load_file(checkpoint)
        for name, tensor in fitted.items():
            tensor.data.copy_(kept[name])
            optimizer.state[tensor] = {
                k: kept[f"{k}:{name}"].to(tensor.device) for k in ("step", "exp_avg", "exp_avg_sq")
            }
        done = int(kept["done"])
    recent = []
    for step in range(done, len(steps)):
        share = min((step + 1) / WARM_STEPS, 1, 1.5 * (1 - step / len(steps)))
        for group, rate in zip(optimizer.param_groups, rates, strict=True):
            group["lr"] = rate * share
        for batch in steps[step]:
            states = network([example.pair for example in batch])
            losses = torch.stack(
                [_losses(outputs, *one) for one in zip(states, batch, strict=True)]
            )
            (losses.sum() / (BATCH * BATCHES_A_STEP)).backward()
            recent += losses.detach()
        nn.utils.clip_grad_norm_(fitted.values(), 2.0)
        optimizer.step()
        optimizer.zero_grad(set_to_none=False)
        if (step + 1) % SAVE_EVERY == 0 or step + 1 == len(steps):
            kept = {f"{k}:{n}": x for n, t in fitted.items() for k, x in optimizer.state[t].items()}
            kept |= {name: tensor.detach() for name, tensor in fitted.items()}
            write_file(checkpoint, save(kept | {"done": torch.tensor(step + 1)}))
            means = ", ".join(f"{mean:.3f}" for mean in torch.stack(recent).mean(0))
            print(time.strftime("%X"), f"step {step + 1}/{len(steps)}: {means}", flush=True)
            recent = []
    return outputs


def _pretrained_outputs(folder: Path, width: int) -> Outputs:
    """Outputs that begin as the model's classifier, whose classes are our first three statuses."""
    outputs = Outputs(2 * width)
    with torch.no_grad(), safe_open(folder / "model.safetensors", "pt") as file:
        for parameter in outputs.parameters():
            parameter.zero_()
        outputs.status.weight[:3, :width] = 0.5 * file.get_tensor("classifier.weight")
        outputs.status.bias[3] = outputs.wrong.bias[0] = -1.0
    return outputs


def _steps(examples: Sequence[Example]) -> list[list[list[Example]]]:
    """Batches of like length, shuffled into steps. An example given twice is seen in each half."""
    rng, halves, seen = random.Random(0), ([], []), {}
    for example in examples:
        seen[example.name] = 1 - seen.get(example.name, rng.randrange(2))
        halves[seen[example.name]].append(example)
    batches = []
    for half in halves:
        half.sort(key=lambda example: (len(example.pair.ids) // 8, rng.random()))
        own = [half[at : at + BATCH] for at in range(0, len(half), BATCH)]
        batches += rng.sample(own, len(own))
    return [batches[at : at + BATCHES_A_STEP] for at in range(0, len(batches), BATCHES_A_STEP)]


def _losses(outputs: Outputs, states: States, example: Example) -> Tensor:
    """The losses of the status, the words and the evidence; zero for what is not labelled."""
    status, wrong, evidence = outputs(states)
    status = (status + status.new_tensor([0, 1, 1, 0]) * example.shift).log_softmax(0)
    losses = [-status[example.statuses].logsumexp(0), 0 * wrong.sum(), 0 * evidence.sum()]
    if example.wrong is not None:  # words are marked only in a sentence that is found wrong
        weight = 0.3 if example.statuses[0] in RIGHT else 1.5
        target = wrong.new_tensor(example.wrong)
        losses[1] = weight * functional.binary_cross_entropy_with_logits(wrong, target)
    if example.evidence:
        losses[2] = -0.4 * evidence.log_softmax(0)[example.evidence].logsumexp(0)
    return torch.stack(losses)
