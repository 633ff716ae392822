"""One response as the head sees it: each token's features, and where tokens and sentences lie."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from torch import Tensor

from spectral_trust.heads.verdict import Evidence
from spectral_trust.text.claims import Unchecked
from spectral_trust.text.sentences import Range


@dataclass(frozen=True)
class ReadResponse:
    """A response of ``T`` tokens, after the reader has seen it beside its context.

    Attributes:
        text: The response.
        features: ``(T, features)`` for each family.
        offsets: Each token's characters in ``text``, ``(T, 2)``.
        owners: Each token's sentence, ``(T,)``.
        sentences: Each sentence's characters.
        evidence: The statement that each sentence relied on most. It is not stored in folders.
        unchecked: The parts of ``text`` that the reader was not shown. Nor are they stored.
    """

    text: str
    features: Mapping[str, Tensor]
    offsets: Tensor
    owners: Tensor
    sentences: Sequence[Range]
    evidence: Sequence[Evidence] = ()
    unchecked: Sequence[Unchecked] = ()

    def covered(self, spans: Sequence[Sequence[int]]) -> Tensor:
        """Whether each token overlaps one of the ``[start, end]`` character ``spans``, ``(T,)``."""
        covered = self.owners.new_zeros(len(self.owners)).bool()
        for start, end in spans:
            covered |= (self.offsets[:, 1] > start) & (self.offsets[:, 0] < end)
        return covered


@dataclass(frozen=True)
class LabelledResponse:
    """A response to fit on or to judge by.

    Attributes:
        read: Gives the response as it was read. Its features are large, so they stay on disk.
        label: 1 if some of it is unsupported, else 0.
        spans: The unsupported characters; ``None`` if only the label is known.
        group: Responses of one group stay in one fold.
    """

    read: Callable[[], ReadResponse]
    label: int
    spans: Sequence[Sequence[int]] | None
    group: str
