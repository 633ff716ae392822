"""The subprocess path, against a stand-in that takes circuit-tracer's flags."""

import json
import sys
from pathlib import Path

import pytest

from graph_skel.samples import SAMPLE
from graph_skel.tracing.circuit_tracer import INSTALL_URL, PROGRAM_VARIABLE

STAND_IN = f"""
import argparse, json, os, pathlib, sys
parser = argparse.ArgumentParser(allow_abbrev=False)
parser.add_argument("command", choices=["attribute"])
for name in "model transcoder_set prompt slug graph_file_dir backend dtype offload".split():
    parser.add_argument("--" + name)
for name in "max_n_logits batch_size max_feature_nodes".split():
    parser.add_argument("--" + name, type=int)
for name in "desired_logit_prob node_threshold edge_threshold".split():
    parser.add_argument("--" + name, type=float)
parser.add_argument("--lazy-encoder", action="store_true")
args = parser.parse_args()
if args.transcoder_set == "missing":
    raise FileNotFoundError("Could not download config.yaml")
graph = json.loads(pathlib.Path({str(SAMPLE)!r}).read_bytes())
graph["metadata"] = vars(args) | dict(gpus=os.environ.get("CUDA_VISIBLE_DEVICES"))
text = "[" if args.transcoder_set == "broken" else json.dumps(graph)
pathlib.Path(args.graph_file_dir, args.slug + ".json").write_text(text)
"""


@pytest.fixture
def trace(cli, tmp_path, monkeypatch):
    program = tmp_path / "circuit-tracer"
    program.write_text(f"#!{sys.executable}\n{STAND_IN}")
    program.chmod(0o755)
    monkeypatch.setenv(PROGRAM_VARIABLE, str(program))
    start = ["trace", "--tracer", "circuit-tracer", "--output_dir", tmp_path / "out"]
    return lambda *flags: cli(*start, "--prompt=--x $(a) 'b'", "--transcoders", *flags)


def test_the_flags_and_the_prompt_arrive_unchanged(trace, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    path = Path(trace("gemma", "--graph_batch_size", "32", "--device", "cuda:1").stdout.strip())
    received = json.loads(path.read_text())["metadata"]
    assert not Path(received.pop("graph_file_dir")).exists()
    assert received == {
        "command": "attribute",
        "prompt": "--x $(a) 'b'",
        "transcoder_set": "gemma",
        "model": None,
        "slug": path.stem,
        "batch_size": 32,
        "max_n_logits": 10,
        "max_feature_nodes": None,
        "desired_logit_prob": 0.95,
        "node_threshold": None,
        "edge_threshold": None,
        "backend": None,
        "dtype": None,
        "offload": None,
        "lazy_encoder": False,
        "gpus": "6",
    }


def test_its_memory_flags_and_a_chosen_threshold_are_passed_on(trace):
    flags = "--backend nnsight --dtype bf16 --offload disk --lazy-encoder --node_threshold 0.5"
    received = json.loads(Path(trace("gemma", *flags.split()).stdout.strip()).read_text())
    names = "backend", "dtype", "offload", "lazy_encoder", "node_threshold"
    assert [received["metadata"][name] for name in names] == ["nnsight", "bf16", "disk", True, 0.5]


@pytest.mark.parametrize(
    ("transcoders", "cause"),
    [("missing", "FileNotFoundError: Could not download"), ("broken", "circuit-tracer's graph")],
)
def test_a_failure_gives_its_cause_and_no_file(trace, tmp_path, transcoders, cause):
    result = trace(transcoders)
    assert result.exit_code == 1
    assert cause in result.stderr
    assert not list((tmp_path / "out").iterdir())


def test_a_missing_program_links_to_its_instructions(trace, tmp_path):
    (tmp_path / "circuit-tracer").unlink()
    assert INSTALL_URL in trace("gemma").stderr
