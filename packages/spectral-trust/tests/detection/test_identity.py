"""Which loaded models count as the one that a detector was fitted for."""

from itertools import combinations

import pytest
import torch
from torch import nn

from spectral_trust.capture import load_model
from spectral_trust.capture.identity import identify
from spectral_trust.config import GSPConfig
from spectral_trust.errors import InputError

PRECISIONS = torch.float64, torch.float32, torch.bfloat16, torch.float16
CHANGES = {
    "a norm": lambda block: block.input_layernorm.weight.data[5].mul_(1.02),
    "a bias": lambda block: block.self_attn.q_proj.bias.data.add_(0.01),
    "a matrix scaled": lambda block: block.mlp.up_proj.weight.data.mul_(1.01),
    "a head pruned": lambda block: block.self_attn.o_proj.weight.data[:, :8].mul_(0),
}


class Adapted(nn.Module):
    """A linear layer with adapters, laid out as PEFT's."""

    adapter_layer_names = ("lora",)

    def __init__(self, base_layer):
        super().__init__()
        self.base_layer, self.scaling = base_layer, {"a": 1.0, "b": 1.0}
        self.lora = nn.ModuleDict({name: nn.Linear(4, 4) for name in self.scaling})
        self.active_adapters, self.disable_adapters = ["a"], False


@pytest.mark.parametrize("stored", PRECISIONS[1:], ids=str)
def test_a_checkpoint_is_one_model_in_every_precision(stored, build_model, tiny_tokenizer):
    loads = [identify(build_model("gpt2").to(stored).to(p), tiny_tokenizer) for p in PRECISIONS]
    assert len({load.dtype for load in loads}) == 4
    for first, second in combinations(loads, 2):
        first.require(second, "it")


@pytest.mark.parametrize("precision", PRECISIONS[1:], ids=str)
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_that_flips_no_sign_makes_another_model(
    change, precision, build_model, tiny_tokenizer
):
    model = build_model("qwen2")
    before = identify(model, tiny_tokenizer)
    CHANGES[change](model.model.layers[1])
    after = identify(model.to(precision), tiny_tokenizer)
    assert after.signs == before.signs
    with pytest.raises(InputError, match="differ in weights"):
        before.require(after, "it")


def test_fine_tuning_shows_between_the_two_half_precisions(build_model, tiny_tokenizer):
    before, model = identify(build_model("llama").half(), tiny_tokenizer), build_model("llama")
    model.model.layers[1].self_attn.q_proj.weight.data += 0.005
    with pytest.raises(InputError, match="differ in weights"):
        before.require(identify(model.bfloat16(), tiny_tokenizer), "it")


def test_only_the_adapters_in_use_count(build_model, tiny_tokenizer):
    model = build_model("llama")
    plain, mlp = identify(model, tiny_tokenizer), model.model.layers[0].mlp
    mlp.up_proj = layer = Adapted(mlp.up_proj)
    seen = [plain, identify(model, tiny_tokenizer)]
    layer.active_adapters = ["b"]
    seen.append(identify(model, tiny_tokenizer))
    layer.scaling["b"] = 2.0
    seen.append(identify(model, tiny_tokenizer))
    for first, second in combinations(seen, 2):
        with pytest.raises(InputError, match="differ in weights"):
            first.require(second, "it")
    layer.disable_adapters = True
    assert identify(model, tiny_tokenizer) == plain


def test_a_model_offloaded_to_disk_is_the_same_model(build_model, tiny_tokenizer, tmp_path):
    accelerate, model = pytest.importorskip("accelerate"), build_model("gpt2")
    before = identify(model, tiny_tokenizer)
    accelerate.disk_offload(model, tmp_path, execution_device="cpu")
    assert all(weight.is_meta for weight in model.parameters())
    assert identify(model, tiny_tokenizer) == before


def test_another_chat_template_makes_another_model(tiny_model, tiny_tokenizer, build_tokenizer):
    other = identify(tiny_model, build_tokenizer("{{ messages[0].content }}"))
    with pytest.raises(InputError, match=r"differ in chat template\)"):
        identify(tiny_model, tiny_tokenizer).require(other, "it")


def test_an_adapter_goes_by_its_own_folder(tiny_model_dir, tiny_tokenizer, tmp_path, monkeypatch):
    peft = pytest.importorskip("peft")
    base, _ = load_model(GSPConfig(model_name=tiny_model_dir))
    peft.get_peft_model(base, peft.LoraConfig()).save_pretrained(tmp_path / "tuned")
    tiny_tokenizer.save_pretrained(tmp_path / "tuned")
    monkeypatch.chdir(tmp_path)
    identity = identify(*load_model(GSPConfig(model_name="tuned")))
    assert "tuned" not in str(identity)
    assert identity.location() == str(tmp_path / "tuned")


def test_a_model_without_its_tied_head_is_the_same_model(build_model, tiny_tokenizer):
    model = build_model("gpt2")
    assert identify(model.base_model, tiny_tokenizer).signs == identify(model, tiny_tokenizer).signs
