"""A model that cannot be loaded gets one line that says what to do."""

import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import torch

from spectral_trust import GSPConfig, InputError, ModelError
from spectral_trust.capture import load_model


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
    with pytest.raises(ModelError, match="--trust_remote_code"):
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
