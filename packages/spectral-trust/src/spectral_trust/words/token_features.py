"""From the reader's attention to the numbers that the head sees of each token."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from spectral_core import full_matmul
from spectral_trust.text.statements import Statement
from spectral_trust.transfers import to_device
from spectral_trust.words.attention import EXPECTED, SAME, STRONGEST, AnswerAttention
from spectral_trust.words.cues import word_cues
from spectral_trust.words.layout import AnswerTokens, Excerpt

_TINY = 1e-6
# A head that matches a token's own occurrences points to its source less often than one that
# predicts it. Found on the heads of SmolLM2-135M.
_SAME_WORTH = 0.3
_RELIED_ON = 3


@dataclass(frozen=True)
class Votes:
    """Each head's largest weight as a vote, weighted by how much that head copies here.

    ``at`` is cast from each answer token and ``before`` from the token before it, which predicts
    it. Both are ``(answer tokens, context tokens)``.
    """

    at: Tensor
    before: Tensor

    @classmethod
    def of(cls, attention: AnswerAttention) -> "Votes":
        """Count the votes."""
        weights, means = attention.weights, attention.weights[1:].mean(0)
        copying = means[:, EXPECTED] + _SAME_WORTH * means[:, SAME] + 1e-4 * means[:, STRONGEST]
        cast = weights[..., STRONGEST] * copying / copying.sum().clamp_min(_TINY**2)
        votes = cast.new_zeros(len(cast), len(attention.context_hidden))
        votes.scatter_add_(1, attention.sources, cast)
        return cls(votes[1:], votes[:-1])

    def by_sentence(self, excerpt: Excerpt, answer: AnswerTokens) -> Tensor:
        """The votes of each sentence for each statement, ``(sentences, statements)``."""
        votes = _summed(self.at + self.before, answer.owners, len(answer.sentences))
        return _summed(votes.T, excerpt.owners, len(excerpt.statements)).T


def model_features(
    excerpt: Excerpt, answer: AnswerTokens, attention: AnswerAttention
) -> dict[str, Tensor]:
    """The part of ``token_features`` that is computed on the model's device."""
    votes = Votes.of(attention)
    shares = votes.by_sentence(excerpt, answer)
    relied_on = shares.topk(min(_RELIED_ON, shares.shape[1])).indices
    pairs = zip(excerpt.statements, excerpt.vocabulary.denials, strict=True)
    polarity = torch.tensor([[s.literal == "true", s.literal == "false", no] for s, no in pairs])
    polarity = to_device(polarity[excerpt.owners].float(), shares.device)
    features = {
        "attention": attention.weights[1:].sqrt().flatten(1),
        "agreement": _agreement(excerpt, answer, votes, shares),
        "hidden": attention.hidden.flatten(1),
        "likeness": _likeness(excerpt, answer, attention, votes, relied_on),
        "polarity": full_matmul(_shares(votes.at), polarity),  # whether it attends to a yes or a no
    }
    halved = {name: values.half() for name, values in features.items()}
    return halved | {"shares": shares, "relied_on": relied_on}


def token_features(
    excerpt: Excerpt, answer: AnswerTokens, from_model: dict[str, Tensor]
) -> tuple[dict[str, Tensor], list[Statement]]:
    """Each family's features, ``(tokens, features)``, and the statement that each sentence used.

    ``from_model`` is the result of ``model_features``, on the CPU.
    """
    features = dict(from_model)
    shares, relied_on, polarity = map(features.pop, ("shares", "relied_on", "polarity"))
    # A question, such as the user's turn of a chat, is evidence only if nothing else is there.
    telling = torch.tensor([s.is_quotable and not s.asks for s in excerpt.statements])
    allowed = (
        telling if telling.any() else torch.tensor([s.is_quotable for s in excerpt.statements])
    )
    evidence = (shares + _TINY).mul(allowed).argmax(1).tolist()
    features["words"] = torch.cat([_words(excerpt, answer, relied_on).half(), polarity], 1)
    return features, [excerpt.statements[index] for index in evidence]


