"""What keeps a Ray cluster private. ``ray.init`` is a mock here, so none is ever started."""

import re
from pathlib import Path
from unittest.mock import Mock

import pytest

from spectral_trust import ModelSettings
from spectral_trust.detectors.extraction import extract_features
from spectral_trust.errors import InputError
from spectral_trust.jobs.cluster import Cluster

ray = pytest.importorskip("ray")


@pytest.fixture
def init(monkeypatch):
    monkeypatch.setattr(ray, "init", mock := Mock(side_effect=ValueError("Invalid address")))
    return mock


@pytest.fixture
def run(init, answers_file, tiny_config, tmp_path):
    return lambda address: extract_features(
        answers_file, tiny_config, tmp_path, engine="ray", ray_address=address
    )


@pytest.mark.parametrize("address", [None, "", "local", "auto"])
def test_every_way_to_a_new_cluster_is_guarded(address, run, init, monkeypatch):
    def start(*_, **options):
        assert isinstance(ray._private.node.Node.start_api_server, Mock)
        assert not ray._private.ray_constants.ENABLE_RAY_CLUSTER
        assert options["resources"] == {"TPU": 0}
        raise InterruptedError

    monkeypatch.setenv("RAY_ADDRESS", "local")
    init.side_effect = start
    with pytest.raises(InterruptedError):
        run(address)


def test_a_ray_whose_internals_have_moved_is_not_started(run, init, monkeypatch):
    monkeypatch.delattr("ray._private.node.Node.start_api_server")
    with pytest.raises(InputError, match=r"cannot be kept private.*Ray address"):
        run(None)
    init.assert_not_called()


def test_an_address_that_ray_refuses_is_one_line(run):
    with pytest.raises(InputError, match=r"^cannot join Ray at head: Invalid address$"):
        run("head")


@pytest.mark.parametrize(
    ("device", "on_worker", "given", "resources"),
    [
        ("auto", "cpu", "auto", {"num_cpus": 8, "num_gpus": 0}),  # as on Apple silicon
        ("auto", "cuda", "auto", {"num_cpus": 1, "num_gpus": 1}),
        ("cuda:1", "cuda", "cuda", {"num_cpus": 1, "num_gpus": 1}),
        ("mps", "mps", "mps", {"num_cpus": 1, "num_gpus": 1}),
    ],
)
def test_a_gpu_that_ray_counts_does_not_force_cuda(
    device, on_worker, given, resources, init, monkeypatch
):
    node = {"Alive": True, "Resources": {"CPU": 8.0, "GPU": 1.0}}
    monkeypatch.setattr(ray, "nodes", lambda: [node])
    monkeypatch.setattr(ray, "remote", Mock())
    monkeypatch.setattr(ray, "get", lambda _: on_worker)
    cluster = Cluster(ModelSettings("lab/model", device), None, None)
    assert (cluster.settings.device, cluster.workers, cluster.resources) == (given, 1, resources)


def test_ray_asks_for_cloud_metadata_only_where_the_guards_expect():
    """If a new Ray fails this, read what the added files do before accepting it."""
    asking = re.compile(
        rb"http://(169\.254\.|metadata\.)|get_cloud_from_metadata|get_cluster_config_to_report"
    )
    root = Path(ray.__file__).parent
    found = (path for path in root.rglob("*.py") if asking.search(path.read_bytes()))
    assert {path.relative_to(root).as_posix() for path in found} == {
        "_common/usage/usage_lib.py",
        "dashboard/modules/usage_stats/usage_stats_head.py",  # a part of the API server
        "_private/accelerators/tpu.py",  # only on a node that has TPUs
        "autoscaler/_private/_azure/node_provider.py",  # only for `ray up` on Azure
        "_private/test_utils.py",
    }
