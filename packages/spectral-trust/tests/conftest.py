"""Tiny random-weight models, and a tokenizer that needs no download."""

import functools
import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

SIZES = {
    "vocab_size": 264,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "max_position_embeddings": 2048,
    "initializer_range": 0.2,  # large enough for attention to be far from uniform
    "bos_token_id": 0,
    "eos_token_id": 0,
    "pad_token_id": 0,
}
GROUPED = {"num_key_value_heads": 2, "head_dim": 8}
HYBRID = GROUPED | {
    "layer_types": ["linear_attention", "full_attention", "linear_attention", "full_attention"],
    "num_hidden_layers": 4,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 2,
}
EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 16}
# Name in tests -> (transformers model type, what is particular to it).
ARCHITECTURES = {
    "gpt2": ("gpt2", {"scale_attn_by_inverse_layer_idx": True}),
    "llama": ("llama", GROUPED),
    "mistral": ("mistral", GROUPED | {"sliding_window": 5}),
    "qwen2": ("qwen2", GROUPED),
    "qwen3": ("qwen3", GROUPED),
    "gemma2": ("gemma2", GROUPED | {"sliding_window": 5, "attn_logit_softcapping": 0.3}),
    "gemma3": ("gemma3_text", GROUPED | {"sliding_window": 5}),
    "phi3": ("phi3", {"num_key_value_heads": 2}),
    "gpt_neox": ("gpt_neox", {}),
    "opt": ("opt", {"ffn_dim": 48, "word_embed_proj_dim": 32, "init_std": 0.2}),
    "falcon": ("falcon", {}),
    "falcon_alibi": ("falcon", {"alibi": True, "multi_query": False}),
    "gptj": ("gptj", {"rotary_dim": 4}),
    "gpt_oss": ("gpt_oss", GROUPED | EXPERTS | {"num_local_experts": 2, "sliding_window": 5}),
    "qwen3_next": (
        "qwen3_next",
        HYBRID | EXPERTS | {"num_experts": 2, "shared_expert_intermediate_size": 16},
    ),
    "qwen3_5": ("qwen3_5_text", HYBRID),
    "lfm2": ("lfm2", {"num_key_value_heads": 2, "layer_types": ["conv", "full_attention"] * 2}),
    "llama4": ("llama4_text", GROUPED | {"num_local_experts": 2, "intermediate_size_mlp": 16}),
    "gpt_neo": (
        "gpt_neo",
        {"attention_types": [[["local"], 3]], "num_layers": 3, "window_size": 5},
    ),
    "bloom": ("bloom", {}),
    "mpt": ("mpt", {}),
}
CHAT_TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


def pytest_generate_tests(metafunc):
    if "architecture" in metafunc.fixturenames:
        metafunc.parametrize("architecture", ARCHITECTURES)


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Keep what the package remembers about files and folders out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPECTRAL_TRUST_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def build_model():
    """``build_model("llama", **config)`` makes a fresh seeded model."""
    from transformers import AutoConfig, AutoModelForCausalLM

    def build(name, attn_implementation=None, **overrides):
        model_type, particular = ARCHITECTURES.get(name, (name, {}))
        settings = SIZES | particular | overrides
        if "layer_types" in settings:
            settings["num_hidden_layers"] = len(settings["layer_types"])
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            config = AutoConfig.for_model(model_type, **settings)
            model = AutoModelForCausalLM.from_config(
                config, attn_implementation=attn_implementation
            )
        return model.eval()

    return build


@pytest.fixture(scope="session")
def build_tokenizer():
    """``build_tokenizer(chat_template=...)`` makes a tokenizer with one token for each byte."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    def build(chat_template=CHAT_TEMPLATE):
        names = ["<|end|>", "<|start|>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
        names += [f"<unused{index}>" for index in range(SIZES["vocab_size"] - len(names))]
        backend = Tokenizer(models.BPE({name: index for index, name in enumerate(names)}, []))
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        backend.decoder = decoders.ByteLevel()
        backend.add_special_tokens(names[:2])
        return PreTrainedTokenizerFast(
            tokenizer_object=backend,
            eos_token="<|end|>",
            pad_token="<|end|>",
            chat_template=chat_template,
        )

    return build


@pytest.fixture(scope="session")
def tiny_model(build_model):
    """A three-layer Llama with four heads. Shared: do not change it."""
    return build_model("llama")


@pytest.fixture(scope="session")
def tiny_tokenizer(build_tokenizer):
    return build_tokenizer()


@pytest.fixture(scope="session")
def tiny_model_dir(tiny_model, tiny_tokenizer, tmp_path_factory):
    """The tiny model saved to a folder, for ``--model``."""
    folder = tmp_path_factory.mktemp("models") / "tiny llama"
    tiny_model.save_pretrained(folder)
    tiny_tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def real_model():
    """``real_model(name)`` gives a downloaded model and its tokenizer, loaded once."""
    from spectral_trust.models import load_model
    from spectral_trust.published.config import GSPConfig

    return functools.cache(lambda name: load_model(GSPConfig(model_name=name, device="cpu")))


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real answer tables beside the repository; tests that need it skip without."""
    folder = Path(__file__).parents[4] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("no shared data beside the repository")
    return folder