def _summed(rows: Tensor, owners: Tensor, count: int) -> Tensor:
    return rows.new_zeros(count, rows.shape[1]).index_add_(0, to_device(owners, rows.device), rows)


def _shares(votes: Tensor) -> Tensor:
    return votes / (votes.sum(1, keepdim=True) + _TINY)


def _agreement(excerpt: Excerpt, answer: AnswerTokens, votes: Votes, by_sentence: Tensor) -> Tensor:
    """Whether the heads point to one place, stay there, and expected this very token."""
    device, count = votes.at.device, len(excerpt.statements)
    at, before = _shares(votes.at), _shares(votes.before)
    statements, statements_before = (_summed(v.T, excerpt.owners, count).T for v in (at, before))
    owners = to_device(answer.owners, device)
    sentence = _shares(by_sentence)[owners]
    tokens, context = (to_device(x.ids, device) for x in (answer, excerpt))
    otherwise = votes.before * (tokens[:, None] != context)
    columns = (
        votes.at.sum(1).sqrt(),
        votes.before.sum(1).sqrt(),
        statements.amax(1),
        statements_before.amax(1),
        (statements * sentence).sum(1),
        (statements * statements_before).sum(1),
        (at[:, 1:] * before[:, :-1]).sum(1),
        sentence.amax(1),
        torch.special.entr(sentence).sum(1),
        by_sentence.sum(1)[owners] / to_device(answer.owners.bincount(), device)[owners],
        otherwise.sum(1),
        otherwise.amax(1),
    )
    return torch.stack(columns, 1)


def _likeness(
    excerpt: Excerpt,
    answer: AnswerTokens,
    attention: AnswerAttention,
    votes: Votes,
    relied_on: Tensor,
) -> Tensor:
    """Cosines between a token's hidden states and the context's: the best, and those attended."""
    context = attention.context_hidden
    centre = context.mean(0)
    centred = context - centre
    variance = centred.square().mean(0)
    scale = (variance + 0.1 * variance.mean(-1, keepdim=True) + _TINY).rsqrt()
    ours, theirs = (
        normalize(states * scale, dim=-1).transpose(0, 1)
        for states in (attention.hidden - centre, centred)
    )
    cosines = ours @ theirs.mT  # (layers, answer tokens, context tokens)
    at, before, positive = _shares(votes.at), _shares(votes.before), cosines.clamp_min(0)
    inside = to_device(excerpt.owners, context.device)[:, None] == relied_on[:, None]
    owners = to_device(answer.owners, context.device)
    columns = (
        cosines.amax(-1),
        positive.square().square().sum(-1).pow(0.25),
        (cosines * at).sum(-1),
        (cosines[..., :-1] * at[:, 1:]).sum(-1),  # a head that predicts looks one token ahead
        (cosines * before).sum(-1),
        (positive * inside[..., 0][owners]).amax(-1),
        (positive * inside.any(-1)[owners]).amax(-1),
    )
    return torch.cat(columns).T


def _words(excerpt: Excerpt, answer: AnswerTokens, relied_on: Tensor) -> Tensor:
    """The cues of each token's word, and its place."""
    known, owners = excerpt.vocabulary, answer.owners
    cues = word_cues(known, answer.question, answer.text, answer.sentences, relied_on.tolist())
    ids = torch.tensor(answer.ids)
    own = (
        torch.isin(ids, torch.tensor(excerpt.ids)),
        ids.log1p(),  # common tokens have low ids
        torch.arange(len(ids)).log1p(),
        owners == owners[-1],
        owners == 0,
    )
    last_characters = (answer.offsets[:, 1] - 1).clamp_min(0)
    return torch.cat([torch.from_numpy(cues)[last_characters], torch.stack(own, 1)], 1)
