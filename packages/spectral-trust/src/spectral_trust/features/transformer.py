"""Feature families as a step of a scikit-learn ``Pipeline``."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from spectral_trust.errors import InputError, map_batch
from spectral_trust.families.catalogue import DEFAULT_FAMILIES, as_families
from spectral_trust.families.family import Family
from spectral_trust.features.extraction import Extractor, loaded_model
from spectral_trust.features.parts import row_key
from spectral_trust.features.reduction import Extracted
from spectral_trust.jobs.batcher import Batcher
from spectral_trust.jobs.resuming import plan_chunks
from spectral_trust.tables.columns import Columns
from spectral_trust.tables.records import TableLike
from spectral_trust.tables.rows import Row, read_exchanges, read_rows


class _Memory:
    """A loaded model, and the features that it has computed, by family and row."""

    def __init__(self, source: Any, tokenizer: Any) -> None:
        self.source, self.given_tokenizer = source, tokenizer
        self.loaded: tuple[Any, Any] | None = None
        self.rows: dict[tuple[tuple[Family, ...], str], Extracted] = {}


class FeatureTransformer(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Turns a table of prompts and responses into a matrix of features. It learns nothing.

    Its clones share the model and remember each row's features, so cross-validation and grid
    search run the model once for each row. Make a new one after changing the model's weights.

    Args:
        model: A loaded model, or a name, a folder or ``ModelSettings`` to load one by.
        tokenizer: A loaded model's tokenizer; by default it is loaded by the model's name.
        families: Names of built-in families, and ``Family`` objects. By default, those of the
            default detector, which read only attention.
        columns: The table's column names, where they are not the usual ones.
        batch_size: The most rows in one forward pass.
    """

    def __init__(
        self,
        model: Any,
        tokenizer: Any = None,
        *,
        families: Iterable[str | Family] | None = None,
        columns: Columns | None = None,
        batch_size: int = 8,
    ) -> None:
        self.model, self.tokenizer, self.families = model, tokenizer, families
        self.columns, self.batch_size = columns, batch_size
        self._memory = _Memory(model, tokenizer)

    def __sklearn_clone__(self) -> Self:
        clone = copy.copy(self)  # scikit-learn's own clone would copy the model's weights
        clone.__dict__.pop("feature_names_", None)
        return clone

    def fit(self, X: TableLike, y: object = None) -> Self:
        """Find the features' names from the first row of the table ``X``. ``y`` is unused."""
        [first] = self._extracted(read_rows(X, self.columns, labels=False)[:1])
        self.feature_names_ = [
            _name(family.name, *column)
            for family in self._families()
            for column in family.columns(
                first.layers, first.heads, len(first.features[family.name])
            )
        ]
        return self

    def transform(self, X: TableLike) -> NDArray[np.float32]:
        """The features of ``X``, a DataFrame or a list of dicts, ``(rows, features)``.

        A row that cannot have features raises ``InputError``, since a pipeline cannot skip one.
        """
        check_is_fitted(self)
        names = [family.name for family in self._families()]
        rows = self._extracted(read_rows(X, self.columns, labels=False))
        return np.stack([np.concatenate([row.features[name] for name in names]) for row in rows])

    def get_feature_names_out(self, input_features: object = None) -> NDArray[np.object_]:
        """Each column's name, such as ``lookback.L3.H7.ratio``: family, layer, head and metric."""
        check_is_fitted(self)
        return np.array(self.feature_names_, object)

    def _families(self) -> tuple[Family, ...]:
        usual = [family for family in DEFAULT_FAMILIES if family.kind == "attention"]
        return tuple(as_families(self.families or usual))

    def _extracted(self, rows: Sequence[Row]) -> list[Extracted]:
        if self._memory.source != self.model or self._memory.given_tokenizer is not self.tokenizer:
            self._memory = _Memory(self.model, self.tokenizer)
        memory, families = self._memory, self._families()
        memory.loaded = memory.loaded or loaded_model(self.model, self.tokenizer)
        extractor = Extractor(*memory.loaded, families, Batcher(self.batch_size))
        new = [row for row in rows if (families, row_key(row)) not in memory.rows]
        for chunk in ([new[at] for at in positions] for positions in plan_chunks(new)):
            for row, result in zip(chunk, map_batch(extractor, read_exchanges(chunk)), strict=True):
                if not isinstance(result, Extracted):
                    raise InputError(f"row {row.number} has no features: {result}")
                memory.rows[families, row_key(row)] = result
        return [memory.rows[families, row_key(row)] for row in rows]


def _name(family: str, layer: int | None, head: int | None, metric: str) -> str:
    places = [f"{mark}{at}" for mark, at in (("L", layer), ("H", head)) if at is not None]
    return ".".join([family, *places, metric])
