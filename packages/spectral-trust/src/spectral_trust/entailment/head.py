"""The head that says whether each sentence follows from its evidence."""

import copy
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from torch import Tensor

from spectral_trust.entailment.loading import identify_encoder, load_encoder
from spectral_trust.entailment.network import STATUSES, Network, Outputs, wrong_odds
from spectral_trust.entailment.reader import ReadAnswer, ReadSentence, SentenceReader
from spectral_trust.entailment.retrieval import Lexicon
from spectral_trust.errors import InputError
from spectral_trust.exchange import Exchange
from spectral_trust.features.states import TokenStates, read_states
from spectral_trust.heads.head import Fit, Fitting, Method, Reader
from spectral_trust.heads.token_head import TokenHead, marked_words
from spectral_trust.heads.verdict import Sentence, Unsupported, Verdict
from spectral_trust.models import Model, Tokenizer
from spectral_trust.models.identity import ModelIdentity
from spectral_trust.precision import without_autocast
from spectral_trust.statistics.measures import Array
from spectral_trust.statistics.thresholds import Calibration

if TYPE_CHECKING:
    from spectral_trust.features.store import Features

_INVENTED_ODDS = 6.0  # of a sentence with a web address that the context lacks
_SIGN_BEFORE = re.compile(r"(?:(?<!\w)[-+\u2212]|[<>\u2264\u2265])?[$\u00a3\u20ac]?\Z")
# A mark without the neighbours that the model tends to take in: "[in] 1847" and "shut [the]".
_MARK = re.compile(r"(?s)(?:(?:in|on|at|of) (?=[^a-z]))?(.+?)(?: (?:an?|the|of))*")


