"""From the layers of one batch, as they pass, to each exchange's feature vectors."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from spectral_trust.attention import LayerCapture
from spectral_trust.errors import InputError, NonFiniteAttentionError, SpectralTrustError
from spectral_trust.families.family import Family
from spectral_trust.families.pooling import Pooled
from spectral_trust.families.reading import Answer, Readings
from spectral_trust.families.words import Words
from spectral_trust.features.reader import Reader
from spectral_trust.metrics.formulas import Array
from spectral_trust.models import Model, output_logits
from spectral_trust.models.encoding import Encoded
from spectral_trust.transfers import to_device, to_host

# Layers wait until this many numbers are held, so that short answers are solved in one call.
# A GPU holds more, since its time goes to starting small operations.
_MOST_HELD, _MOST_HELD_ON_GPU = 1 << 25, 1 << 27
# Logits are as wide as the vocabulary, so only this many rows of them exist at a time.
_LOGIT_ROWS = 256
# A CPU reduces about this many logits at a time, so that each pass finds them in its cache.
_CACHED_LOGITS = 1 << 20
# Stands in for minus infinity, whose product with a weight of 0 is NaN.
_LEAST_LOGIT = -1e4


@dataclass(frozen=True)
class Extracted:
    """One exchange's flat feature vectors by family, and the layers and heads they cover."""

    features: dict[str, Array]
    layers: list[int]
    heads: int
    answer_ids: Sequence[int]
    # If asked for: the values and shares, each (features, tokens), of families pooled over tokens.
    by_token: dict[str, tuple[Array, Array]]
    # Where each of the answer's tokens starts and ends, in characters of the response.
    offsets: Sequence[tuple[int, int]] = ()


class Reduction:
    """Computes ``families`` for a batch: ``add`` each layer, then ``finish``."""

    def __init__(
        self,
        model: Model,
        families: Sequence[Family],
        examples: Sequence[Encoded],
        words: Sequence[Words],
        by_token: bool,
    ) -> None:
        self.model, self.families, self.by_token = model, families, by_token
        self.examples = examples
        self.reader = Reader(words, any("rows" in family.needs for family in families))
        self.heads: dict[int, int] = {}
        # For each exchange and family, the values of each run of layers so far.
        self.runs: list[dict[str, list[Any]]] = [defaultdict(list) for _ in words]

    def add(self, layer: LayerCapture) -> None:
        """Take a layer whose rows are each answer's, and the one before them."""
        self.heads[layer.layer] = layer.rows.shape[1]
        self.reader.read(layer)
        if self.reader.held > (_MOST_HELD if layer.rows.is_cpu else _MOST_HELD_ON_GPU):
            self._reduce()

    def finish(self, final: Tensor | None) -> list[Extracted]:
        """Each example's features; ``final`` is the last hidden state at the same rows."""
        if self.reader.layers:
            self._reduce()
        results = []
        for example, answer, runs in zip(
            self.examples, self._answers(final), self.runs, strict=True
        ):
            features, by_token = {}, {}
            for family in self.families:
                parts = [family.compute(answer)] if family.per == "answer" else runs[family.name]
                if isinstance(parts[0], Pooled):
                    by_token[family.name] = _by_token(parts)
                    parts = [part.total() for part in parts]
                features[family.name] = _flat(family, parts)
            layers, heads = list(self.heads), max(self.heads.values())
            results.append(
                Extracted(features, layers, heads, answer.ids, by_token, example.offsets)
            )
        return results

    def _reduce(self) -> None:
        """Turn the layers that wait into each family's values."""
        found = []
        for indices, readings in self.reader.take():
            self._require_finite([readings.prompt, readings.hidden])
            for family in (family for family in self.families if family.per != "answer"):
                found.append((family.name, indices, self._computed(family, readings)))
        for (name, indices, _), parts in zip(found, _on_host([x for *_, x in found]), strict=True):
            for index, part in zip(indices, parts, strict=True):
                self.runs[index][name].append(_unpadded(part, len(self.examples[index].rows)))

    def _computed(self, family: Family, readings: Readings) -> Any:
        """A result for each of ``readings``: a list, or one whose first axis is the batch."""
        results = family.compute(readings) if family.batched else map(family.compute, readings)
        is_one = isinstance(results, Tensor | Pooled)
        results = [results] if is_one else list(results)
        for result in results:
            shape = result.values.shape[:-1] if isinstance(result, Pooled) else np.shape(result)
            _check_shape(family, tuple(shape[is_one:]), tuple(readings.first.shape[1:3]))
        if not self.by_token:
            results = [x.total() if isinstance(x, Pooled) else x for x in results]
        return results[0] if is_one else results

    def _answers(self, final: Tensor | None) -> list[Answer]:
        split = [(e.ids[: e.rows[0]], e.ids[e.rows[0] :], e.values) for e in self.examples]
        if final is None or not any("logits" in family.needs for family in self.families):
            return [Answer(*parts) for parts in split]
        confidence = token_confidence(self.model, final, [ids for _, ids, _ in split])
        self._require_finite([torch.from_numpy(np.concatenate(confidence, -1))])
        return [Answer(*parts, *both) for parts, both in zip(split, confidence, strict=True)]

    def _require_finite(self, tensors: Sequence[Tensor | None]) -> None:
        if not torch.stack([part.sum() for part in tensors if part is not None]).isfinite().all():
            advice = "; try float32 or bfloat16" if self.model.dtype == torch.float16 else ""
            raise NonFiniteAttentionError(f"the model gave NaN or infinity{advice}")