@pytest.fixture
def gsp_cli(monkeypatch):
    """``gsp_cli("analyze", ...)`` runs a command in this process: .exit_code, .stdout, .stderr."""
    from typer.testing import CliRunner

    from spectral_trust.cli import app

    monkeypatch.setattr(os, "environ", os.environ.copy())
    return lambda *args: CliRunner().invoke(app, list(map(str, args)), catch_exceptions=False)


@pytest.fixture(scope="session")
def reference():
    """The metrics straight from their definitions, in float64 NumPy and LAPACK."""

    def laplacian(weights, config):
        weights = (weights + weights.T) / 2
        if config.remove_self_loops:
            np.fill_diagonal(weights, 0)
        degrees = weights.sum(1)
        if config.normalization == "none":
            return np.diag(degrees) - weights, degrees
        return np.eye(len(weights)) - weights / np.sqrt(np.outer(degrees, degrees)), degrees

    def prepared(attention, config, nodes):
        heads = attention.double().numpy()
        heads = heads if nodes is None else heads[:, nodes][:, :, nodes]
        axis = {"symmetric": None, "row_norm": 2, "col_norm": 1}[config.symmetrization]
        return heads if axis is None else heads / (heads.sum(axis, keepdims=True) + 1e-8)

    def entropy(weights):
        shares = weights[weights > 0] / weights.sum()
        return -(shares * np.log(shares)).sum()

    def of_spectrum(values):
        size = len(values)
        return entropy(values) / np.log(size), values[size // 2 :].sum() / values.sum()

    def heads(attention, config, nodes=None):
        matrices = [laplacian(head, config)[0] for head in prepared(attention, config, nodes)]
        spectra = np.linalg.eigvalsh(matrices).clip(0)
        return np.array([[v[1], v[1] / v[-1], *of_spectrum(v), v[-1]] for v in spectra])

    def layer(attention, hidden, config, nodes=None):
        stack = prepared(attention, config, nodes)
        shares = stack.sum((1, 2)) if config.head_aggregation == "attention_weighted" else None
        matrix, degrees = laplacian(np.average(stack, 0, shares), config)
        signal = hidden.double().numpy()[slice(None) if nodes is None else nodes]
        if config.normalization == "rw":
            signal = np.sqrt(degrees)[:, None] * signal
        values, vectors = np.linalg.eigh(matrix)
        masses, energy = ((vectors.T @ signal) ** 2).sum(1), (signal * (matrix @ signal)).sum()
        cutoff = int((1 - config.hfer_cutoff_ratio) * len(values))
        return {
            "eigenvalues": values,
            "fiedler_value": values[1],
            "spectral_radius": values[-1],
            "eig_energy": values.mean(),
            "eig_spectral_entropy": of_spectrum(values.clip(0))[0],
            "eig_hfer": of_spectrum(values)[1],
            "energy": energy,
            "smoothness_index": energy / (signal**2).sum(),
            "spectral_entropy": entropy(masses),
            "hfer": masses[cutoff:].sum() / masses.sum(),
        }

    def run(model, ids):
        """Eager attention and block outputs by layer, from hooks of this test's own."""
        outputs, attention = [], model.config._attn_implementation
        blocks = getattr(model.base_model, "layers", None) or model.base_model.h
        hooks = [
            block.register_forward_hook(lambda _, __, out: outputs.append(out[0].squeeze(0)))
            for block in blocks
        ]
        model.set_attn_implementation("eager")
        with torch.no_grad():
            found = model.base_model(torch.tensor([ids]), output_attentions=True).attentions
        model.set_attn_implementation(attention)
        for hook in hooks:
            hook.remove()
        return [weights[0] for weights in found if weights is not None], outputs

    return SimpleNamespace(heads=heads, layer=layer, run=run)
