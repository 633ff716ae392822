"""The layers of a DeBERTa-v3 encoder (He et al. 2023), read straight from its checkpoint.

transformers projects the position embeddings again in every call and gathers from them with an
index as large as the attention. Here they are projected once and shifted into place as a view.
The tests compare the states with those of transformers.
"""

import json
import math
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import safe_open
from torch import Tensor, nn
from torch.nn import functional

from spectral_core import FixedPointLinear
from spectral_trust.models.weights import sampled_fingerprints

MAX_TOKENS = 512
# Each of a layer's matrices and norms, and its names in the checkpoint.
_PARTS = {
    "qkv": [f"attention.self.{name}_proj" for name in ("query", "key", "value")],
    "mix": ["attention.output.dense"],
    "up": ["intermediate.dense"],
    "down": ["output.dense"],
    "attention_norm": ["attention.output.LayerNorm"],
    "output_norm": ["output.LayerNorm"],
}
MATRICES = ("qkv", "mix", "up", "down")


class Layer(nn.Module):
    """One layer. Products have the matrices' precision; the residual stream stays in float32."""

    position_queries: Tensor
    position_keys: Tensor

    def __init__(
        self,
        index: int,
        weights: Mapping[str, Tensor],
        positions: Tensor,
        heads: int,
        epsilon: float,
    ) -> None:
        super().__init__()
        width = positions.shape[1]
        self.index, self.heads = index, heads
        with torch.device("meta"):
            self.qkv = nn.Linear(width, 3 * width)
            self.mix = nn.Linear(width, width)
            self.up = nn.Linear(width, len(weights["up.bias"]))
            self.down = nn.Linear(len(weights["up.bias"]), width)
            self.attention_norm = nn.LayerNorm(width, epsilon)
            self.output_norm = nn.LayerNorm(width, epsilon)
        self.load_state_dict(weights, assign=True)
        self.requires_grad_(False)
        self.scale = (3 * width / heads) ** -0.5
        projected = functional.linear(
            positions, weights["qkv.weight"][: 2 * width], weights["qkv.bias"][: 2 * width]
        )
        queries, keys = (projected * self.scale).view(-1, 2, heads, width // heads).unbind(1)
        self.register_buffer("position_queries", queries.clone())
        self.register_buffer("position_keys", keys.clone())

    def forward(
        self, states: Tensor, buckets: Tensor, padding: Tensor, adapter: Mapping[str, Tensor]
    ) -> Tensor:
        """``(batch, T, width)`` to the same. ``Encoder.forward`` describes the others."""
        batch, length, _ = states.shape

        def linear(name: str, inputs: Tensor) -> Tensor:
            inputs = inputs.to(self.position_keys.dtype).flatten(0, 1)
            outputs: Tensor = getattr(self, name)(inputs)
            if (into := adapter.get(f"{self.index}.{name}.in")) is not None:
                out = adapter[f"{self.index}.{name}.out"]
                outputs.addmm_(inputs @ into.to(inputs.dtype).T, out.to(inputs.dtype).T)
            return outputs.view(batch, length, -1)

        projected = linear("qkv", states).view(batch, length, 3, self.heads, -1)
        # Each is (heads, batch, T, size).
        queries, keys, values = projected.permute(2, 3, 0, 1, 4).contiguous()
        scores = _by_distance(keys, self.position_queries[buckets[1]]).mT.contiguous()
        scores += _by_distance(queries, self.position_keys[buckets[0]])
        scores += padding
        scores = scores.flatten(0, 1).baddbmm(
            queries.flatten(0, 1), keys.flatten(0, 1).mT, alpha=self.scale
        )
        mixed = (scores.softmax(-1) @ values.flatten(0, 1)).view_as(values)
        states = self.attention_norm(states + linear("mix", mixed.permute(1, 2, 0, 3).flatten(2)))
        return self.output_norm.forward(
            states + linear("down", functional.gelu(linear("up", states)))
        )


def _by_distance(vectors: Tensor, positions: Tensor) -> Tensor:
    """``result[..., i, j] = vectors[..., i] . positions[T - 1 - i + j]``, for ``2T`` positions."""
    heads, batch, length, _ = vectors.shape
    products = vectors.flatten(1, 2) @ positions.permute(1, 2, 0)
    shifted = products.view(heads, batch, -1)[..., length - 1 : -1]
    return shifted.view(heads, batch, length, 2 * length - 1)[..., :length]


class Encoder(nn.Module):
    """The embeddings and the layers of the checkpoint in ``folder``."""

    words: Tensor
    bucket_of: Tensor
    name_or_path: str = ""
    hub_name: str | None = None

    def __init__(self, folder: Path, dtype: torch.dtype, device: torch.device) -> None:
        super().__init__()
        config = json.loads((folder / "config.json").read_bytes())
        if config.get("model_type") != "deberta-v2" or not config.get("share_att_key"):
            raise ValueError("it is no DeBERTa-v3 model, which this detector reads with")
        self.dtype, self.device, self.width = dtype, device, config["hidden_size"]

        def read(names: list[str], to: torch.dtype | None = torch.float32) -> Tensor:
            # Opened for each tensor, so that the file's pages do not pile up in memory.
            with safe_open(folder / "model.safetensors", "pt") as file:
                return torch.cat([file.get_tensor(name).to(device, to) for name in names])

        def norm(name: str) -> nn.LayerNorm:
            made = nn.LayerNorm(self.width, config["layer_norm_eps"], device=device)
            made.load_state_dict({kind: read([f"{name}.{kind}"]) for kind in ("weight", "bias")})
            return made.requires_grad_(False)

        self.register_buffer("words", read(["deberta.embeddings.word_embeddings.weight"], None))
        self.register_buffer("bucket_of", _buckets(config).to(device))
        self.norm = norm("deberta.embeddings.LayerNorm")
        positions = norm("deberta.encoder.LayerNorm")(
            read(["deberta.encoder.rel_embeddings.weight"])
        ).to(dtype)
        self.pooler = [read([f"pooler.dense.{kind}"]) for kind in ("weight", "bias")]
        self.layers = nn.ModuleList()
        for index in range(config["num_hidden_layers"]):
            weights = {
                f"{part}.{kind}": read(
                    [f"deberta.encoder.layer.{index}.{name}.{kind}" for name in names],
                    dtype if part in MATRICES else torch.float32,
                )
                for part, names in _PARTS.items()
                for kind in ("weight", "bias")
            }
            heads, epsilon = config["num_attention_heads"], config["layer_norm_eps"]
            self.layers.append(Layer(index, weights, positions, heads, epsilon))
        self.fingerprints = sampled_fingerprints(self)

    def use_fixed_point(self) -> None:
        """Hold and multiply the matrices as 16-bit integers from now on."""
        for layer in self.layers:
            for name in MATRICES:
                setattr(layer, name, FixedPointLinear(*getattr(layer, name).parameters()))

    def embed(self, ids: Tensor) -> Tensor:
        """The states that enter the first layer, ``(batch, T) -> (batch, T, width)``."""
        return self.norm.forward(self.words[ids].float())

    def forward(
        self, states: Tensor, present: Tensor, layers: slice, adapter: Mapping[str, Tensor]
    ) -> Tensor:
        """``states`` after ``layers``. ``present`` is false at padding, ``(batch, T)``.

        ``adapter`` adds ``LAYER.MATRIX.out @ LAYER.MATRIX.in`` to matrices (Hu et al. 2022).
        """
        length = states.shape[1]
        distances = torch.arange(length - 1, -length - 1, -1, device=self.device)
        buckets = self.bucket_of[MAX_TOKENS + torch.stack([distances, -distances])]
        padding = torch.where(present, 0.0, -1e4).to(self.dtype)[:, None]
        for layer in list(self.layers)[layers]:
            states = layer(states, buckets, padding, adapter)
        return states


def _buckets(config: Mapping[str, int]) -> Tensor:
    """The position embedding for each distance from ``-MAX_TOKENS`` to ``MAX_TOKENS``.

    Near distances have one each, and far ones share them on a logarithmic scale.
    """
    span, farthest = config["position_buckets"], config["max_position_embeddings"]
    near, distances = span // 2, torch.arange(-MAX_TOKENS, MAX_TOKENS + 1)
    growth = (distances.abs().clamp_min(near) / near).log() / math.log((farthest - 1) / near)
    far = (growth * (near - 1)).ceil().long() + near
    buckets = torch.where(distances.abs() <= near, distances, distances.sign() * far)
    return (buckets + span).clamp(0, 2 * span - 1)
