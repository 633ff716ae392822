"""The folder of token features: an index of the rows, and one safetensors file for each.

A file is named after its row's content, so a rerun computes only new or changed rows.
"""

import json
import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from spectral_trust.checking.responses import LabelledResponse, ReadResponse
from spectral_trust.errors import InputError
from spectral_trust.exchange import Exchange
from spectral_trust.features.manifest import WORD_INDEX, Folders
from spectral_trust.features.passages import joined_by_passage, joined_by_prompt
from spectral_trust.files import json_text, write_file
from spectral_trust.fingerprints import digest
from spectral_trust.models.identity import ModelIdentity
from spectral_trust.tables.cells import is_list_of

FORMAT_VERSION = 1


def holds_words(folder: str | os.PathLike[str]) -> bool:
    """Whether ``folder`` holds token features."""
    return Path(folder, WORD_INDEX).is_file()


def content_key(model: ModelIdentity, exchange: Exchange) -> str:
    """A fingerprint of all that a row's token features depend on."""
    return digest(
        [model.to_json(), sorted(exchange.passages), exchange.question, exchange.response]
    )


def row_path(folder: Path, key: str) -> Path:
    """Where the features of the row with that key lie."""
    return folder / "rows" / f"{int(key, 16):016x}.safetensors"


def write_row(folder: Path, key: str, read: ReadResponse) -> None:
    """Store one response's features."""
    from safetensors.torch import save

    about = {"key": key, "text": read.text, "sentences": read.sentences}
    tensors = {**read.features, "offsets": read.offsets, "owners": read.owners}
    contiguous = {name: tensor.contiguous() for name, tensor in tensors.items()}
    write_file(row_path(folder, key), save(contiguous, {"response": json.dumps(about)}))


def read_row(folder: Path, key: str) -> ReadResponse:
    """The response that ``write_row`` stored."""
    from safetensors import SafetensorError, safe_open

    path = row_path(folder, key)
    try:
        with safe_open(path, "pt") as file:
            about = json.loads(file.metadata()["response"])
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if about["key"] == key:
            # Copies, since these outlive the features and would keep the whole file mapped.
            offsets, owners = tensors.pop("offsets").clone(), tensors.pop("owners").clone()
            return ReadResponse(about["text"], tensors, offsets, owners, about["sentences"])
    except (SafetensorError, FileNotFoundError, KeyError, TypeError, ValueError):
        pass
    raise InputError(f"{path} is missing or damaged; delete it and run `gsp-cli features` again")


def write_index(
    folder: Path, model: ModelIdentity, rows: Sequence[Mapping[str, Any]] | None
) -> None:
    """Record the folder's reader and its rows, which are ``None`` while a run is unfinished."""
    index = {"format_version": FORMAT_VERSION, "model": model.to_json(), "rows": rows}
    write_file(folder / WORD_INDEX, json_text(index))


def read_index(folder: Path) -> tuple[ModelIdentity, list[dict[str, Any]] | None]:
    """What ``write_index`` recorded."""
    if not holds_words(folder):
        raise InputError(f"{folder} holds no features of words; run `gsp-cli features --words`")
    try:
        index = json.loads((folder / WORD_INDEX).read_bytes())
        if index["format_version"] <= FORMAT_VERSION:
            return ModelIdentity.from_json(index["model"]), index["rows"]
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{folder / WORD_INDEX} is damaged") from error
    raise InputError(f"{folder} is from a later release; upgrade spectral-trust to read it")


def load_labelled(folders: Folders) -> tuple[ModelIdentity, list[LabelledResponse]]:
    """The one reader of ``folders``, and their labelled rows.

    Groups with the same context become one, and so do rows without a group that share a passage.
    """
    given = [folders] if isinstance(folders, str | os.PathLike) else folders
    if not (isinstance(given, Sequence) and is_list_of(list(given), str | os.PathLike)):
        raise InputError(f"expected one or more folders of features, not {folders!r}")
    models, labelled = [], []
    for folder in dict.fromkeys(map(Path, given)):
        model, rows = read_index(folder)
        models.append(model)
        models[0].require(model, str(given[0]))
        if rows is None:
            raise InputError(f"{folder} is unfinished; run `gsp-cli features` again")
        labelled += [(folder, row) for row in rows if row["label"] is not None]
    if not labelled:
        raise InputError(f"{given[0]} has no labelled row; the table needs a column of spans")
    groups = joined_by_passage(
        np.array([row["group"].lower() for _, row in labelled]),
        [np.array(row["sentences"], np.int64) for _, row in labelled],
    )
    groups = joined_by_prompt(groups, np.array([row["context"] for _, row in labelled]))
    return models[0], [
        LabelledResponse(
            partial(read_row, folder, row["key"]),
            *(row["label"], row["spans"], str(group), row["id"], row["task"]),
            context=row["context"],
        )
        for (folder, row), group in zip(labelled, groups, strict=True)
    ]
