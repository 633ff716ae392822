"""The head that says which words of a response its context lacks."""

from bisect import bisect
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from torch import Tensor

from spectral_trust.features.states import TokenStates, read_states
from spectral_trust.heads.head import Comparison, Fit, Fitting, Method, Reader, Rounds
from spectral_trust.heads.token_head import TokenHead, marked_words
from spectral_trust.heads.verdict import Sentence, Verdict
from spectral_trust.models import Model, Tokenizer
from spectral_trust.precision import without_autocast
from spectral_trust.statistics.measures import Array, expit
from spectral_trust.statistics.thresholds import Calibration
from spectral_trust.words.network import Projection, Scales, Weights, WordNetwork, raw_odds
from spectral_trust.words.reader import ResponseReader
from spectral_trust.words.responses import LabelledResponse, ReadResponse

if TYPE_CHECKING:
    from spectral_trust.features.store import Features


@dataclass(frozen=True)
class WordHead(TokenHead[ReadResponse]):
    """Fitted ``weights`` on a frozen causal model, which need not have written the responses."""

    kind = "words"
    methods = (
        Method("hybrid", "Hybrid detector", "Attention, hidden states and word matches.", "hybrid"),
        Method(
            "attention", "Attention only", "The reader's attention.", "attention", ["attention"]
        ),
    )

    weights: Weights

    @staticmethod
    def reader(
        model: Model, tokenizer: Tokenizer, batch_size: int, max_length: int | None
    ) -> Reader[ReadResponse]:
        """It needs no fitted weight, so any causal model can make features for this head."""
        return ResponseReader(model, tokenizer, batch_size, max_length)

    @without_autocast()
    def judge(self, state: ReadResponse, calibration: Calibration) -> Verdict:
        """No sentence is less doubtful than a mark in it, and neither more so than the response."""
        weights = self.weights
        raw = raw_odds(weights.networks, weights.probe, weights.projection(state))
        tokens, by_sentence, whole = weights.scales(raw)
        probability, marks = float(calibration.probability(whole)), []
        if flagged := bool(calibration.flagged(probability)):
            places = state.text, state.sentences, state.offsets.tolist()
            marks = [
                replace(mark, probability=min(mark.probability, probability))
                for mark in marked_words(*places, expit(tokens), weights.word_threshold)
            ]
        chances = np.minimum(expit(by_sentence.astype(float)), probability).tolist()
        starts = [start for start, _ in state.sentences]
        for mark in marks:
            sentence = bisect(starts, mark.start) - 1
            chances[sentence] = max(chances[sentence], mark.probability)
        evidence = state.evidence or (None for _ in chances)
        sentences = [
            Sentence(start, end, chance, source)
            for (start, end), chance, source in zip(state.sentences, chances, evidence, strict=True)
        ]
        return Verdict(state.text, probability, flagged, marks, sentences, list(state.unchecked))

    @staticmethod
    def pack(state: ReadResponse) -> TokenStates:
        """All but the evidence."""
        tensors = {**state.features, "offsets": state.offsets, "owners": state.owners}
        return TokenStates(state.text, tensors, {"sentences": state.sentences})

    @staticmethod
    def unpack(stored: TokenStates) -> ReadResponse:
        """The places are copied, since they outlive the features."""
        features = dict(stored.tensors)
        offsets, owners = features.pop("offsets").clone(), features.pop("owners").clone()
        return ReadResponse(stored.response, features, offsets, owners, stored.about["sentences"])

    def to_stored(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """The projection and the networks are in half precision."""
        weights = self.weights
        halved = {
            "centres": weights.projection.centres,
            "matrices": weights.projection.matrices,
            **{f"network{i}": network.state_dict() for i, network in enumerate(weights.networks)},
        }
        tensors = {
            f"{part}.{name}": tensor.half()
            for part, named in halved.items()
            for name, tensor in named.items()
        }
        tensors |= {f"scales.{name}": tensor for name, tensor in vars(weights.scales).items()}
        about = {
            "inputs": list(weights.projection.matrices),
            "networks": len(weights.networks),
            "word_threshold": weights.word_threshold,
        }
        return about, {name: x.numpy() for name, x in (tensors | {"probe": weights.probe}).items()}

    @classmethod
    def from_stored(cls, about: Mapping[str, Any], arrays: Mapping[str, Array]) -> Self:
        """The head that ``to_stored`` described."""
        tensors = {name: torch.tensor(array).float() for name, array in arrays.items()}

        def part(name: str) -> dict[str, Tensor]:
            start = f"{name}."
            return {k.removeprefix(start): x for k, x in tensors.items() if k.startswith(start)}

        matrices = {name: tensors[f"matrices.{name}"] for name in about["inputs"]}
        sizes = {name: matrix.shape[1] for name, matrix in matrices.items()}
        with torch.random.fork_rng([]):  # a new network draws weights from the caller's generator
            networks = [WordNetwork(sizes).eval() for _ in range(about["networks"])]
        for index, network in enumerate(networks):
            network.load_state_dict(part(f"network{index}"))
        projection, scales = Projection(part("centres"), matrices), Scales(**part("scales"))
        return cls(Weights(projection, networks, tensors["probe"], scales, about["word_threshold"]))

    @classmethod
    def fit(cls, rows: "Features", fitting: Fitting) -> Fit:
        """A network for each fold; ``hybrid`` unless ``attention`` is asked for."""
        from spectral_trust.words.training import fit_weights

        family = "+".join(fitting.families) or "hybrid"
        weights, odds, own = fit_weights(_labelled(rows), family, fitting.seed, fitting.progress)
        return Fit(cls(weights), family, odds, unscaled=own)

    @classmethod
    def compare(cls, rounds: Rounds, fitting: Fitting) -> Comparison:
        """Too few spans are refused at once, and not in the first round that lacks them."""
        from spectral_trust.words.training import NETWORKS, require_enough

        require_enough(_labelled(rounds.judged), 2 * NETWORKS if rounds.is_cross_validation else 2)
        return super().compare(rounds, fitting)


def _labelled(rows: "Features") -> list[LabelledResponse]:
    columns = rows.states, rows.labels.tolist(), rows.spans, rows.groups.tolist()
    return [
        LabelledResponse(partial(_read, path), label, spans, group)
        for path, label, spans, group in zip(*columns, strict=True)
    ]


def _read(path: Path) -> ReadResponse:
    return WordHead.unpack(read_states(path))
