"""A real Ray cluster on this machine's loopback address."""

import importlib.util
import os
import signal
import time
from dataclasses import replace

import numpy as np
import pytest
import torch

from spectral_trust import fit_detector, score_answers
from spectral_trust.detectors.extraction import extract_features
from spectral_trust.errors import SpectralTrustError
from spectral_trust.features.states import read_states
from spectral_trust.features.store import load_features, open_features
from spectral_trust.jobs.cluster import private_cluster
from spectral_trust.jobs.engines import Placement, Worker
from spectral_trust.models.identity import ModelIdentity

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(importlib.util.find_spec("ray") is None, reason="needs the ray extra"),
]


@pytest.fixture(scope="module")
def cluster():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_worker_niceness", "0")  # at Ray's 15, a busy machine starves the workers
        with private_cluster(num_cpus=2, num_gpus=0, object_store_memory=100 << 20):
            import ray

            yield ray


def test_the_private_cluster_is_on_loopback_and_starts_no_api_server(cluster):
    assert [node["NodeManagerAddress"] for node in cluster.nodes()] == ["127.0.0.1"]
    assert "dashboard" not in cluster._private.worker._global_node.all_processes
    assert not cluster._private.auto_init_hook.enable_auto_connect


def living_workers(cluster):
    actors = cluster._private.state.actors(actor_state_name="ALIVE").values()
    return [actor["Pid"] for actor in actors if actor["ActorClassName"] == "ModelWorker"]


def test_features_equal_the_local_ones(cluster, answers_file, tiny_config, tmp_path, monkeypatch):
    monkeypatch.setattr("spectral_trust.jobs.resuming.CHUNK_ROWS", 4)
    extract_features(answers_file, tiny_config, tmp_path / "ray", engine="ray")
    extract_features(answers_file, tiny_config, tmp_path / "local")
    on_ray, local = load_features(tmp_path / "ray"), load_features(tmp_path / "local")
    assert on_ray.ids.tolist() == local.ids.tolist()
    assert on_ray.model == local.model
    for name, values in local.families.items():
        np.testing.assert_allclose(on_ray.families[name], values, 1e-4, 1e-5, err_msg=name)


def test_what_a_worker_cannot_do_is_one_line(cluster, answers_file, tiny_config, tmp_path):
    with pytest.raises(SpectralTrustError, match=r"^3 workers do not fit the Ray cluster's 2 "):
        extract_features(answers_file, tiny_config, tmp_path, engine="ray", workers=3)
    with pytest.raises(SpectralTrustError, match=r"^dtype is 'int4'; [^\n]*$"):
        extract_features(
            answers_file, replace(tiny_config, torch_dtype="int4"), tmp_path, engine="ray"
        )


def test_scores_equal_the_local_ones_although_one_of_two_workers_is_killed(
    cluster, exchanges, features_dir, read_jsonl, tmp_path, monkeypatch
):
    monkeypatch.setattr("spectral_trust.jobs.resuming.CHUNK_ROWS", 2)
    monkeypatch.setattr("spectral_trust.jobs.resuming.WINDOW_ROWS", 16)
    turns = [("user", "Oslo?"), ("assistant", "Yes."), ("user", "Lima?"), ("assistant", "7919")]
    chat = {"messages": [{"role": role, "content": text} for role, text in turns]}
    rows, detector = [*exchanges, chat, {"prompt": "No response."}], fit_detector(features_dir)
    killed, reports = [], []

    def interrupt(done, _):
        if done >= 6:
            raise KeyboardInterrupt

    def kill_the_working_one(done, _):
        reports.append(done)
        if len(reports) == 1:
            killed.extend(living_workers(cluster))
        elif len(reports) == 2:
            deadline = time.monotonic() + 120
            while len(living_workers(cluster)) < 2:
                assert time.monotonic() < deadline, "the second worker never started"
                time.sleep(0.2)
            os.kill(killed[0], signal.SIGKILL)

    def score(name, **options):
        return score_answers(rows, detector, tmp_path / name, every_turn=True, **options)

    with pytest.raises(KeyboardInterrupt):
        score("ray.jsonl", progress=interrupt)
    on_ray = score("ray.jsonl", engine="ray", workers=2, progress=kill_the_working_one)
    local = score("local.jsonl")
    assert (len(killed), reports) == (1, list(range(6, 43, 2)))
    assert vars(on_ray) == vars(local) | {"path": on_ray.path, "auroc": pytest.approx(local.auroc)}
    ours, theirs = read_jsonl(on_ray.path), read_jsonl(local.path)
    assert [row["probability"] for row in ours] == pytest.approx(
        [row["probability"] for row in theirs], abs=1e-4
    )
    assert [turn["position"] for turn in ours[40]["turns"]] == [1, 3]
    assert [number for number, _ in on_ray.skipped] == [42]


def test_a_part_that_kills_its_workers_is_given_up(cluster, monkeypatch):
    monkeypatch.setattr("spectral_trust.jobs.cluster._ATTEMPTS", 2)
    identity = ModelIdentity("none", "float32", "s", "b", "h", "t", "c")

    def start(_):
        return Worker(identity, lambda rows: lambda: os._exit(1) if rows == ["poison"] else rows)

    with Placement("ray").started(start, "lab/model") as engine:
        assert list(engine.run([["a"]])) == [(0, ["a"], ["a"])]
        with pytest.raises(SpectralTrustError, match="2 workers died on part 0"):
            list(engine.run([["poison"]]))


def test_features_of_words_equal_the_local_ones(cluster, tiny_config, tmp_path):
    rows = [{"context": "It has 31 parks.", "response": text} for text in ("31.", "87.")]
    for engine in ("ray", "local"):
        extract_features(rows, tiny_config, tmp_path / engine, words=True, engine=engine)
    on_ray, local = (open_features(tmp_path / engine).states for engine in ("ray", "local"))
    for ours, theirs in zip(map(read_states, on_ray), map(read_states, local), strict=True):
        torch.testing.assert_close(ours.tensors, theirs.tensors, atol=1e-2, rtol=1e-2)
