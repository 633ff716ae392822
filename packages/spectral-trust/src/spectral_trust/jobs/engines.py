"""Running a model over chunks of a table's rows, on this machine or on Ray."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeAlias, TypeVar

from spectral_trust.errors import InputError
from spectral_trust.models.identity import ModelIdentity
from spectral_trust.tables.rows import Row

Result = TypeVar("Result")
Chunks: TypeAlias = Sequence[Sequence[Row]]


class Engine(Protocol[Result]):
    """Where the model runs."""

    @property
    def identity(self) -> ModelIdentity:
        """The model that was loaded there."""

    def run(self, chunks: Chunks) -> Iterator[tuple[int, list[Result]]]:
        """Each chunk's position and a result for each of its rows, in any order."""


@dataclass(frozen=True)
class Worker(Generic[Result]):
    """One loaded model and what it computes: the local engine, and each of Ray's workers."""

    identity: ModelIdentity
    compute: Callable[[Sequence[Row]], list[Result]]

    def run(self, chunks: Chunks) -> Iterator[tuple[int, list[Result]]]:
        """Each chunk's position and a result for each of its rows."""
        return enumerate(map(self.compute, chunks))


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
