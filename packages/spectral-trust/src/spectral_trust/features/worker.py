"""One loaded model that turns chunks of rows into Parquet: the same here and on a Ray worker."""

from collections.abc import Iterator, Mapping, Sequence

from spectral_trust.capture import load_model
from spectral_trust.capture.identity import identify
from spectral_trust.config import GSPConfig
from spectral_trust.families.catalogue import DEFAULT_FAMILIES
from spectral_trust.features.extraction import Extractor
from spectral_trust.features.parts import encode_part
from spectral_trust.jobs.batcher import Batcher
from spectral_trust.tables.rows import Row


class Worker:
    """Loads the model that ``config`` names."""

    def __init__(self, config: GSPConfig) -> None:
        model, tokenizer = load_model(config)
        self.identity = identify(model, tokenizer)
        batcher = Batcher(config.batch_size)
        self.extract = Extractor(model, tokenizer, DEFAULT_FAMILIES, batcher, config.max_length)

    def parts(self, chunks: Mapping[int, Sequence[Row]]) -> Iterator[tuple[int, bytes]]:
        """Each chunk's number and its Parquet bytes."""
        for index, rows in chunks.items():
            yield index, encode_part(rows, self.extract(rows))
