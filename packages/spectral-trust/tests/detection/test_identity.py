"""Which loaded models count as the one that a detector was fitted for."""

import shutil
from dataclasses import replace
from itertools import combinations

import pytest
import torch
from tokenizers.processors import TemplateProcessing
from torch import nn

from spectral_trust.errors import InputError
from spectral_trust.models import load_model
from spectral_trust.models.identity import ModelIdentity, identify, model_name
from spectral_trust.published.config import GSPConfig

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


ROW_EDITS = {
    "scaled": lambda row: row.mul_(1.5),
    "zeroed": lambda row: row.zero_(),
    "reversed": lambda row: row.copy_(row.flip(0)),
}


@pytest.mark.parametrize("edit", ROW_EDITS)
@pytest.mark.parametrize("precisions", [(1, 1), (1, 2), (2, 3)], ids=str)
def test_one_edited_row_anywhere_makes_another_model(edit, precisions, build_model, tiny_tokenizer):
    first, second = (PRECISIONS[index] for index in precisions)
    wide = {"vocab_size": 40_000, "num_hidden_layers": 1}  # a sample would skip most rows
    before, model = (
        identify(build_model("gpt2", **wide).to(first), tiny_tokenizer),
        build_model("gpt2", **wide),
    )
    ROW_EDITS[edit](model.transformer.wte.weight.data[31_020])
    after = identify(model.to(second), tiny_tokenizer)
    assert after.signs == before.signs
    with pytest.raises(InputError, match="differ in weights"):
        before.require(after, "it")


def test_rows_that_trade_places_make_another_model(build_model, tiny_tokenizer):
    model = build_model("llama")
    before, table = identify(model, tiny_tokenizer), model.model.embed_tokens.weight.data
    table[[40, 72]] = table[[72, 40]]
    assert identify(model, tiny_tokenizer).all_bfloat16 != before.all_bfloat16


def test_a_quantised_layers_packed_integers_count(build_model, tiny_tokenizer):
    model = build_model("llama")
    model.model.norm.register_buffer("packed", packed := torch.full((4, 8), 1 << 30).int())
    before = identify(model, tiny_tokenizer)
    packed[2, 3] += 1
    with pytest.raises(InputError, match="differ in weights"):
        before.require(identify(model, tiny_tokenizer), "it")


def test_a_start_token_makes_another_tokenizer_except_for_version_1(tiny_model, build_tokenizer):
    plain, starting = build_tokenizer(None), build_tokenizer(None)
    starting.backend_tokenizer.post_processor = TemplateProcessing(
        single="<|start|> $A", special_tokens=[("<|start|>", 1)]
    )
    before, after = identify(tiny_model, plain), identify(tiny_model, starting)
    with pytest.raises(InputError, match=r"differ in tokenizer\)"):
        before.require(after, "it")
    version_1 = ModelIdentity.from_json(dict(list(before.to_json().items())[:7]))
    version_1.require(after, "it")
    assert identify(tiny_model, plain, like=version_1).all_signs == ""


def test_a_changed_setting_is_named(tiny_model, build_model, tiny_tokenizer):
    other = build_model("llama", rope_parameters={"rope_type": "default", "rope_theta": 99.0})
    with pytest.raises(InputError, match=r"differ in rope_theta\)"):
        identify(tiny_model, tiny_tokenizer).require(identify(other, tiny_tokenizer), "it")


def test_no_output_names_a_relative_folder_and_score_still_finds_it(
    tiny_model_dir, answers_file, gsp_cli, tmp_path, monkeypatch
):
    shutil.copytree(tiny_model_dir, tmp_path / "acme" / "tuned")
    monkeypatch.setenv("SPECTRAL_TRUST_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    out = tmp_path / "out"
    gsp_cli("features", answers_file, "--model", "acme/tuned", "--out", out / "features")
    gsp_cli("fit", out / "features", "--out", out / "detector.safetensors", "--force")
    monkeypatch.chdir(out)
    score = "score", answers_file, "--detector", "detector.safetensors", "--out", "scores.jsonl"
    assert gsp_cli(*score).exit_code == 0
    written = [path.read_bytes() for path in out.rglob("*") if path.is_file()]
    assert len(written) >= 4
    assert not any(b"acme" in content or b"tuned" in content for content in written)
    shutil.rmtree(tmp_path / "cache")
    assert "give it as the model" in gsp_cli(*score).stderr


def test_a_relative_folder_is_no_hub_name_from_elsewhere(build_model):
    model = build_model("llama")
    model.name_or_path = "acme/tuned"
    assert model_name(model) == "local model"


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@pytest.mark.parametrize("precision", PRECISIONS[1:], ids=str)
def test_a_model_has_one_identity_on_every_device(precision, build_model, tiny_tokenizer):
    model = build_model("gpt2", vocab_size=40_000).to(precision)
    on_cpu, on_gpu = identify(model, tiny_tokenizer), identify(model.cuda(), tiny_tokenizer)
    assert replace(on_gpu, row_sizes="") == replace(on_cpu, row_sizes="")
