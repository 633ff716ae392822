"""Jobs on Ray Data: each worker holds a model, and the driver alone writes the results."""

import importlib.util
import logging
import math
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeAlias
from unittest.mock import patch

import pyarrow as pa

from spectral_trust.errors import InputError, SpectralTrustError, first_line
from spectral_trust.models.identity import ModelIdentity
from spectral_trust.models.loading import resolve_device
from spectral_trust.models.names import model_folder, remember_folder
from spectral_trust.models.settings import ModelSettings

if TYPE_CHECKING:
    from spectral_trust.jobs.engines import Chunks, Worker

Start: TypeAlias = "Callable[[ModelSettings], Worker[Any]]"

# Ray Data retries for ever, even a chunk that kills every worker, so attempts are counted here.
_ATTEMPTS = 4
_PRIVATE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Despite its name, this is what keeps Ray on the loopback address, on Linux too.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}


@contextmanager
def private_cluster(**options: Any) -> Iterator[None]:
    """A Ray cluster on this machine that listens on loopback only and contacts nobody."""
    with patch.dict(os.environ, _PRIVATE):
        import ray

        # A TPU, once detected, is also looked up at a metadata address.
        settings = {"resources": {"TPU": 0}, "logging_level": logging.ERROR} | options
        try:
            with ExitStack() as guards:
                try:
                    _guard(guards)
                except (AttributeError, ImportError) as error:
                    raise InputError(
                        f"Ray {ray.__version__} cannot be kept private here; start a cluster "
                        "with `ray start --head`, and give the Ray address auto"
                    ) from error
                ray.init("local", include_dashboard=False, log_to_driver=False, **settings)
            yield
        finally:
            ray.shutdown()


def _guard(guards: ExitStack) -> None:
    """Switch off what Ray has no option for. A name that it no longer has raises."""
    # Ray reads these when it is imported, which may have been earlier. Under `uv run`, it would
    # copy the working folder and install the project afresh.
    for name in ("ENABLE_RAY_CLUSTER", "RAY_ENABLE_UV_RUN_RUNTIME_ENV"):
        guards.enter_context(patch(f"ray._private.ray_constants.{name}", False))
    # Even with dashboard and statistics off, this server asks the metadata addresses of three
    # clouds where it runs. Ray Data does not need it.
    guards.enter_context(patch("ray._private.node.Node.start_api_server"))
    # Never undone: Ray Data's threads can outlive an interrupted run, and their next call would
    # start a new cluster with none of these guards.
    patch("ray._private.auto_init_hook.enable_auto_connect", False).start()


def _connected(address: str | None) -> AbstractContextManager[Any]:
    """The cluster that the program is already on, the one at ``address``, or a private one."""
    if importlib.util.find_spec("ray") is None:
        raise InputError("the engine ray needs Ray: pip install 'ray[data]>=2.61,<2.62'")
    import ray

    if ray.is_initialized():
        return nullcontext()
    if address == "auto":
        address = os.environ.get("RAY_ADDRESS") or address
    if not address or address == "local":  # Ray's own word for a new cluster
        return private_cluster()
    try:
        joined: AbstractContextManager[Any] = ray.init(
            address, log_to_driver=False, logging_level=logging.ERROR
        )
    except (ValueError, OSError, RuntimeError) as error:
        raise InputError(f"cannot join Ray at {address}: {first_line(error)}") from error
    return joined


@contextmanager
def ray_engine(
    settings: ModelSettings, start: Start, workers: int | None, address: str | None
) -> Iterator["Cluster"]:
    """Workers on Ray for as long as the block lasts."""
    with _connected(address):
        from ray.exceptions import RayError

        try:
            yield Cluster(settings, start, workers)
        except RayError as error:
            cause = getattr(error, "cause", None) or error
            if isinstance(cause, SpectralTrustError):
                raise SpectralTrustError(str(cause)) from error
            message = f"a Ray worker failed ({first_line(cause)}); run again to resume"
            raise SpectralTrustError(message) from error


