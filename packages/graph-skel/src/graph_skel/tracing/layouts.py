"""Where each family of Hugging Face models keeps the parts of a transformer."""

from dataclasses import dataclass

from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from graph_skel.errors import GraphSkelError

_GPT2 = {
    "attention_norm": "ln_1",
    "attention": "attn",
    "value": "attn.c_attn",
    "attention_out": "attn.c_proj",
    "mlp_norm": "ln_2",
    "mlp_in": "mlp.c_fc",
    "mlp_out": "mlp.c_proj",
}
_LLAMA = {
    "attention_norm": "input_layernorm",
    "attention": "self_attn",
    "value": "self_attn.v_proj",
    "attention_out": "self_attn.o_proj",
    "mlp_norm": "post_attention_layernorm",
    "mlp_in": "mlp.up_proj",
    "mlp_out": "mlp.down_proj",
}
_GEMMA2 = _LLAMA | {
    "attention_post_norm": "post_attention_layernorm",
    "mlp_norm": "pre_feedforward_layernorm",
    "mlp_post_norm": "post_feedforward_layernorm",
}
#: Submodule names inside a block, by the config's ``model_type``.
LAYOUTS = {
    "gpt2": _GPT2,
    "llama": _LLAMA,
    "mistral": _LLAMA,
    "qwen2": _LLAMA,
    "qwen3": _LLAMA,
    "gemma": _LLAMA,
    "gemma2": _GEMMA2,
    "gemma3_text": _GEMMA2,
}


@dataclass(frozen=True)
class Affine:
    """``x @ weight.T + bias``, on views of the model's own parameters."""

    weight: Tensor
    bias: Tensor | None

    def __call__(self, x: Tensor) -> Tensor:
        return nn.functional.linear(x, self.weight, self.bias)


@dataclass(frozen=True)
class Block:
    """The modules of one layer. A neuron is one input of ``mlp_out``."""

    attention_norm: nn.Module
    attention: nn.Module
    value: nn.Module
    attention_out: nn.Module
    mlp_norm: nn.Module
    mlp_in: nn.Module
    mlp_out: nn.Module
    attention_post_norm: nn.Module | None = None
    mlp_post_norm: nn.Module | None = None

    @property
    def value_map(self) -> Affine:
        """The value projection, cut out of the query-key-value one where they are fused."""
        whole = affine(self.value)
        if not isinstance(self.value, Conv1D):
            return whole
        start = 2 * len(whole.weight) // 3
        return Affine(whole.weight[start:], self.value.bias[start:])


@dataclass(frozen=True)
class Layout:
    """The modules of a whole model."""

    blocks: list[Block]
    final_norm: nn.Module
    unembedding: Tensor
    #: One row per position, where the model adds them to the token embeddings.
    position_embeddings: Tensor | None


def affine(module: nn.Module) -> Affine:
    """The map of a ``Linear``, or of GPT-2's ``Conv1D``, which stores it transposed."""
    weight = module.get_parameter("weight")
    return Affine(weight.T if isinstance(module, Conv1D) else weight, getattr(module, "bias", None))


def require_layout(model_type: str) -> dict[str, str]:
    """The submodule names of a model type, or an error that lists the known types."""
    if model_type not in LAYOUTS:
        raise GraphSkelError(
            f'cannot trace a model of type "{model_type}"; the known layouts are '
            + ", ".join(LAYOUTS)
        )
    return LAYOUTS[model_type]


def find_layout(model: PreTrainedModel) -> Layout:
    """Pick out the modules that tracing and ablation need."""
    names = require_layout(model.config.model_type)
    body = model.base_model
    layers, final_norm, positions = (
        (body.h, body.ln_f, body.wpe.weight) if names is _GPT2 else (body.layers, body.norm, None)
    )
    blocks = [
        Block(**{role: layer.get_submodule(name) for role, name in names.items()})
        for layer in layers
    ]
    return Layout(blocks, final_norm, model.get_output_embeddings().weight, positions)
