"""Sources of evidence: circuit-tracer's feature files, here or on the Hub, and Neuronpedia."""

import gzip
import textwrap
import zlib
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from graph_skel.columns import Evidence
from graph_skel.errors import GraphSkelError, OptionError, SetupError
from graph_skel.evidence.records import MAX_EXAMPLES, FeatureStore, summarise
from graph_skel.files import as_path
from graph_skel.formats.numbering import Feature
from graph_skel.formats.provenance import Repository, parse_repository, repository_of, source_set_of
from graph_skel.graph import AttributionGraph

INDEX = "index.json.gz"
MAX_RECORD_BYTES = 64 * 2**20
CONCURRENT_READS = 8

_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


def open_store(source: str | Path) -> FeatureStore:
    """A source of evidence about features, to give to a pipeline as its ``feature_store``.

    Args:
        source: A folder of circuit-tracer's feature files; a Hugging Face repository of them, in
            circuit-tracer's notation (``gemma``, ``owner/repo``, ``owner/repo/folder@revision``);
            ``"hub"`` for the repository that each graph names; or ``"neuronpedia"``.

    Returns:
        The store. Nothing is read until evidence is needed.
    """
    if source == "neuronpedia":
        return neuronpedia_store
    if source == "hub":
        return HubStore()
    if (folder := as_path(source).expanduser()).is_dir():
        folder = folder / "features" if (folder / "features").is_dir() else folder
        if not (folder / INDEX).is_file():
            raise OptionError(f"{folder} has no {INDEX}, so it is no feature store")
        return FolderStore(folder)
    if isinstance(source, str) and parse_repository(source):
        return HubStore(source)
    raise OptionError(
        f'the feature store "{source}" is not a folder, an owner/repository, "hub" or "neuronpedia"'
    )


def neuronpedia_store(
    graph: AttributionGraph, features: Collection[Feature]
) -> dict[Feature, Evidence]:
    """Dashboards of the source set that the graph names."""
    from graph_skel.neuronpedia.client import Neuronpedia, fetch_dashboards

    if not ((source := source_set_of(graph)) and source.model):
        raise OptionError(
            f"{graph.name} does not name its features on Neuronpedia (metadata.scan and "
            'metadata.feature_details.neuronpedia_source_set); try the store "hub"'
        )
    dashboards = fetch_dashboards(Neuronpedia(), *source, features, MAX_EXAMPLES)
    return {
        Feature(*feature): summarise(
            [(text.tokens, text.values) for text in found.activations],
            found.pos_str,
            next((item.description for item in found.explanations if item.description), ""),
            found.neg_str,
        )
        for feature, found in dashboards.items()
    }


@dataclass(frozen=True)
class FolderStore:
    """A folder with ``index.json.gz`` and the ``.bin`` files that it lists."""

    folder: Path

    def __call__(
        self, graph: AttributionGraph, features: Collection[Feature], /
    ) -> dict[Feature, Evidence]:
        return read_features(str(self.folder), self.folder / INDEX, self._read, features)

    def _read(self, filename: str, start: int, stop: int) -> bytes:
        with (self.folder / filename).open("rb") as file:
            file.seek(start)
            return file.read(stop - start)


@dataclass(frozen=True)
class HubStore:
    """The ``features`` folder of a repository, of which only the needed bytes are fetched."""

    repository: str | None = None
    endpoint: str | None = None

    def __call__(
        self, graph: AttributionGraph, features: Collection[Feature], /
    ) -> dict[Feature, Evidence]:
        from huggingface_hub import hf_hub_download, hf_hub_url
        from huggingface_hub.utils import build_hf_headers, http_stream_backoff  # type: ignore[attr-defined]

        repository, subfolder, revision = self._locate(graph)
        where: dict[str, Any] = {
            "subfolder": f"{subfolder}/features" if subfolder else "features",
            "revision": revision,
            "endpoint": self.endpoint,
        }

        def read(filename: str, start: int, stop: int) -> bytes:
            url = hf_hub_url(repository, filename, **where)
            headers = {**build_hf_headers(), "range": f"bytes={start}-{stop - 1}"}
            with http_stream_backoff("GET", url, headers=headers, timeout=60) as response:
                # Any other answer is an error, or the whole file, which runs to gigabytes.
                if response.status_code != 206:
                    raise OSError(f"status {response.status_code} for a part of {filename}")
                return bytes(response.read())

        try:
            index = Path(hf_hub_download(repository, INDEX, **where))
            return read_features(repository, index, read, features)
        except GraphSkelError:
            raise
        except Exception as error:  # The Hub's network errors have no base class of their own.
            reason = textwrap.shorten(str(error), 200)
            kind = SetupError if self.repository else FeatureStoreError
            raise kind(f"cannot read the features of {repository}: {reason}") from error

    def _locate(self, graph: AttributionGraph) -> Repository:
        if found := parse_repository(self.repository) if self.repository else repository_of(graph):
            return found
        raise OptionError(
            f"{graph.name} names no repository; open the store by its OWNER/REPOSITORY"
        )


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
