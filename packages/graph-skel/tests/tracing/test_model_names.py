"""No output holds the name of a model's folder, and `verify` finds the folder all the same."""

import base64
import json
import re
import shutil
import zlib
from contextlib import suppress

import pytest

from graph_skel import SAMPLE, GraphSkelError, Tracer, read_graph, verify

SECRET = re.compile("(?i)acmecorp|qtuned")


def leaks(folder):
    """The files that hold the secret: in their name, their text, or a page's packed graph."""
    found, paths = [], list(folder.iterdir())
    assert any(path.suffix == ".html" for path in paths)
    for path in paths:
        text = path.name + path.read_text()
        for packed in re.findall(r"[A-Za-z0-9+/]{100,}=*", text):
            with suppress(ValueError, zlib.error):
                text += zlib.decompress(base64.b64decode(packed)).decode()
        found += [path.name] * bool(SECRET.search(text))
    return found


@pytest.fixture
def private(model_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return str(shutil.copytree(model_folder, "acmecorp/qtuned"))


@pytest.mark.parametrize("version", [1, 2])
def test_outputs_are_clean_and_verify_finds_the_model_from_elsewhere(
    cli, private, tmp_path, monkeypatch, version
):
    source = ["--prompt", "w1 w2", "--model", private]
    if version == 1:
        document = json.loads(Tracer(private).trace("w1 w2").to_json())
        ids = document["metadata"]["neuron_trace"]["token_ids"]
        record = {"model": private, "token_ids": ids, "version": 1}
        document["metadata"] |= {"scan": "qtuned", "neuron_trace": record}
        (tmp_path / "old.json").write_text(json.dumps(document))
        source = ["--graph", "old.json"]
    assert cli("run", *source, "--output_dir", "out").exit_code == 0
    monkeypatch.chdir("out")
    (skeleton,) = (tmp_path / "out").glob("*_skeleton.json")
    assert cli("verify", skeleton).exit_code == 0
    assert not leaks(tmp_path / "out")

    monkeypatch.setenv("GRAPH_SKEL_CACHE", str(tmp_path / "another machine"))
    with pytest.raises(GraphSkelError, match="give its folder with `model`"):
        verify(skeleton)


@pytest.mark.parametrize(
    "metadata",
    [
        {"scan": "qtuned", "neuron_trace": {"model": name, "token_ids": [0], "version": 1}}
        for name in ("acmecorp/qtuned", "qtuned", "C:\\acmecorp\\qtuned")
    ]
    + [
        {
            "scan": "/acmecorp/x",
            "transcoder_list": ["./qtuned"],
            "info": {"transcoder_set": "~/qtuned"},
        }
    ],
)
def test_a_folder_of_another_machine_is_left_out_too(metadata):
    document = json.loads(SAMPLE.read_bytes())
    document["metadata"] |= metadata
    assert not SECRET.search(read_graph(document).to_json().decode())


def test_a_name_on_the_hub_stays():
    assert (
        json.loads(read_graph(SAMPLE).to_json())["metadata"]
        == json.loads(SAMPLE.read_bytes())["metadata"]
    )