@dataclass(frozen=True)
class EntailmentHead(TokenHead[ReadAnswer]):
    """What was fitted on an entailment model. ``fit`` changes only how statuses are decided.

    Attributes:
        first: The first layer that ``cues`` and ``adapter`` change.
        word_threshold: In a wrong sentence, the probability from which a word is marked.
    """

    kind = "entailment"
    methods = (
        Method("refitted", "Refitted", "Its last layer is fitted to these rows.", "entailment"),
        Method(
            "unchanged",
            "Unchanged",
            "The detector that read these rows, with a new threshold.",
            "baseline",
            ["unchanged"],
        ),
    )

    first: int
    cues: Tensor = field(repr=False)
    adapter: Mapping[str, Tensor] = field(repr=False)
    outputs: Outputs
    word_threshold: float = 0.5

    load_model = staticmethod(load_encoder)

    @staticmethod
    def identify(
        model: Model, tokenizer: Tokenizer, like: ModelIdentity | None = None
    ) -> ModelIdentity:
        """The identity of the model that ``load_model`` gave."""
        return identify_encoder(model, tokenizer)

    def reader(
        self, model: Model, tokenizer: Tokenizer, batch_size: int, max_length: int | None
    ) -> SentenceReader:
        """The adapter is applied beside the model's matrices, which stay as they are."""
        adapter = {name: x.to(model.device, model.dtype) for name, x in self.adapter.items()}
        network = Network(model, self.first, self.cues.to(model.device), adapter)
        lexicon = Lexicon(tokenizer, model.words)
        return SentenceReader(network, self.outputs, lexicon, batch_size, max_length)

    def stream_reader(self, reader: Reader[ReadAnswer], exchange: Exchange) -> SentenceReader:
        """It keeps the context's index, and the states of the sentences that it has read."""
        assert isinstance(reader, SentenceReader)
        return reader.following(exchange)

    @without_autocast()
    @torch.no_grad()
    def judge(self, state: ReadAnswer, calibration: Calibration) -> Verdict:
        """A response is as doubtful as its worst sentence. None depends on a later one."""
        sentences, marks = [], []
        for read in state.sentences:
            logits = self.outputs.status(read.state)
            own = float(calibration.probability(float(wrong_odds(logits))))
            probability = float(calibration.probability(self._odds(read)))
            is_wrong = calibration.flagged(probability)
            status = STATUSES[max((1, 2) if is_wrong else (0, 3), key=logits.tolist().__getitem__)]
            if is_wrong:
                by_model = calibration.flagged(own)
                status = status if by_model else "unsupported"
                spans = [
                    *read.invented,
                    *(self._wrong_words(state.response, read) if by_model else ()),
                ]
                marks += [
                    Unsupported(start, end, state.response[start:end], probability)
                    for start, end in _joined(spans)
                ]
            is_decided = status in ("supported", "contradicted")
            has_evidence = is_decided or (status == "unsupported" and read.has_evidence)
            evidence = read.evidence if has_evidence else None
            sentences.append(Sentence(read.start, read.end, probability, evidence, status))
        worst = max(sentence.probability for sentence in sentences)
        return Verdict(
            state.response, worst, bool(marks), marks, sentences, unchecked=state.unchecked
        )

    @torch.no_grad()
    def log_odds(self, state: ReadAnswer) -> float:
        """That some sentence of the response is wrong, before calibration."""
        return max(map(self._odds, state.sentences))

    def _odds(self, read: ReadSentence) -> float:
        odds = float(wrong_odds(self.outputs.status(read.state)))
        return max(odds, _INVENTED_ODDS) if read.invented else odds

    def _wrong_words(self, response: str, read: ReadSentence) -> list[tuple[int, int]]:
        """The runs of words to mark in a wrong sentence, with a number's sign and unit."""
        text = response[read.start : read.end]
        offsets = np.maximum(np.array(read.offsets) - read.start, 0).tolist()
        runs = marked_words(
            text, [(0, len(text))], offsets, read.wrong.numpy(), self.word_threshold
        )
        spans = []
        for run in runs:
            sign = _SIGN_BEFORE.search(text, max(run.start - 2, 0), run.start)
            start = sign.start() if sign and run.text[0].isdigit() else run.start
            mark = _MARK.fullmatch(text, start, run.end + text.startswith("%", run.end))
            assert mark
            spans.append((read.start + mark.start(1), read.start + mark.end(1)))
        return spans

    @staticmethod
    def pack(state: ReadAnswer) -> TokenStates:
        """All but the evidence."""
        tensors = {
            "states": torch.stack([read.state for read in state.sentences]),
            "wrong": torch.cat([read.wrong for read in state.sentences]),
        }
        places = [[read.start, read.end, read.offsets, read.invented] for read in state.sentences]
        return TokenStates(state.response, tensors, {"sentences": places})

    @staticmethod
    def unpack(stored: TokenStates) -> ReadAnswer:
        """The state that ``pack`` stored."""
        places = stored.about["sentences"]
        states = stored.tensors["states"].clone()
        wrong = stored.tensors["wrong"].clone().split([len(place[2]) for place in places])
        sentences = [
            ReadSentence(start, end, state, offsets, own, list(map(tuple, invented)))
            for (start, end, offsets, invented), state, own in zip(
                places, states, wrong, strict=True
            )
        ]
        return ReadAnswer(stored.response, sentences)

    def to_stored(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """The adapter is in half precision."""
        tensors = {f"adapter.{name}": x.half() for name, x in self.adapter.items()}
        tensors |= {f"outputs.{name}": x for name, x in self.outputs.state_dict().items()}
        arrays = {
            name: x.detach().cpu().numpy() for name, x in (tensors | {"cues": self.cues}).items()
        }
        return {"first": self.first, "word_threshold": self.word_threshold}, arrays

    @classmethod
    def from_stored(cls, about: Mapping[str, Any], arrays: Mapping[str, Array]) -> Self:
        """The head that ``to_stored`` described."""

        def part(prefix: str) -> dict[str, Tensor]:
            names = [name for name in arrays if name.startswith(prefix)]
            return {name.removeprefix(prefix): torch.tensor(arrays[name]) for name in names}

        cues = torch.tensor(arrays["cues"])
        outputs = Outputs(2 * cues.shape[1]).requires_grad_(False)
        outputs.load_state_dict(part("outputs."))
        return cls(about["first"], cues, part("adapter."), outputs, about["word_threshold"])

    @classmethod
    def fit(cls, rows: "Features", fitting: Fitting) -> Fit:
        """Refit the status layer, and choose the threshold for words if any row has spans."""
        from spectral_trust.entailment.refitting import best_word_threshold, refitted_status
        from spectral_trust.statistics.folds import grouped_folds

        start, family = fitting.start, "+".join(fitting.families) or "refitted"
        assert isinstance(start, cls)
        if family not in ("refitted", "unchanged"):
            raise InputError(f"this kind of detector is refitted or unchanged; it has no {family}")
        answers = [cls.unpack(read_states(path)) for path in rows.states]
        if family == "unchanged":
            return Fit(start, family, np.array(list(map(start.log_odds, answers))))

        def refitted(chosen: Array) -> "EntailmentHead":
            outputs = copy.deepcopy(start.outputs)
            labelled = [
                (answers[at], rows.labels[at], rows.spans[at])
                for at in np.flatnonzero(chosen).tolist()
            ]
            outputs.status.load_state_dict(refitted_status(start.outputs.status, labelled))
            return replace(start, outputs=outputs)

        odds = np.zeros(len(answers))
        for held in grouped_folds(rows.labels, rows.groups, fitting.seed):
            head = refitted(~held)
            odds[held] = [head.log_odds(answers[at]) for at in np.flatnonzero(held)]
        threshold = best_word_threshold(answers, rows.spans) or start.word_threshold
        return Fit(replace(refitted(np.ones(len(answers))), word_threshold=threshold), family, odds)


def _joined(spans: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    joined: list[tuple[int, int]] = []
    for start, end in sorted(spans):
        if joined and start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        else:
            joined.append((start, end))
    return joined
