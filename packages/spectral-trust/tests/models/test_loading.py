"""A model that cannot be loaded gets one line that says what to do."""

import importlib.util
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import torch

from spectral_trust import GSPConfig, InputError, ModelError, ModelSettings
from spectral_trust.attention import capture
from spectral_trust.models import Example, load_model, output_logits


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """A stand-in for the model hub that refuses as the real one does, and lists its requests."""
    requests = []

    class Refusing(BaseHTTPRequestHandler):
        def do_HEAD(self):
            requests.append(self.path)
            self.send_response(401)
            self.send_header(
                "X-Error-Code", "GatedRepo" if "gated" in self.path else "RepoNotFound"
            )
            self.send_header("Content-Length", "0")
            self.end_headers()

        do_GET = do_HEAD

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        address = f"http://127.0.0.1:{server.server_port}"
        for name, value in {
            "ENDPOINT": address,
            "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
            "HF_HUB_CACHE": str(tmp_path),
        }.items():
            monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
        yield requests
        server.shutdown()


@pytest.mark.parametrize(
    ("name", "advice"),
    [("lab/gated", "gated.*hf auth login"), ("lab/typo", "no such.*list-models")],
)
def test_a_gated_or_missing_model_says_what_to_do(name, advice, hub):
    with pytest.raises(ModelError, match=advice):
        load_model(GSPConfig(model_name=name))
    assert hub


def test_offline_asks_the_hub_nothing(hub):
    with pytest.raises(ModelError, match="not in the local cache"):
        load_model(GSPConfig(model_name="lab/uncached", local_files_only=True))
    assert not hub


def test_a_repositorys_own_code_is_not_run_by_default(tiny_model_dir, tmp_path):
    folder = shutil.copytree(tiny_model_dir, tmp_path / "custom")
    config = {"model_type": "custom", "auto_map": {"AutoConfig": "own.Config"}}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    with pytest.raises(ModelError, match="set trust_remote_code"):
        load_model(GSPConfig(model_name=str(folder)))
    assert not (tmp_path / "ran").exists()


def test_a_float16_checkpoint_is_loaded_as_float32(build_model, tiny_tokenizer, tmp_path):
    build_model("llama").half().save_pretrained(tmp_path)
    tiny_tokenizer.save_pretrained(tmp_path)
    assert load_model(GSPConfig(model_name=str(tmp_path), device="cpu"))[0].dtype == torch.float32


def test_a_checkpoint_that_lacks_weights_is_not_filled_with_random_ones(tiny_model_dir, tmp_path):
    folder = shutil.copytree(tiny_model_dir, tmp_path / "short")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"num_hidden_layers": 4}))
    with pytest.raises(ModelError, match=r"lacks.*layers\.3"):
        load_model(GSPConfig(model_name=str(folder)))


@pytest.mark.parametrize("name", ["gpt2", "qwen2", "gemma2"])
def test_a_folder_without_a_tokenizer_does_not_get_an_empty_one(name, build_model, tmp_path):
    build_model(name).save_pretrained(tmp_path)
    with pytest.raises(ModelError, match="tokenizer"):
        load_model(GSPConfig(model_name=str(tmp_path)))


def test_a_mistyped_folder_says_so(tmp_path):
    with pytest.raises(ModelError, match="no such folder"):
        load_model(GSPConfig(model_name=str(tmp_path / "absent")))


def test_a_truncated_checkpoint_or_an_absent_device_is_one_line(tiny_model_dir, tmp_path):
    folder = shutil.copytree(tiny_model_dir, tmp_path / "cut")
    (folder / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(ModelError, match="cannot load"):
        load_model(GSPConfig(model_name=str(folder)))
    with pytest.raises(InputError, match="not available"):
        load_model(GSPConfig(model_name=str(folder), device="cuda:99"))


def test_a_card_that_torch_cannot_use_is_one_line(tiny_model_dir, monkeypatch):
    def no_kernel(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available\nCUDA kernel errors might...")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", no_kernel)
    with pytest.raises(InputError, match=r"^device 'cuda'.*no kernel image.*device to cpu.*$"):
        load_model(tiny_model_dir)


@pytest.mark.parametrize(
    ("method", "library"),
    [("bitsandbytes", "bitsandbytes"), ("gptq", "optimum"), ("awq", "gptqmodel")],
)
def test_a_missing_quantisation_library_is_named(method, library, tiny_model_dir, tmp_path):
    if importlib.util.find_spec(library):
        pytest.skip(f"{library} is installed")
    folder = shutil.copytree(tiny_model_dir, tmp_path / "quantised")
    config = json.loads((folder / "config.json").read_text())
    quantised = {
        "quantization_config": {
            "quant_method": method,
            "bits": 4,
            "load_in_4bit": method == library,
        }
    }
    (folder / "config.json").write_text(json.dumps(config | quantised))
    with pytest.raises(ModelError, match=rf"^cannot load .*not installed.*{library}.*$"):
        load_model(folder)


def test_mistral_3s_wrapper_loads_and_is_read(tiny_model, tiny_tokenizer, tmp_path):
    from transformers import Mistral3Config, Mistral3ForConditionalGeneration

    text = tiny_model.config.to_dict() | {"model_type": "mistral", "sliding_window": None}
    small = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "head_dim": 8}
    vision = small | {"model_type": "pixtral", "num_hidden_layers": 3, "image_size": 28}
    config = Mistral3Config(text_config=text, vision_config=vision, image_token_index=263)
    Mistral3ForConditionalGeneration(config).save_pretrained(tmp_path)
    tiny_tokenizer.save_pretrained(tmp_path)
    model, ids = load_model(ModelSettings(str(tmp_path), "cpu"))[0], list(range(2, 14))
    final = capture(model, [Example(ids, [11])] * 2, id)
    expected = model(input_ids=torch.tensor([ids])).logits[0, -1]
    torch.testing.assert_close(output_logits(model, final)[1, 0], expected, atol=1e-4, rtol=1e-4)


def test_a_device_map_can_offload_to_disk(tiny_model, tiny_model_dir, tmp_path):
    places = {"model.layers": "disk", "lm_head": "cpu"}
    places |= dict.fromkeys(["model.embed_tokens", "model.norm", "model.rotary_emb"], "cpu")
    settings = ModelSettings(
        str(tiny_model_dir), device_map=places, options={"offload_folder": tmp_path}
    )
    model, examples = load_model(settings)[0], [Example(range(2, 14), [11])] * 2
    assert model.model.layers[0].mlp.up_proj.weight.is_meta
    torch.testing.assert_close(capture(model, examples, id), capture(tiny_model, examples, id))


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@pytest.mark.parametrize("device_map", [None, "auto"])
def test_weights_go_straight_to_the_card(device_map, tiny_model_dir, monkeypatch):
    moved, move = [], torch.nn.Module.to

    def note_where_it_was(module, *args, **kwargs):
        moved.extend(weight.device.type for weight in module.parameters())
        return move(module, *args, **kwargs)

    monkeypatch.setattr(torch.nn.Module, "to", note_where_it_was)
    model, _ = load_model(ModelSettings(str(tiny_model_dir), device_map=device_map))
    assert "cpu" not in moved
    assert all(tensor.is_cuda for tensor in [*model.parameters(), *model.buffers()])
    assert capture(model, [Example(range(2, 14), [11])], id).is_cuda
