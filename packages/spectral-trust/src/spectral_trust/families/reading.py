"""What a family is given: one exchange's attention and its graphs, or its answer as a whole."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from spectral_trust.families.words import Words
from spectral_trust.metrics.formulas import Array

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Reading:
    """One exchange of T tokens, the last R of them the answer, in L layers of H heads.

    A token's *own row* is its attention as a query. Its *choosing row* is the row of the token
    before it, from which the model picked it. Tensors are float32, and shared between families:
    do not change them. The last four are ``None`` unless some family lists them in ``needs``.
    """

    words: Words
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
class Answer:
    """The tokens of one exchange and, where a family needs ``logits``, the model's confidence."""

    prompt_ids: Sequence[int]
    ids: Sequence[int]
    values: Sequence[range] = ()  # where in ids each argument of a tool call has its value
    log_probability: Array | None = None  # (R,): of each token of the answer
    entropy: Array | None = None  # (R,): of the distribution that it was chosen from, in nats


def answer_graph(within: "Tensor") -> "Tensor":
    """Attention among the answer, ``(..., R, R)``, as a graph of at least two nodes.

    An answer of one token gains an unconnected node, so that its metrics exist and are 0.
    """
    from torch.nn.functional import pad

    return within if within.shape[-1] > 1 else pad(within, (0, 1, 0, 1))


def eigenvalues_of(graphs: Sequence["Tensor"]) -> list[Array]:
    """The normalised Laplacian's spectrum of each graph, ``(..., n, n) -> (..., n)``."""
    from spectral_trust.metrics.heads import graph_spectra

    return [values.numpy(force=True) for values in graph_spectra(graphs)]
