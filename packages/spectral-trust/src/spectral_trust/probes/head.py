"""The head that judges a whole answer, from the model that wrote it or one that reads it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from spectral_trust.calls.recognition import find_calls
from spectral_trust.calls.schemas import call_faults
from spectral_trust.errors import InputError
from spectral_trust.families.catalogue import (
    family_from_json,
    family_to_json,
    find_family,
    lacks_function,
)
from spectral_trust.families.family import Family
from spectral_trust.features.manifest import PROBES
from spectral_trust.heads.head import Comparison, Fit, Fitting, Head, Predictions, Reader, Rounds
from spectral_trust.heads.verdict import ArgumentScore, Verdict
from spectral_trust.probes.components import Probe
from spectral_trust.statistics.measures import Array, auroc, expit
from spectral_trust.statistics.thresholds import Calibration

if TYPE_CHECKING:  # fitting loads no torch, and scoring no scikit-learn
    from spectral_trust.features.reduction import Extracted
    from spectral_trust.features.store import Features
    from spectral_trust.models import Model, Tokenizer
    from spectral_trust.probes.reader import AnswerReader, ReadAnswer

_ARRAYS = ("centre", "scale", "weights")


@dataclass(frozen=True)
class ProbeHead(Head["ReadAnswer"]):
    """The ``probes``' scores and the ``intercept`` add up to the log-odds.

    Attributes:
        probes: A probe for each family that earned a weight.
        intercept: The log-odds of an average answer.
        definitions: The family of each probe, in the version that it was fitted on.
    """

    kind = PROBES
    usual_false_alarms = 0.05

    probes: Mapping[str, Probe] = field(repr=False)
    intercept: float
    definitions: Mapping[str, Family] = field(default_factory=dict, repr=False)

    @property
    def families(self) -> list[Family]:
        """The families that scoring computes. One with no definition is built in, in version 1."""
        return [self.definitions.get(name) or find_family(name, 1) for name in self.probes]

    def with_families(self, families: Sequence[Family]) -> Self:
        """The same head with the functions of your own ``families``, which no file holds."""
        definitions = {family.name: family for family in self.families}
        for family in families:
            if (fitted := definitions.get(family.name, family)).version != family.version:
                raise InputError(
                    f"the detector was fitted on version {fitted.version} of the family "
                    f"{family.name}, not {family.version}"
                )
            definitions[family.name] = family
        return replace(self, definitions={name: definitions[name] for name in self.probes})

    def reader(
        self, model: "Model", tokenizer: "Tokenizer", batch_size: int, max_length: int | None
    ) -> "AnswerReader":
        """Computes only the families that have a probe."""
        from spectral_trust.features.extraction import Extractor
        from spectral_trust.jobs.batcher import Batcher
        from spectral_trust.probes.reader import AnswerReader

        if missing := [family.name for family in self.families if lacks_function(family)]:
            raise InputError(
                f"the detector uses your own family {missing[0]}, whose function no file holds; "
                "score from Python, and pass it in families="
            )
        batcher = Batcher(batch_size)
        return AnswerReader(Extractor(model, tokenizer, self.families, batcher, max_length))

    def table_reader(self, reader: Any) -> "Reader[ReadAnswer]":
        """Leaves out the tokens' scores, unless a tool call's arguments need them."""
        return replace(reader, is_brief=True)  # type: ignore[no-any-return]

    def log_odds(self, families: Mapping[str, Array]) -> Array:
        """The log-odds before calibration, from a vector or rows of features for each family."""
        total = np.asarray(self.intercept)
        for name, probe in self.probes.items():
            if (values := families[name]).shape[-1:] != probe.weights.shape:
                raise InputError(f"the detector's {name} features are not of this model's size")
            total = total + probe.score(values)
        return total

    def predict(self, rows: "Features", calibration: Calibration) -> Array:
        """The probability of each row of stored features, ``(rows,)``."""
        for family in self.families:
            rows.require(family, "this detector")
        odds = np.broadcast_to(self.log_odds(rows.families), rows.labels.shape)
        return calibration.probability(odds)

    def judge(self, state: "ReadAnswer", calibration: Calibration) -> Verdict:
        """The probability, each token's part in it, and a score for each argument of a call."""
        from spectral_trust.models.encoding import overlapping

        exchange, extracted = state.exchange, state.extracted
        odds, by_token = float(self.log_odds(extracted.features)), self._by_token(extracted)
        probability, scores = float(calibration.probability(odds)), calibration.slope * by_token
        tools, arguments = exchange.tools or (), []
        calls = find_calls(exchange.response, tools) if tools else []
        for call in calls:
            for name, (start, end) in call.argument_spans.items():
                own = scores[overlapping(extracted.offsets, start, end)]
                mean = float(own.sum() / max(len(own), 1))
                arguments.append(ArgumentScore(call.name, name, start, end, mean))
        return Verdict(
            exchange.response,
            probability,
            flagged=bool(calibration.flagged(probability)),
            tokens=state.tokens,
            token_scores=scores.tolist(),
            whole_answer=calibration.slope * (odds - self.intercept - float(by_token.sum())),
            prior=calibration.slope * self.intercept + calibration.shift,
            has_tools=bool(tools),
            arguments=arguments,
            schema_faults=[fault for call in calls for fault in call_faults(call, tools)],
        )

    def _by_token(self, extracted: "Extracted") -> Array:
        """Each token's part of the log-odds, from the families that pool over tokens."""
        total = np.zeros(len(extracted.answer_ids))
        for name, (values, shares) in extracted.by_token.items():
            probe, pooled = self.probes[name], extracted.features[name]
            # Standardise each token's feature, and subtract what clipping took off the pooled one.
            clipped = (pooled - probe.centre) / probe.scale - probe.standardised(pooled)
            deviations = (values.T - probe.centre) / probe.scale - clipped
            total += (shares.T * deviations) @ probe.weights
        return total

    def to_stored(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """Each probe's family, by name and version, and its three arrays."""
        arrays = {
            f"{name}.{part}": getattr(probe, part)
            for name, probe in self.probes.items()
            for part in _ARRAYS
        }
        about = {"probes": list(map(family_to_json, self.families))}
        return about, arrays | {"intercept": np.array([self.intercept])}

    @classmethod
    def from_stored(cls, about: Mapping[str, Any], arrays: Mapping[str, Array]) -> Self:
        """The head that ``to_stored`` described."""
        definitions = {probe["name"]: family_from_json(probe) for probe in about["probes"]}
        probes = {n: Probe(*(arrays[f"{n}.{part}"] for part in _ARRAYS)) for n in definitions}
        return cls(probes, arrays["intercept"].item(), definitions)

    @classmethod
    def fit(cls, rows: "Features", fitting: Fitting, *, with_control: bool = True) -> Fit:
        """Probes on the ``attention`` families, unless others are asked for.

        ``with_control`` also fits shuffles of the labels, which the held-out interval needs.
        """
        from spectral_trust.probes.fitting import fit_probes
        from spectral_trust.probes.stacking import members
        from spectral_trust.statistics.folds import grouped_folds
        from spectral_trust.statistics.intervals import with_shuffles

        stacks = fitting.families or ["attention"]
        names = list(dict.fromkeys(name for stack in stacks for name in members(rows, stack)))
        if not names:
            known = ", ".join(rows.families)
            raise InputError(f"{rows.folder} has no default family; name one of {known}")
        folds, label_sets = (
            grouped_folds(rows.labels, rows.groups, fitting.seed),
            rows.labels[:, None],
        )
        if with_control:
            label_sets = with_shuffles(rows.labels, folds, fitting.seed)
        probes, intercept, odds = fit_probes(rows, names, label_sets, folds)
        head = cls(probes, intercept, {name: rows.definitions[name] for name in probes})
        shuffled = auroc(label_sets, odds)[1:] if with_control else None
        return Fit(head, "+".join(stacks), odds[:, 0], is_calibrated=True, shuffled=shuffled)

    @classmethod
    def compare(cls, rounds: Rounds, fitting: Fitting) -> Comparison:
        """The default and the hybrid detector, and each family alone, which share their probes."""
        from spectral_trust.probes.fitting import run_rounds
        from spectral_trust.probes.methods import DEFAULT, compared_families, described
        from spectral_trust.statistics.intervals import with_shuffles

        train, judged, label_sets = rounds.train, rounds.judged, rounds.train.labels[:, None]
        methods = compared_families(train, judged, fitting.families)
        if rounds.is_cross_validation:
            folds = [held for _, held in rounds.masks]
            label_sets = with_shuffles(train.labels, folds, fitting.seed)
        log_odds, by_head = run_rounds(rounds, label_sets, methods, fitting)
        predictions = [
            Predictions(
                described(name, methods[name], train),
                expit(odds[:, 0]),
                auroc(label_sets, odds)[1:] if rounds.is_cross_validation else None,
            )
            for name, odds in log_odds.items()
        ]
        default = cls.fit(train, replace(fitting, families=methods[DEFAULT]), with_control=False)
        # A few heads at a time, since ranking takes several times the memory of what it ranks.
        by_layer = [auroc(judged.labels, part) for part in np.split(by_head, len(judged.layers), 1)]
        return Comparison(predictions, default, np.stack(by_layer))
