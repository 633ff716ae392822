"""Where each family of Hugging Face models keeps its weights, read into a `Transformer`."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedConfig, PreTrainedModel
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

from graph_skel.errors import GraphSkelError
from graph_skel.models.sublayers import MLP, Affine, Attention, Norm
from graph_skel.models.transformer import Transformer

#: The values of ``model_type`` that can be traced. All but the first two are laid out as Llama is.
MODEL_TYPES = (
    "gpt2",
    "gpt_neox",
    "llama",
    "mistral",
    "ministral",
    "ministral3",
    "qwen2",
    "qwen3",
    "gemma",
    "gemma2",
    "gemma3_text",
)
#: Few CPUs are fast in half precision, so a model this small gets float32 weights there.
MAX_FLOAT32_PARAMETERS = 2e9


def require_layout(config: PreTrainedConfig) -> None:
    """Refuse a model whose language model is of none of the `MODEL_TYPES`."""
    if (model_type := config.get_text_config().model_type) not in MODEL_TYPES:
        raise GraphSkelError(
            f'cannot trace a model of type "{model_type}"; the known layouts are '
            + ", ".join(MODEL_TYPES)
        )


def wants_float32(model: PreTrainedModel) -> bool:
    """Whether ``model`` is on the CPU, and small enough to be held there in float32."""
    return bool(model.device.type == "cpu" and model.num_parameters() <= MAX_FLOAT32_PARAMETERS)


def read_transformer(model: PreTrainedModel, length: int) -> Transformer:
    """A `Transformer` on the weights of ``model``, for texts of up to ``length`` tokens."""
    require_layout(model.config)
    if any(parameter.is_meta for parameter in model.parameters()):
        raise GraphSkelError(
            "cannot trace a model that is partly offloaded; it must fit the devices of "
            '`device_map`, or else use `device="cpu"`'
        )
    config = model.config.get_text_config()
    length = min(length, config.max_position_embeddings)
    body: Any = getattr(model.base_model, "language_model", model.base_model)
    table = model.get_input_embeddings()
    reader = _Reader(config, table.get_parameter("weight").device, wants_float32(model))
    if config.model_type == "gpt2":
        sublayers = [part for layer in body.h for part in reader.gpt2_layer(layer)]
        final_norm, positions = body.ln_f, reader.small(body.wpe.weight[:length])
    else:
        is_neox = config.model_type == "gpt_neox"
        read_layer = reader.neox_layer if is_neox else reader.llama_layer
        rotate = partial(reader.rotation, body.rotary_emb, length)
        sublayers = [part for layer in body.layers for part in read_layer(layer, rotate)]
        final_norm, positions = body.final_layer_norm if is_neox else body.norm, None

    def embed(token_ids: Sequence[int]) -> Tensor:
        rows = reader.small(table.get_parameter("weight")[list(token_ids)])
        return rows * config.hidden_size**0.5 if reader.is_gemma else rows

    return Transformer(
        sublayers=sublayers,
        final_norm=reader.norm(final_norm),
        unembedding=reader.affine(model.get_output_embeddings()),
        embed=embed,
        position_embeddings=positions,
        soft_cap=getattr(config, "final_logit_softcapping", None),
    )


@dataclass(frozen=True)
class _Reader:
    """Turns modules into our own parts. Large weights stay where they are, as they are."""

    config: Any
    device: torch.device
    in_float32: bool

    @property
    def is_gemma(self) -> bool:
        return bool(self.config.model_type.startswith("gemma"))

    def small(self, tensor: Tensor) -> Tensor:
        return tensor.detach().to(self.device, torch.float32)

    def affine(self, module: Any) -> Affine:
        if type(module) not in (nn.Linear, Conv1D):
            raise GraphSkelError(
                f"cannot trace a model with {type(module).__name__} layers; tracing needs plain "
                "weights, so merge any adapter and load the model without quantisation"
            )
        weight = self.small(module.weight) if self.in_float32 else module.weight.detach()
        bias = None if module.bias is None else self.small(module.bias)
        return Affine(weight.T if isinstance(module, Conv1D) else weight, bias)

    def norm(self, module: Any) -> Norm:
        gain = self.small(module.weight)
        if isinstance(module, nn.LayerNorm):
            return Norm(gain, self.small(module.bias), module.eps)
        return Norm(1 + gain if self.is_gemma else gain, None, self.config.rms_norm_eps)

    def optional_norm(self, parent: nn.Module, name: str) -> Norm | None:
        return self.norm(getattr(parent, name)) if hasattr(parent, name) else None

    def rotation(self, rotary: nn.Module, length: int, attention: Any) -> tuple[Tensor, Tensor]:
        positions = torch.arange(length, device=self.device)[None]
        kind = [attention.layer_type] if self.config.model_type == "gemma3_text" else []
        cos, sin = rotary(positions.float(), positions, *kind)
        return self.small(cos[0]), self.small(sin[0])

    def gpt2_layer(self, layer: Any) -> tuple[Attention, MLP]:
        fused = self.affine(layer.attn.c_attn)
        biases = self.small(layer.attn.c_attn.bias).chunk(3)
        query, key, value = map(Affine, fused.weight.chunk(3), biases)
        attention = Attention(
            norm=self.norm(layer.ln_1),
            query=query,
            key=key,
            value=value,
            out=self.affine(layer.attn.c_proj),
            width=layer.attn.head_dim,
            scaling=layer.attn.scaling,
        )
        # The same function as GPT-2's own, in one kernel instead of eight.
        is_tanh = isinstance(layer.mlp.act, NewGELUActivation)
        return attention, MLP(
            norm=self.norm(layer.ln_2),
            into=self.affine(layer.mlp.c_fc),
            activation=nn.GELU("tanh") if is_tanh else layer.mlp.act.forward,
            out=self.affine(layer.mlp.c_proj),
        )

    def neox_layer(self, layer: Any, rotate: Any) -> tuple[Attention, MLP]:
        heads = layer.attention
        fused = self.affine(heads.query_key_value)

        def part(tensor: Tensor, number: int) -> Tensor:
            """A copy, since each head has its query, key and value rows in turn."""
            return torch.unflatten(tensor, 0, (-1, 3, heads.head_size))[:, number].flatten(0, 1)

        query, key, value = (
            Affine(part(fused.weight, n), None if fused.bias is None else part(fused.bias, n))
            for n in range(3)
        )
        attention = Attention(
            norm=self.norm(layer.input_layernorm),
            query=query,
            key=key,
            value=value,
            out=self.affine(heads.dense),
            width=heads.head_size,
            scaling=heads.scaling,
            rotation=rotate(heads),
        )
        return attention, MLP(
            norm=self.norm(layer.post_attention_layernorm),
            into=self.affine(layer.mlp.dense_h_to_4h),
            activation=layer.mlp.act.forward,
            out=self.affine(layer.mlp.dense_4h_to_h),
            is_parallel=layer.use_parallel_residual,
        )

    def llama_layer(self, layer: Any, rotate: Any) -> tuple[Attention, MLP]:
        heads, config = layer.self_attn, self.config
        # Gemma 2 and 3 also norm what each sublayer writes.
        mlp_norm = self.optional_norm(layer, "pre_feedforward_layernorm")
        between = self.norm(layer.post_attention_layernorm)
        # Only Gemma 2 caps attention scores, and transformers leaves the cap out under SDPA.
        is_capped = config.model_type == "gemma2" and config._attn_implementation != "sdpa"
        is_mistral = config.model_type in ("mistral", "ministral3")
        every_layer = config.sliding_window if is_mistral else None
        attention = Attention(
            norm=self.norm(layer.input_layernorm),
            query=self.affine(heads.q_proj),
            key=self.affine(heads.k_proj),
            value=self.affine(heads.v_proj),
            out=self.affine(heads.o_proj),
            width=heads.head_dim,
            scaling=heads.scaling,
            post_norm=between if mlp_norm else None,
            query_norm=self.optional_norm(heads, "q_norm"),
            key_norm=self.optional_norm(heads, "k_norm"),
            rotation=rotate(heads),
            window=getattr(heads, "sliding_window", every_layer),
            soft_cap=config.attn_logit_softcapping if is_capped else None,
        )
        return attention, MLP(
            norm=mlp_norm or between,
            into=self.affine(layer.mlp.up_proj),
            gate=self.affine(layer.mlp.gate_proj),
            activation=layer.mlp.act_fn.forward,
            out=self.affine(layer.mlp.down_proj),
            post_norm=self.optional_norm(layer, "post_feedforward_layernorm"),
        )
