"""circuit-tracer's feature files: an index of offsets, and a file of records for each layer."""

import gzip
import zlib
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec

from graph_skel.columns import Evidence
from graph_skel.errors import GraphSkelError
from graph_skel.evidence.records import summarise
from graph_skel.formats.numbering import Feature

INDEX = "index.json.gz"
MAX_RECORD_BYTES = 64 * 2**20
CONCURRENT_READS = 8

_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


class FeatureStoreError(GraphSkelError):
    """A feature store is damaged or out of reach."""


class _Layer(msgspec.Struct):
    filename: str
    offsets: list[int]


class _Text(msgspec.Struct):
    tokens: list[str]
    tokens_acts_list: list[float]


class _Quantile(msgspec.Struct):
    examples: list[_Text]


class _Record(msgspec.Struct):
    examples_quantiles: list[_Quantile] = []
    top_logits: list[str] = []
    bottom_logits: list[str] = []


def read_features(
    name: str, index: Path, read: Callable[[str, int, int], bytes], features: Collection[Feature]
) -> dict[Feature, Evidence]:
    """Evidence for ``features`` from the store called ``name``, given its ``index`` file.

    ``read(filename, start, stop)`` gives those bytes of one of the store's other files.
    """

    def evidence(feature: Feature) -> Evidence:
        layer = layers.get(feature.layer)
        span = layer.offsets[feature.number : feature.number + 2] if layer else []
        if not layer or len(span) < 2 or span[0] >= span[1]:
            return Evidence()
        return _decode(read(Path(layer.filename).name, span[0], span[1]))

    try:
        layers = _layers(gzip.decompress(index.read_bytes()), {f.layer for f in features})
        with ThreadPoolExecutor(CONCURRENT_READS) as pool:
            return dict(zip(features, pool.map(evidence, features), strict=True))
    except (msgspec.DecodeError, zlib.error, gzip.BadGzipFile, EOFError) as error:
        raise FeatureStoreError(f"{name}: the feature store is damaged ({error})") from None


def _layers(index: bytes, wanted: set[int]) -> dict[int, _Layer]:
    """Only the wanted layers, since an index can hold millions of offsets."""
    entries = msgspec.json.decode(index, type=dict[str, msgspec.Raw] | list[msgspec.Raw])
    if isinstance(entries, list):
        entries = {str(layer): entry for layer, entry in enumerate(entries)}
    return {
        layer: msgspec.json.decode(entries[str(layer)], type=_Layer)
        for layer in wanted
        if str(layer) in entries
    }


def _decode(record: bytes) -> Evidence:
    """A record is its length in four little-endian bytes, then compressed JSON."""
    packed = record[4 : 4 + int.from_bytes(record[:4], "little")]
    text = zlib.decompressobj(_GZIP_OR_ZLIB).decompress(packed, MAX_RECORD_BYTES)
    fields = msgspec.json.decode(text, type=_Record)
    texts = [text for quantile in fields.examples_quantiles for text in quantile.examples]
    firing = [(text.tokens, text.tokens_acts_list) for text in texts]
    return summarise(firing, fields.top_logits, suppresses=fields.bottom_logits)
