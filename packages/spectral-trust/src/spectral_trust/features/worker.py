"""One loaded model that turns chunks of rows into Parquet: the same here and on a Ray worker."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from spectral_trust.families.family import Family
from spectral_trust.features.extraction import Extractor
from spectral_trust.features.parts import encode_part
from spectral_trust.jobs.batcher import Batcher
from spectral_trust.models import Model, Tokenizer
from spectral_trust.models.identity import identify
from spectral_trust.tables.rows import Row


@dataclass(frozen=True)
class Job:
    """What to compute for each row, and within which limits."""

    families: Sequence[Family]
    batch_size: int
    max_length: int | None


class Worker:
    """Does ``job`` with a loaded model."""

    def __init__(self, model: Model, tokenizer: Tokenizer, job: Job) -> None:
        self.identity = identify(model, tokenizer)
        batcher = Batcher(job.batch_size)
        self.extract = Extractor(model, tokenizer, job.families, batcher, job.max_length)

    def parts(self, chunks: Mapping[int, Sequence[Row]]) -> Iterator[tuple[int, bytes]]:
        """Each chunk's number and its Parquet bytes."""
        for index, rows in chunks.items():
            yield index, encode_part(rows, self.extract(rows))
