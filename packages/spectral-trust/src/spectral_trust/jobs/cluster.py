"""Jobs on Ray: each worker holds a model, and the driver alone writes the results."""

import importlib.util
import logging
import math
import os
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeAlias
from unittest.mock import patch

from spectral_trust.errors import InputError, SpectralTrustError, first_line
from spectral_trust.models.identity import ModelIdentity
from spectral_trust.models.loading import resolve_device
from spectral_trust.models.names import model_folder, remember_folder
from spectral_trust.models.settings import ModelSettings

if TYPE_CHECKING:
    from spectral_trust.jobs.engines import Chunks, Computed, Worker
    from spectral_trust.tables.rows import Row

Start: TypeAlias = "Callable[[ModelSettings], Worker[Any]]"
_Chunk: TypeAlias = "tuple[int, Sequence[Row]]"

# A chunk, or a loading of the model, is given up when this many workers have died on it.
_ATTEMPTS = 4
# A worker prepares one chunk while its model reads another.
_CHUNKS_A_WORKER = 2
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
    # clouds where it runs. Workers do not need it.
    guards.enter_context(patch("ray._private.node.Node.start_api_server"))
    # Never undone: after an interrupted run, any call to Ray would start a new cluster with none
    # of these guards.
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
            with closing(Cluster(settings, start, workers)) as cluster:
                yield cluster
        except RayError as error:
            cause = getattr(error, "cause", None) or error
            if isinstance(cause, SpectralTrustError):
                raise SpectralTrustError(str(cause)) from error
            message = f"a Ray worker failed ({first_line(cause)}); run again to resume"
            raise SpectralTrustError(message) from error


class Cluster:
    """Runs ``Worker`` on one GPU each or, without GPUs that torch can use, on one machine each.

    A worker that dies is replaced, and its chunks go to whichever has room first.
    """

    def __init__(self, settings: ModelSettings, start: Start, workers: int | None) -> None:
        import ray

        device = str(settings.device)
        if device.startswith("cuda"):  # Ray shows each worker its own GPU as the first
            settings = replace(settings, device="cuda")
        self.settings, self.start = settings, start
        if device == "auto" and (first := _share_out(device, 1)[1])["num_gpus"]:
            device = ray.get(ray.remote(max_calls=1, **first)(_usable_device).remote())
        self.workers, self.resources = _share_out(device, workers)
        self._room: dict[Any, int] = {}  # how many more chunks each worker takes; none as it loads
        self._calls: dict[Any, tuple[Any, _Chunk | None]] = {}  # a call without a chunk loads
        self._again: deque[_Chunk] = deque()
        self._deaths = Counter[int | None]()
        self._identity: ModelIdentity | None = None

    @property
    def identity(self) -> ModelIdentity:
        """The model that the first worker loaded. Any later one must load the same."""
        while self._identity is None:
            self._add_workers(1)
            self._await_call()
        return self._identity

    def run(self, chunks: "Chunks") -> "Iterator[Computed[Any]]":
        """The results of ``chunks``, as workers finish them."""
        new, waiting = enumerate(chunks), self._again
        while True:
            if not waiting and (chunk := next(new, None)):
                waiting.append(chunk)
            if not waiting and not any(chunk for _, chunk in self._calls.values()):
                return
            worker = max(self._room, key=self._room.__getitem__, default=None)
            if waiting and self._room.get(worker):
                self._send(worker, waiting.popleft())
                continue
            if waiting:
                self._add_workers(self.workers)
            if computed := self._await_call():
                yield computed

    def close(self) -> None:
        """End the workers, which frees their GPUs on a cluster that goes on."""
        import ray

        for worker in self._room:
            ray.kill(worker)

    def _add_workers(self, count: int) -> None:
        import ray

        while len(self._room) < count:
            actor: Any = ray.remote(max_concurrency=_CHUNKS_A_WORKER, **self.resources)(ModelWorker)
            self._room[worker := actor.remote()] = 0
            self._calls[worker.load.remote(self.start, self.settings)] = worker, None

    def _send(self, worker: Any, chunk: _Chunk) -> None:
        self._room[worker] -= 1
        self._calls[worker.compute.remote(chunk[1])] = worker, chunk

    def _await_call(self) -> "Computed[Any] | None":
        """Wait until any call ends, and return its chunk's results if it has any."""
        import ray
        from ray.exceptions import OutOfMemoryError, RayActorError

        [call], _ = ray.wait(list(self._calls))
        worker, chunk = self._calls.pop(call)
        try:
            result = ray.get(call)
        except (RayActorError, OutOfMemoryError) as error:
            ray.kill(worker)
            self._room.pop(worker, None)
            self._deaths[index := chunk[0] if chunk else None] += 1
            if self._deaths[index] >= _ATTEMPTS:
                work = f"on part {index}; try a smaller batch size" if chunk else "while loading"
                raise SpectralTrustError(f"{_ATTEMPTS} workers died {work}") from error
            self._again += [chunk] if chunk else []
            return None
        if worker in self._room:
            self._room[worker] += 1 if chunk else _CHUNKS_A_WORKER
        if chunk:
            return *chunk, result
        self._deaths[None] = 0
        self._identity = self._identity or result
        self._identity.require(result, "this run")
        if folder := model_folder(self.settings.name):  # the worker may be on another machine
            remember_folder(result.name, folder)
        return None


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


def _usable_device() -> str:
    """The device that a worker with a GPU really gets: Ray counts Apple's too."""
    return resolve_device("auto").type


class ModelWorker:
    """A ``Worker`` as a Ray actor."""

    def load(self, start: Start, settings: ModelSettings) -> ModelIdentity:
        """Load the model."""
        self._worker, self._turn = start(settings), threading.Lock()
        return self._worker.identity

    def compute(self, rows: "Sequence[Row]") -> list[Any]:
        """The result of each of ``rows``. Two calls at once take turns at the model."""
        compute = self._worker.prepare(rows)
        with self._turn:
            return compute()
