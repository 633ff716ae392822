"""Scoring during generation, beside generation alone."""

from collections.abc import Iterator

import numpy as np

import spectral_trust as trust
from spectral_trust.exchange import Exchange
from spectral_trust.features.extraction import Extractor
from spectral_trust.models import encode_prompt
from spectral_trust.models.identity import identify
from spectral_trust.probes.components import Probe
from spectral_trust.probes.head import ProbeHead
from tools.benchmark.attention import CHAT_MODEL, TEXT
from tools.benchmark.measuring import Row, Setup, race, require_agreement


def _every_attention_family(model, tokenizer) -> trust.Scorer:
    """A scorer with made-up weights that needs all that the default detector can need."""
    families = {f.name: f for f in trust.DEFAULT_FAMILIES if f.kind == "attention"}
    [found] = Extractor(model, tokenizer, families)([Exchange(prompt=TEXT[:99], response="a b c")])
    weights = np.random.default_rng(0).normal
    probes = {
        name: Probe(
            values, np.abs(values) + 0.1, weights(size=len(values)) / len(values) ** 0.5 / 4
        )
        for name, values in found.features.items()
    }
    detector = trust.Detector(identify(model, tokenizer), ProbeHead(probes, 0.0, families))
    return trust.Scorer(detector, model, tokenizer)


def during_generation(setup: Setup) -> Iterator[Row]:
    if setup.random_weights:
        return
    model, tokenizer = trust.load_model(trust.ModelSettings(CHAT_MODEL, setup.device))
    scorer = _every_attention_family(model, tokenizer)
    for size in setup.cases([1], 4):
        prompts = [
            f"{TEXT[900 * n : 900 * n + 700 + 40 * n]}\n\nWhat is granted?" for n in range(size)
        ]
        ids = [encode_prompt(tokenizer, prompt) for prompt in prompts]
        batch = tokenizer.pad({"input_ids": ids}, padding_side="left", return_tensors="pt")
        options = {**batch.to(model.device), "max_new_tokens": 32, "min_new_tokens": 32}

        def plain(options=options):
            return model.generate(**options, do_sample=False)

        def scored(prompts=prompts, plain=plain):
            with scorer.generating(prompts) as live:
                output = plain()
            return output[:, -32:].tolist(), live.verdicts(output)

        generated, verdicts = scored()
        rows = [
            {"prompt": prompt, "response": tokenizer.decode(ids), "response_ids": ids}
            for prompt, ids in zip(prompts, generated, strict=True)
        ]
        pairs = zip(verdicts, scorer.score_batch(rows), strict=True)
        error = max(abs(ours.probability - later.probability) for ours, later in pairs)
        require_agreement("scoring during generation", error, 1e-3)
        ours, theirs = race(scored, plain)
        case, note = f"batch of {size}, 32 new tokens", f"within {error:.0e} of scoring afterwards"
        yield Row("generate and score", case, ours, "generate alone", theirs, 1 / 1.15, note)
