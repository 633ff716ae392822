"""A real Ray cluster on this machine's loopback address."""

import importlib.util
import os
import signal
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import torch

from spectral_trust.detectors.extraction import extract_features
from spectral_trust.errors import SpectralTrustError
from spectral_trust.features.states import read_states
from spectral_trust.features.store import load_features, open_features
from spectral_trust.jobs.cluster import _Actor, _attempt_counter, private_cluster
from spectral_trust.jobs.engines import Worker

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(importlib.util.find_spec("ray") is None, reason="needs the ray extra"),
]


@pytest.fixture(scope="module")
def cluster():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_worker_niceness", "0")  # at Ray's 15, a busy machine starves the workers
        with private_cluster(num_cpus=1, num_gpus=0, object_store_memory=100 << 20):
            import ray

            yield ray


def test_the_private_cluster_is_on_loopback_and_starts_no_api_server(cluster):
    assert [node["NodeManagerAddress"] for node in cluster.nodes()] == ["127.0.0.1"]
    assert "dashboard" not in cluster._private.worker._global_node.all_processes
    assert not cluster._private.auto_init_hook.enable_auto_connect


def test_features_equal_the_local_ones_although_a_worker_is_killed(
    cluster, answers_file, tiny_config, tmp_path, monkeypatch
):
    monkeypatch.setattr("spectral_trust.jobs.resuming.CHUNK_ROWS", 4)
    killed = []

    def living_workers():
        actors = cluster._private.state.actors(actor_state_name="ALIVE").values()
        return [actor["Pid"] for actor in actors if "MapWorker" in actor["ActorClassName"]]

    def kill_after_the_first_part(done, total):
        if done and not killed:
            killed.extend(living_workers())
            os.kill(killed[0], signal.SIGKILL)
        seen.update(living_workers())

    seen = set()
    options = {"engine": "ray", "progress": kill_after_the_first_part}
    extract_features(answers_file, tiny_config, tmp_path / "ray", **options)
    extract_features(answers_file, tiny_config, tmp_path / "local")
    assert seen - set(killed), "a new worker finished the job"
    on_ray, local = load_features(tmp_path / "ray"), load_features(tmp_path / "local")
    assert on_ray.ids.tolist() == local.ids.tolist()
    assert on_ray.model == local.model
    for name, values in local.families.items():
        np.testing.assert_allclose(on_ray.families[name], values, 1e-4, 1e-5, err_msg=name)


def test_what_a_worker_cannot_do_is_one_line(cluster, answers_file, tiny_config, tmp_path):
    with pytest.raises(SpectralTrustError, match=r"^3 workers do not fit the Ray cluster's 1 "):
        extract_features(answers_file, tiny_config, tmp_path, engine="ray", workers=3)
    with pytest.raises(SpectralTrustError, match=r"^dtype is 'int4'; [^\n]*$"):
        extract_features(
            answers_file, replace(tiny_config, torch_dtype="int4"), tmp_path, engine="ray"
        )


def test_a_part_that_has_killed_four_workers_is_given_up(cluster):
    attempts = _attempt_counter()
    actor = _Actor(None, lambda _: Worker(None, list), attempts)
    batch = pa.table({"index": [7], "rows": [cluster.cloudpickle.dumps([])]})
    cluster.get([attempts.add.remote(7) for _ in range(3)])
    assert actor(batch)["index"].to_pylist() == [7]
    with pytest.raises(SpectralTrustError, match="4 workers died on part 7"):
        actor(batch)


def test_features_of_words_equal_the_local_ones(cluster, tiny_config, tmp_path):
    rows = [{"context": "It has 31 parks.", "response": text} for text in ("31.", "87.")]
    for engine in ("ray", "local"):
        extract_features(rows, tiny_config, tmp_path / engine, words=True, engine=engine)
    on_ray, local = (open_features(tmp_path / engine).states for engine in ("ray", "local"))
    for ours, theirs in zip(map(read_states, on_ray), map(read_states, local), strict=True):
        torch.testing.assert_close(ours.tensors, theirs.tensors, atol=1e-2, rtol=1e-2)
