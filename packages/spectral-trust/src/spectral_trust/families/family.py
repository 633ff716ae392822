"""A feature family: its name, what it needs of a forward pass, and its function."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, NamedTuple, get_args

from spectral_trust.errors import InputError

Kind = Literal["attention", "hybrid", "baseline"]
Resolution = Literal["head", "layer", "answer"]
Need = Literal["rows", "column_sums", "hidden", "logits", "question", "last_line"]


class FeatureName(NamedTuple):
    """What one number of a family describes. ``None`` means all layers, or all heads."""

    layer: int | None
    head: int | None
    metric: str


@dataclass(frozen=True)
class Family:
    """A named group of features, and how to compute them.

    Args:
        name: Letters, digits and underscores; the family's column in a folder of features.
        compute: For ``per="head"``, maps the ``Reading`` of one exchange in L layers of H heads
            to ``(L, H, k)`` numbers; for ``"layer"``, to ``(L, k)``. It may be called several
            times, for consecutive runs of layers. For ``"answer"``, it maps an ``Answer`` to
            ``(k,)``. It returns a tensor, an array or, to be traced back to tokens, ``Pooled``.
        metrics: The names of the k numbers. Without them the numbers are counted.
        kind: ``attention`` if it reads attention alone, ``hybrid`` if hidden states too, and
            ``baseline`` if no attention. The default detector stacks the first kind only.
        per: Whether each head, each layer or the whole answer has k numbers.
        needs: What must be gathered beyond the usual: ``rows``, ``column_sums`` or ``hidden``
            in a ``Reading``, ``logits`` in an ``Answer``, and ``question`` for ``Reading.words``.
            ``last_line`` is ``question`` as version 1 guessed it, from the prompt's end.
        version: Raise it when the formula changes, so that old and new numbers never mix.
        title: The name in reports.
        published: Whether it is a method from the literature.
        batched: ``compute`` takes ``Readings``, a sequence of them, and returns a result for each:
            a list, or one tensor or ``Pooled`` with the batch as its first axis.
        across_layers: Applied to the values of all layers once they are known.

    >>> sink = Family("first_token", lambda reading: reading.first.mean(-1), ["mean"])
    >>> sink.columns(layers=[0], heads=2, width=2)[1]
    FeatureName(layer=0, head=1, metric='mean')
    """

    name: str
    compute: Callable[[Any], Any]
    metrics: Sequence[str] = ()
    _: KW_ONLY
    kind: Kind = "attention"
    per: Resolution = "head"
    needs: Collection[Need] = ()
    version: int = 1
    title: str = ""
    published: bool = False
    batched: bool = False
    across_layers: Callable[[Any], Any] | None = None

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z]\w*", str(self.name)):
            raise InputError(f"a family is named {self.name!r}; use letters, digits and _")
        if not callable(self.compute):
            raise InputError(f"family {self.name}: compute must be a function")
        for field in ("metrics", "needs"):
            value = getattr(self, field)
            object.__setattr__(self, field, (value,) if isinstance(value, str) else tuple(value))
        object.__setattr__(self, "title", self.title or self.name)
        choices = [(self.kind, Kind), (self.per, Resolution), *((n, Need) for n in self.needs)]
        for value, allowed in choices:
            if value not in get_args(allowed):
                expected = ", ".join(get_args(allowed))
                raise InputError(f"family {self.name}: {value!r} is not one of {expected}")
        if self.kind == "attention" and {"hidden", "logits"} & {*self.needs}:
            raise InputError(f'family {self.name} reads more than attention; give kind="hybrid"')

    @property
    def per_head(self) -> bool:
        """Whether its features are laid out as layer, head, metric."""
        return self.per == "head"

    def columns(self, layers: Sequence[int], heads: int, width: int) -> list[FeatureName]:
        """Name each of ``width`` flat features, for a model of these ``layers`` and ``heads``."""
        places: list[tuple[int | None, int | None]] = [(None, None)]
        if self.per == "head":
            places = [(layer, head) for layer in layers for head in range(heads)]
        elif self.per == "layer":
            places = [(layer, None) for layer in layers]
        if width % len(places) or (self.across_layers and not self.metrics):
            places = [(None, None)]  # the layers were mixed or thinned out
        count = width // len(places)
        metrics = self.metrics if len(self.metrics) == count else list(map(str, range(count)))
        return [FeatureName(*place, metric) for place in places for metric in metrics]
