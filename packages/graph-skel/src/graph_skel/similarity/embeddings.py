"""Sentence embeddings of labels, kept on disk so that a second run loads no model."""

import functools
import hashlib
import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from graph_skel.columns import Floats
from graph_skel.errors import SetupError
from graph_skel.files import cache_folder, check_model_folder, write_atomically

DEFAULT_EMBEDDING_MODEL = "sentence-transformers/all-MiniLM-L6-v2"

logger = logging.getLogger(__name__)


def embed_labels(labels: Sequence[str], model_name: str = DEFAULT_EMBEDDING_MODEL) -> Floats:
    """One unit vector for each label, ``(n, d)``.

    ``model_name`` is a sentence-transformers model on the Hugging Face Hub, or a folder.
    """
    if not labels:
        return np.zeros((0, 0))
    paths = _cache_paths(labels, model_name)
    vectors = {label: v for label, path in paths.items() if (v := _load(path)) is not None}
    if missing := [label for label in paths if label not in vectors]:
        fresh = _model(model_name).encode(
            missing, normalize_embeddings=True, show_progress_bar=False
        )
        vectors.update(zip(missing, fresh.astype(np.float32), strict=True))
        try:
            for label in missing:
                write_atomically(paths[label], safetensors.numpy.save({"vector": vectors[label]}))
        except OSError as error:
            logger.warning("embeddings are not being cached: %s", error)
    return np.array([vectors[label] for label in labels], dtype=np.float64)


def embedding_similarity(
    labels: Sequence[str], model_name: str = DEFAULT_EMBEDDING_MODEL
) -> Floats:
    """Cosines between the labels' embeddings, ``(n, n)``."""
    vectors = embed_labels(labels, model_name)
    return vectors @ vectors.T


def _cache_paths(labels: Sequence[str], model_name: str) -> dict[str, Path]:
    model: list[object] = [model_name]
    if (local := Path(model_name)).is_dir():
        # A folder's name says nothing about its weights, which may have been trained since.
        model = [
            str(local.resolve()),
            max(f.stat().st_mtime_ns for f in [local, *local.rglob("*")]),
        ]
    folder = cache_folder("embeddings")
    keys = {label: json.dumps([model, label]).encode() for label in labels}
    return {
        label: folder / f"{hashlib.sha256(key).hexdigest()}.safetensors"
        for label, key in keys.items()
    }


def _load(path: Path) -> NDArray[np.float32] | None:
    try:
        return safetensors.numpy.load(path.read_bytes())["vector"]
    except (OSError, safetensors.SafetensorError):
        return None


@functools.lru_cache(maxsize=1)
def _model(name: str) -> Any:
    from sentence_transformers import SentenceTransformer

    try:
        check_model_folder(name)
        # A few dozen short labels take less time on the CPU than a GPU takes to start.
        return SentenceTransformer(name, device="cpu")
    except (OSError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise SetupError(f"cannot load the embedding model {name!r}: {cause}") from error