class Cluster:
    """Runs ``Worker`` on one GPU each or, without GPUs that torch can use, on one machine each."""

    def __init__(self, settings: ModelSettings, start: Start, workers: int | None) -> None:
        import ray

        device = str(settings.device)
        if device.startswith("cuda"):  # Ray shows each worker its own GPU as the first
            settings = replace(settings, device="cuda")
        self.settings, self.start = settings, start
        _share_out(device if device != "auto" else "cpu", workers)  # refuse before loading
        probe = ray.remote(max_calls=1, **_share_out(device, 1)[1])(_probe)
        self.identity: ModelIdentity
        self.identity, resolved = ray.get(probe.remote(settings, start))
        self.workers, self.resources = _share_out(resolved, workers)
        if folder := model_folder(settings.name):  # the worker may be on another machine
            remember_folder(self.identity.name, folder)

    def run(self, chunks: "Chunks") -> Iterator[tuple[int, list[Any]]]:
        """Each chunk's position and its rows' results, as workers finish them."""
        import ray.data
        from ray.cloudpickle import dumps, loads  # as Ray sends every object to its own workers

        logging.getLogger("ray.data").setLevel(logging.ERROR)
        items = [{"index": index, "rows": dumps(rows)} for index, rows in enumerate(chunks)]
        dataset = ray.data.from_items(items, override_num_blocks=len(items))
        dataset.context.enable_progress_bars = False
        attempts = _attempt_counter()
        computed = dataset.map_batches(
            _Actor,
            fn_constructor_args=(self.settings, self.start, attempts),
            batch_size=1,
            batch_format="pyarrow",
            compute=ray.data.ActorPoolStrategy(size=min(self.workers, len(items))),
            **self.resources,
        )
        for batch in computed.iter_batches(
            batch_size=None, batch_format="pyarrow", prefetch_batches=0
        ):
            yield from ((item["index"], loads(item["results"])) for item in batch.to_pylist())


def _share_out(device: str, workers: int | None) -> tuple[int, dict[str, int]]:
    """How many workers there are, and what each reserves. More than fit would wait for ever."""
    import ray

    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    gpus = 0 if device == "cpu" else int(sum(node.get("GPU", 0) for node in nodes))
    cores = [int(node["CPU"]) for node in nodes if node.get("CPU", 0) >= 1]
    room, unit = (gpus, "GPUs") if gpus or str(device).startswith("cuda") else (sum(cores), "cores")
    workers = workers or gpus or len(cores)
    if not 0 < workers <= room:
        raise InputError(f"{workers} workers do not fit the Ray cluster's {room} {unit}")
    each = 1 if gpus else max(1, min(cores) // math.ceil(workers / len(cores)))
    return workers, {"num_cpus": each, "num_gpus": int(gpus > 0)}


def _probe(settings: ModelSettings, start: Start) -> tuple[ModelIdentity, str]:
    """The model's identity, and the device that a worker really gets: Ray counts Apple's GPU."""
    return start(settings).identity, resolve_device(settings.device).type


def _attempt_counter() -> Any:
    """An actor that outlives the workers. Its class is local, so its process imports no torch."""
    import ray

    class Attempts:
        def __init__(self) -> None:
            self.counts: dict[int, int] = {}

        def add(self, index: int) -> int:
            self.counts[index] = self.counts.get(index, 0) + 1
            return self.counts[index]

    return ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=-1)(Attempts).remote()


class _Actor:
    def __init__(self, settings: ModelSettings, start: Start, attempts: Any) -> None:
        self.worker, self.attempts = start(settings), attempts

    def __call__(self, batch: pa.Table) -> pa.Table:
        import ray
        from ray.cloudpickle import dumps, loads

        [item] = batch.to_pylist()
        if ray.get(self.attempts.add.remote(index := item["index"])) > _ATTEMPTS:
            raise SpectralTrustError(
                f"{_ATTEMPTS} workers died on part {index}; try a smaller batch size"
            )
        results = dumps(self.worker.compute(loads(item["rows"])))
        return pa.table({"index": [index], "results": pa.array([results], pa.large_binary())})
