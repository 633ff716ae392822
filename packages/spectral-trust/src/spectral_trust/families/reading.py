"""What a family is given: one exchange's attention and its graphs, or its answer as a whole."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from spectral_trust.families.words import Words
from spectral_trust.metrics.formulas import Array
from spectral_trust.padding import stacked

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True, kw_only=True)
class _Attention:
    within: "Tensor"  # (L, H, R, R): own rows, on the answer
    first: "Tensor"  # (L, H, R): own row, on the first token
    prompt: "Tensor"  # (L, H, R): own row, summed over the prompt
    strongest: "Tensor"  # (L, H, R): own row's largest weight in the prompt
    relevant: "Tensor"  # (L, H, R): own row, weighted by words.relevance
    taken: "Tensor"  # (L, H, R): choosing row, weighted by words.relevance, on words.taken
    copied: "Tensor"  # (L, H, R): choosing row, on the same token in the prompt
    rows: "Tensor | None" = None  # (L, H, R, T): own rows, whole
    column_sums: "Tensor | None" = None  # (L, H, T): attention received from all T rows
    diagonal: "Tensor | None" = None  # (L, H, T): comes with column_sums
    hidden: "Tensor | None" = None  # (L, R, d): the residual stream after each layer


@dataclass(frozen=True)
class Reading(_Attention):
    """One exchange of T tokens, the last R of them the answer, in L layers of H heads.

    A token's *own row* is its attention as a query. Its *choosing row* is the row of the token
    before it, from which the model picked it. Tensors are float32, and shared between families:
    do not change them. ``rows``, ``column_sums``, ``diagonal`` and ``hidden`` are ``None`` unless
    some family lists them in ``needs``.
    """

    words: Words

    @property
    def start(self) -> int:
        """The length of the prompt, T - R."""
        return len(self.words.keys) - self.within.shape[-1]

    def mean_received(self) -> "Tensor":
        """The mean attention to each token from itself and those after it, ``(L, H, T)``."""
        assert self.column_sums is not None
        later = self.column_sums.new_ones(self.column_sums.shape[-1]).cumsum(0).flip(0)
        return self.column_sums / later


@dataclass(frozen=True)
class Readings(_Attention, Sequence[Reading]):
    """A ``Reading`` for each of B exchanges, and the same tensors with the batch as a first axis.

    Those are padded on the right: ``within`` with zeros, and the others with any finite number.
    """

    words: Sequence[Words]

    def __len__(self) -> int:
        return len(self.words)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[at] for at in range(len(self))[index]]
        words, tensors = self.words[index], vars(self).items()
        sizes = len(words.news), len(words.keys)
        own = {k: cut(k, x[index], *sizes) for k, x in tensors if k != "words" and x is not None}
        return Reading(words, **own)

    @property
    def counts(self) -> list[int]:
        """Each answer's number of tokens."""
        return [len(words.news) for words in self.words]

    def by_token(self, values: Callable[[Words], Array]) -> "Tensor":
        """Each exchange's ``values`` for its tokens, as ``(B, 1, 1, tokens)`` padded with zeros."""
        from spectral_trust.transfers import to_device

        padded = stacked([np.asarray(values(words), np.float32) for words in self.words])
        return to_device(padded[:, None, None], self.within.device)

    def in_answer(self) -> "Tensor":
        """1 for a token of the answer and 0 for padding, ``(B, 1, 1, R)``."""
        return self.by_token(lambda words: np.ones(len(words.news)))

    def mean_received(self) -> "Tensor":
        """As for a ``Reading``, ``(B, L, H, T)``, with minus infinity for padding."""
        assert self.column_sums is not None
        later = self.by_token(lambda words: np.arange(len(words.keys), 0, -1))
        return (self.column_sums / later).masked_fill_(later == 0, -np.inf)

    def graphs(self, padded: "Tensor", added: int = 0) -> list["Tensor"]:
        """Each exchange's part of graphs on the answer and ``added`` nodes before it.

        A graph of one node gains an unconnected one, so that its metrics exist and are 0.
        """
        from torch.nn.functional import pad

        padded = padded if padded.shape[-1] > 1 else pad(padded, (0, 1, 0, 1))
        sizes = (max(count + added, 2) for count in self.counts)
        return [graph[..., :size, :size] for graph, size in zip(padded, sizes, strict=True)]


def cut(name: str, tensor: "Tensor", answer: int, whole: int) -> "Tensor":
    """The tensor that a ``Reading`` calls ``name``, up to these numbers of tokens."""
    sizes = {
        "within": (answer, answer),
        "rows": (answer, whole),
        "hidden": (answer, None),
        "column_sums": (whole,),
        "diagonal": (whole,),
    }
    index: Any = (..., *map(slice, sizes.get(name, [answer])))
    return tensor[index]


@dataclass(frozen=True)
class Answer:
    """The tokens of one exchange and, where a family needs ``logits``, the model's confidence."""

    prompt_ids: Sequence[int]
    ids: Sequence[int]
    values: Sequence[range] = ()  # where in ids each argument of a tool call has its value
    log_probability: Array | None = None  # (R,): of each token of the answer
    entropy: Array | None = None  # (R,): of the distribution that it was chosen from, in nats


def eigenvalues_of(graphs: Sequence["Tensor"]) -> list[Array]:
    """The normalised Laplacian's spectrum of each graph, ``(..., n, n) -> (..., n)``."""
    from spectral_trust.metrics.heads import graph_spectra
    from spectral_trust.transfers import to_host

    return [values.numpy() for values in to_host(graph_spectra(graphs))]
