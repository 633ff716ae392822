"""Sources of evidence: circuit-tracer's feature files, here or on the Hub, and Neuronpedia."""

import textwrap
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from graph_skel.columns import Evidence
from graph_skel.errors import GraphSkelError, OptionError, SetupError
from graph_skel.evidence.feature_files import INDEX, FeatureStoreError, read_features
from graph_skel.evidence.records import MAX_EXAMPLES, FeatureStore, summarise
from graph_skel.files import as_path
from graph_skel.formats.numbering import Feature
from graph_skel.formats.provenance import Repository, parse_repository, repository_of, source_set_of
from graph_skel.graph import AttributionGraph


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
            raise OptionError(f"--features: {folder} has no {INDEX}, so it is no feature store")
        return FolderStore(folder)
    if isinstance(source, str) and parse_repository(source):
        return HubStore(source)
    raise OptionError(
        f'--features: "{source}" is not a folder, an owner/repository, "hub" or "neuronpedia"'
    )


def neuronpedia_store(
    graph: AttributionGraph, features: Collection[Feature]
) -> dict[Feature, Evidence]:
    """Dashboards of the source set that the graph names."""
    from graph_skel.neuronpedia.client import Neuronpedia
    from graph_skel.neuronpedia.features import fetch_dashboards

    if not ((source := source_set_of(graph)) and source.model):
        raise OptionError(
            f"{graph.name} does not name its features on Neuronpedia (metadata.scan and "
            "metadata.feature_details.neuronpedia_source_set); try --features hub"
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
        raise OptionError(f"{graph.name} names no repository; give --features OWNER/REPOSITORY")