def _on_host(results: list[Any]) -> list[Sequence[Any]]:
    """Each of ``Reduction._computed``'s ``results`` as a sequence, with its tensors on the CPU."""

    def tensors(result: Any) -> list[Tensor]:
        if isinstance(result, list):
            return [tensor for part in result for tensor in tensors(part)]
        parts = (result.values, result.shares) if isinstance(result, Pooled) else (result,)
        return [part.detach() for part in parts if isinstance(part, Tensor)]

    copies = iter(to_host(tensors(results)))

    def copied(result: Any) -> Any:
        if isinstance(result, list):
            return list(map(copied, result))
        if isinstance(result, Pooled):
            return Pooled(next(copies), next(copies))
        return next(copies) if isinstance(result, Tensor) else result

    return [
        list(map(Pooled, x.values, x.shares)) if isinstance(x, Pooled) else x
        for x in copied(results)
    ]


def _unpadded(result: Any, count: int) -> Any:
    if isinstance(result, Pooled):
        return Pooled(result.values[..., :count], result.shares[..., :count])
    return result


def _check_shape(family: Family, shape: tuple[int, ...], layers_and_heads: tuple[int, ...]) -> None:
    """Refuse the whole run, not just this row: the fault lies in the family's function."""
    leading = layers_and_heads if family.per_head else layers_and_heads[:1]
    if shape[: len(leading)] != leading or len(shape) > len(leading) + 1:
        expected = ", ".join(map(str, leading))
        raise SpectralTrustError(
            f"family {family.name} gave shape {shape}; expected ({expected}, k), "
            f"with k numbers for each {family.per}"
        )


def _by_token(runs: Sequence[Pooled]) -> tuple[Array, Array]:
    values = torch.cat([run.values for run in runs]).flatten(0, -2)
    shares = torch.cat([run.shares for run in runs]).flatten(0, -2)
    return values.numpy(force=True), shares.numpy(force=True)


def _flat(family: Family, runs: Sequence[Any]) -> Array:
    """One float32 vector from a family's values in runs of layers."""
    arrays = [run.numpy(force=True) if torch.is_tensor(run) else run for run in runs]
    values = np.concatenate(list(map(np.atleast_1d, arrays)))
    if family.across_layers:
        values = family.across_layers(values)
    flat: Array = values.astype(np.float32).ravel()
    if not np.isfinite(flat).all():
        raise InputError(f"family {family.name} gave NaN or infinity")
    return flat


def token_confidence(model: Model, final: Tensor, answers: Sequence[Sequence[int]]) -> list[Array]:
    """For each answer of R tokens, their log-probabilities and the entropies there, ``(2, R)``.

    ``final[i, r]`` is the last hidden state of the position that chose token r of answer i.
    """
    choosing = torch.cat([final[index, : len(ids)] for index, ids in enumerate(answers)])
    chosen = [token for ids in answers for token in ids]
    parts: list[Tensor] = []
    for start in range(0, len(chosen), _LOGIT_ROWS):
        logits = output_logits(model, choosing[start : start + _LOGIT_ROWS])
        tokens = to_device(chosen[start : start + _LOGIT_ROWS], logits.device)
        parts.append(_log_and_entropy(logits, tokens))
    return [part.numpy() for part in torch.cat(parts, -1).cpu().split([*map(len, answers)], -1)]


def _log_and_entropy(logits: Tensor, tokens: Tensor) -> Tensor:
    """Each token's log-probability and its row's entropy, ``(2, rows)``; overwrites ``logits``."""
    totals, moments = [], []
    step = max(8, _CACHED_LOGITS // logits.shape[1]) if logits.is_cpu else len(logits)
    for rows in logits.split(step):
        weights = rows.sub_(rows.amax(-1, keepdim=True)).clamp_(min=_LEAST_LOGIT).exp()
        totals.append(weights.sum(-1))
        moments.append(weights.mul_(rows).sum(-1))
    total, picked = torch.cat(totals), logits.gather(-1, tokens[:, None])[:, 0]
    return torch.stack([picked - total.log(), total.log() - torch.cat(moments) / total])
