"""Running a model over chunks of a table's rows, on this machine or on Ray."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeAlias, TypeVar

from spectral_trust.errors import InputError
from spectral_trust.jobs.overlap import one_ahead
from spectral_trust.models.identity import ModelIdentity
from spectral_trust.tables.rows import Row

Result = TypeVar("Result")
Chunks: TypeAlias = Iterable[Sequence[Row]]
# A chunk's position, its rows, and a result for each of them.
Computed: TypeAlias = tuple[int, Sequence[Row], list[Result]]


class Engine(Protocol[Result]):
    """Where the model runs."""

    @property
    def identity(self) -> ModelIdentity:
        """The model that was loaded there."""

    def run(self, chunks: Chunks) -> Iterator[Computed[Result]]:
        """The results of ``chunks``, in any order. Only a few are taken ahead of their turn."""


@dataclass(frozen=True)
class Worker(Generic[Result]):
    """One loaded model and what it computes: the local engine, and each of Ray's workers.

    ``prepare`` tokenizes a chunk's rows, and returns the function that runs the model on them.
    """

    identity: ModelIdentity
    prepare: Callable[[Sequence[Row]], Callable[[], list[Result]]]

    def run(self, chunks: Chunks) -> Iterator[Computed[Result]]:
        """The results of ``chunks``. The next is prepared while the model reads one."""
        prepared = one_ahead((rows, self.prepare(rows)) for rows in chunks)
        return ((index, rows, compute()) for index, (rows, compute) in enumerate(prepared))


@dataclass(frozen=True)
class Placement:
    """Which ``engine`` runs a job and, for Ray, on how many ``workers`` of which cluster."""

    engine: str = "local"
    workers: int | None = None
    address: str | None = None

    def __post_init__(self) -> None:
        if self.engine not in ("local", "ray"):
            raise InputError(f"engine is {self.engine!r}; expected local or ray")
        if self.engine == "local" and (self.workers is not None or self.address is not None):
            raise InputError("workers and a Ray address need the engine ray")

    def started(
        self, start: Callable[[Any], Worker[Result]], model: Any
    ) -> AbstractContextManager[Engine[Result]]:
        """The engine, for as long as the block lasts.

        Args:
            start: Loads ``model`` and makes a worker. Ray sends it to each of its own.
            model: A ``ModelSource`` or, on this machine, a loaded model.
        """
        if self.engine == "local":
            return nullcontext(start(model))
        from spectral_trust.jobs.cluster import ray_engine
        from spectral_trust.models.loading import as_settings

        if hasattr(model, "named_parameters"):
            raise InputError("Ray's workers load the model themselves; give its name or folder")
        return ray_engine(as_settings(model), start, self.workers, self.address)
