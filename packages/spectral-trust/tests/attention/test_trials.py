"""Whatever the architecture or adapter, what is read is the model's own output, or is refused."""

import pytest
import torch
from torch.testing import assert_close
from transformers import CONFIG_MAPPING

from spectral_trust import ModelError, load_model, record_attention
from spectral_trust.attention import capture
from spectral_trust.models import Example, output_logits

IDS = torch.randint(2, 250, (1, 24), generator=torch.Generator().manual_seed(0))
EXAMPLES = [Example(IDS[0].tolist(), range(24))]
SMALL = {"num_key_value_heads": 2, "head_dim": 8}
EXPERTS = {"moe_intermediate_size": 16, "n_routed_experts": 4, "num_experts_per_tok": 2}


@pytest.fixture
def build(build_model):
    def if_known(name, **settings):
        if name not in CONFIG_MAPPING:
            pytest.skip(f"this transformers has no {name}")
        return build_model(name, "eager", **settings)

    return if_known


def assert_own_output(model, **options):
    layers = []
    final = capture(model, EXAMPLES, layers.append, **options)
    with torch.no_grad():
        own = model(input_ids=IDS, output_attentions=True, use_cache=False)
    assert_close([layer.rows for layer in layers], list(own.attentions), atol=2e-5, rtol=1e-4)
    assert_close(output_logits(model, final), own.logits, atol=5e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("hyperclovax", SMALL | {"logits_scaling": 1.05}),
        ("granite", SMALL | {"logits_scaling": 3.0}),
        ("modernbert-decoder", {}),
        ("inkling_text", SMALL | EXPERTS | {"unpadded_vocab_size": 260}),
        ("electra", {"is_decoder": True, "embedding_size": 16}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_logits_are_the_models_own_whatever_its_head_does(name, settings, build):
    assert_own_output(build(name, **settings))


@pytest.mark.parametrize("column_sums", [False, True])
def test_granites_sinks_scale_the_output_and_leave_the_rows_whole(column_sums, build):
    assert_own_output(build("granite_swa", **SMALL, sliding_window=7), column_sums=column_sums)


def test_logits_asked_for_while_recording_add_no_pass_to_the_record(build):
    model = build("modernbert-decoder")
    with record_attention(model) as layers:
        output_logits(model, torch.ones(2, 32))
    assert not layers


def test_compressed_keys_are_refused(build):
    sizes = {"q_lora_rank": 8, "o_lora_rank": 8, "o_groups": 2, "index_head_dim": 16}
    model = build("deepseek_v4", head_dim=16, num_hidden_layers=4, **EXPERTS, **sizes)
    with pytest.raises(ModelError, match="cannot read the attention"):
        capture(model, EXAMPLES, id)
    with pytest.raises(ModelError, match="cannot read the attention"), record_attention(model):
        model(IDS)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_model_that_changes_its_input_before_the_decoder_is_refused(dtype, build_model):
    model = build_model("llama").to(dtype)

    class Shifting(type(model)):
        def forward(self, input_ids, **options):
            return super().forward(input_ids + 1, **options)

    model.__class__ = Shifting
    with pytest.raises(ModelError, match="differs from the model's own output"):
        capture(model, EXAMPLES, id)


def test_layers_that_attend_twice_are_refused(build):
    with pytest.raises(ModelError, match="more than once"):
        capture(build("diffllama", **SMALL), EXAMPLES, id)


@pytest.mark.parametrize(("name", "trial_passes"), [("llama", 0), ("bloom", 2)])
def test_only_an_untested_architecture_is_tried_and_only_once(name, trial_passes, build_model):
    model, passes = build_model(name), []
    model.get_input_embeddings().register_forward_pre_hook(lambda *_: passes.append(1))
    for _ in range(3):
        capture(model, EXAMPLES, id)
    assert len(passes) == 3 + trial_passes


def adapted(model, kind, **settings):
    peft = pytest.importorskip("peft")
    return peft.get_peft_model(model, getattr(peft, kind)(task_type="CAUSAL_LM", **settings)).eval()


def test_a_lora_is_read_as_it_computes(build):
    assert_own_output(adapted(build("llama", **SMALL), "LoraConfig", init_lora_weights=False))


@pytest.mark.parametrize("kind", ["PromptTuningConfig", "PrefixTuningConfig"])
def test_virtual_tokens_are_refused(kind, build_model):
    with pytest.raises(ModelError, match="virtual tokens"):
        capture(adapted(build_model("llama"), kind, num_virtual_tokens=3), EXAMPLES, id)


def test_an_activated_lora_is_refused_loaded_or_in_a_folder(
    tiny_model_dir, tiny_tokenizer, tmp_path
):
    model = adapted(load_model(tiny_model_dir)[0], "LoraConfig", alora_invocation_tokens=[5, 6])
    with pytest.raises(ModelError, match="activated LoRA"):
        capture(model, EXAMPLES, id)
    model.save_pretrained(tmp_path)
    tiny_tokenizer.save_pretrained(tmp_path)
    with pytest.raises(ModelError, match="activated LoRA"):
        load_model(tmp_path)
