"""Every command that runs a model, on a GPU and on the CPU, with a model built from a config."""

import json
import os
import random

import pytest
import torch
from typer.testing import CliRunner

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
]

DEVICES = ("cuda", "cpu")
WORDS = ["<s>", "<unk>", *(f"w{number}" for number in range(126))]


def text(length, seed=0, words=WORDS[2:]):
    return " ".join(random.Random(seed).choices(words, k=length))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

    folder = tmp_path_factory.mktemp("model")
    words = Tokenizer(models.WordLevel({w: i for i, w in enumerate(WORDS)}, unk_token="<unk>"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, bos_token="<s>", eos_token="<s>")
    tokenizer.save_pretrained(folder)
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 3}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "vocab_size": len(WORDS)}
    torch.manual_seed(0)
    config = LlamaConfig(**sizes, initializer_range=0.15, bos_token_id=0, eos_token_id=0)
    LlamaForCausalLM(config).save_pretrained(folder)
    return folder


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    caches = dict.fromkeys(["SPECTRAL_TRUST_CACHE", "GRAPH_SKEL_CACHE"], str(tmp_path / "cache"))
    monkeypatch.setattr(os, "environ", os.environ | caches)
    monkeypatch.chdir(tmp_path)


def run(tool, *arguments):
    from graph_skel.cli import app as graph_skel
    from spectral_trust.cli import app as gsp_cli

    app = {"gsp-cli": gsp_cli, "graph-skel": graph_skel}[tool]
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 0, done.stderr
    return done.stdout


def numbers(value):
    """Every float in a JSON value, in order."""
    if isinstance(value, dict | list):
        parts = value.values() if isinstance(value, dict) else value
        return [number for part in parts for number in numbers(part)]
    return [value] if isinstance(value, float) else []


def assert_alike(on_gpu, on_cpu, tolerance=2e-3):
    assert numbers(on_cpu)
    assert numbers(on_gpu) == pytest.approx(numbers(on_cpu), rel=tolerance, abs=tolerance)


def write_table(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def read_table(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.mark.parametrize("tf32", [False, True])
def test_diagnose(model, monkeypatch, tf32):
    monkeypatch.setattr(torch.backends.cuda.matmul, "fp32_precision", "tf32" if tf32 else "ieee")
    found = json.loads(run("gsp-cli", "diagnose", "--model", model, "--json"))
    assert found["device"].startswith("cuda")
    assert set(found["kernels"].values()) == {"triton"}


@pytest.mark.parametrize(
    "arguments",
    [
        ["analyze", "--text", text(40), "--directed", "--ablate_heads", "0:1"],
        ["analyze", "--text", text(700)],
        ["analyze", "--prompt", text(20), "--response", text(9, 1), "--normalization", "rw"],
        ["compare", "--text1", text(12), "--text2", text(12, 1)],
    ],
    ids=["text", "long", "answer", "compare"],
)
def test_analyses_agree_with_the_cpu(model, arguments):
    flags = ["--model", model, "--no-plots", "--json", "--device"]
    results = [json.loads(run("gsp-cli", *arguments, *flags, device)) for device in DEVICES]
    assert_alike(*results, tolerance=2e-2)  # Masses move between eigenvalues that nearly meet.


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_sampled_analyses_repeat_in_half_precision(model, dtype):
    flags = ["--model", model, "--dtype", dtype, "--runs", 2, "--max_new_tokens", 6, "--json"]
    results = [json.loads(run("gsp-cli", "analyze", "--text", text(9), *flags)) for _ in range(2)]
    assert_alike(*results, tolerance=1e-6)


def test_answers_agree_with_the_cpu(model, tmp_path):
    rows = [{"prompt": f"{text(30)} {text(3 + k, k)}", "answers": ["w7"]} for k in range(12)]
    table, responses = write_table(tmp_path / "questions.jsonl", rows), []
    for device in DEVICES:
        flags = ["--device", device, "--max-new-tokens", 8, "--out", f"{device}.jsonl"]
        run("gsp-cli", "answer", table, "--model", model, *flags)
        responses.append([row.get("response") for row in read_table(tmp_path / f"{device}.jsonl")])
    assert any(responses[0])
    assert responses[0] == responses[1]


@pytest.mark.parametrize("placement", [["--device", "cuda"], ["--device_map", "auto"]])
def test_a_detector_fitted_on_the_gpu_scores_alike_on_the_cpu(model, tmp_path, placement):
    rows = [
        {
            "prompt": text(10 + k % 7, k),
            "response": text(5 + k % 23, k, WORDS[2 : 4 if k % 2 else None]),
            "label": k % 2,
        }
        for k in range(80)
    ]
    table = write_table(tmp_path / "answers.jsonl", rows)
    run("gsp-cli", "features", table, "--model", model, *placement, "--out", "features")
    run("gsp-cli", "fit", "features", "--out", "detector.safetensors")
    for device in DEVICES:
        flags = ["--model", model, "--device", device, "--out", f"{device}.jsonl"]
        run("gsp-cli", "score", table, "--detector", "detector.safetensors", *flags)
    assert_alike(*(read_table(tmp_path / f"{device}.jsonl") for device in DEVICES))


def test_a_trace_and_its_verification_agree_with_the_cpu(model, tmp_path):
    flags = ["--model", model, "--device", "cuda"]
    run("graph-skel", "run", "--prompt", text(7), *flags, "--output_dir", "traced")
    (skeleton,) = (tmp_path / "traced").glob("*_skeleton.json")
    flags = ["--model", model, "--json", "--device"]
    assert_alike(*(json.loads(run("graph-skel", "verify", skeleton, *flags, d)) for d in DEVICES))
    assert list(tmp_path.glob("traced/*.html"))


def test_a_contrast_and_steering_agree_with_the_cpu(model, tmp_path):
    prompts = ["--prompt", f"{text(6)} w1", "--baseline", f"{text(6)} w2"]
    traced = run("graph-skel", "run", *prompts, "--model", model, "--device_map", "auto", "--json")
    (skeleton,) = tmp_path.glob("*_skeleton.json")
    groups = json.loads(skeleton.read_text())["qParams"]["supernodes"]
    assert json.loads(traced)["supernodes"]
    flags = ["--ablate", max(groups, key=len)[0], "--model", model, "--json", "--device"]
    assert_alike(*(json.loads(run("graph-skel", "steer", skeleton, *flags, d)) for d in DEVICES))
