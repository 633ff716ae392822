"""Scores from the pass that generates a response equal those from scoring it afterwards."""

from itertools import takewhile

import numpy as np
import pytest
import torch
from transformers import AttentionInterface
from transformers.integrations import sdpa_attention

from spectral_trust.detectors.detector import Detector
from spectral_trust.detectors.scorer import Scorer
from spectral_trust.errors import InputError
from spectral_trust.exchange import Exchange
from spectral_trust.families.catalogue import FAMILIES
from spectral_trust.features.extraction import Extractor
from spectral_trust.models import encode_prompt
from spectral_trust.models.identity import identify
from spectral_trust.probes.components import Probe
from spectral_trust.probes.head import ProbeHead

PROMPTS = ["Oslo has 7 parks.\nWhich city?", "Who?\nLima has 12 very old parks.", "Rome?"]


@pytest.fixture
def scorer_for(tiny_tokenizer):
    """A scorer that gives every feature of every family some weight."""

    def make(model):
        [found] = Extractor(model, tiny_tokenizer, FAMILIES)([Exchange(prompt="a", response="bc")])
        random, probes = np.random.default_rng(0), {}
        for name, values in found.features.items():
            weights = random.normal(size=len(values)) / len(values) ** 0.5 / 4
            probes[name] = Probe(values, np.abs(values) + 0.1, weights)
        identity = identify(model, tiny_tokenizer)
        detector = Detector(identity, ProbeHead(probes, 0.0, FAMILIES))
        return Scorer(detector, model, tiny_tokenizer)

    return make


def generate(scorer, prompts=PROMPTS, **options):
    ids = [encode_prompt(scorer.tokenizer, prompt) for prompt in prompts]
    batch = scorer.tokenizer.pad({"input_ids": ids}, padding_side="left", return_tensors="pt")
    letters = scorer.tokenizer("abcdeOsl 7", add_special_tokens=False).input_ids
    usual = {"max_new_tokens": 7, "min_new_tokens": 2, "use_cache": True}
    usual["suppress_tokens"] = sorted(set(range(1, 264)) - set(letters))
    torch.manual_seed(0)
    output = scorer.model.generate(**batch.to(scorer.model.device), **usual | options)
    return output, max(map(len, ids))


def afterwards(scorer, output, width, prompts=PROMPTS):
    texts = [
        scorer.tokenizer.decode(list(takewhile(bool, ids))) for ids in output[:, width:].tolist()
    ]
    each = [prompt for prompt in prompts for _ in range(len(output) // len(prompts))]
    return scorer.score_batch(
        [{"prompt": p, "response": t} for p, t in zip(each, texts, strict=True)]
    )


def assert_same_verdicts(scorer, second_pass=False, **options):
    plain, _ = generate(scorer, **options)
    with scorer.generating(PROMPTS) as live:
        output, width = generate(scorer, **options)
    assert torch.equal(output, plain)
    widths, embeddings = [1], scorer.model.get_input_embeddings()
    with embeddings.register_forward_pre_hook(lambda _, ids: widths.append(ids[0].shape[1])):
        verdicts = live.verdicts(output)
    assert (max(widths) > 1) == second_pass
    for ours, theirs in zip(verdicts, afterwards(scorer, output, width), strict=True):
        assert 0.001 < theirs.probability < 0.999
        assert ours.probability == pytest.approx(theirs.probability, abs=2e-4)
        assert ours.token_scores == pytest.approx(theirs.token_scores, abs=2e-4)
    return output[:, width:]


@pytest.mark.parametrize(
    "name", ["gpt2", "opt", "mistral", "gemma2", "gpt_oss", "qwen3_5", "falcon_alibi", "bloom"]
)
def test_a_padded_sampled_batch_scores_as_it_does_afterwards(name, build_model, scorer_for):
    model = build_model(name, "eager" if name == "gemma2" else None)
    assert_same_verdicts(scorer_for(model), do_sample=True)


def test_responses_that_end_early_and_that_are_cut_off_share_a_batch(build_model, scorer_for):
    options = {"do_sample": True, "num_return_sequences": 3, "temperature": 9.0}
    generated = assert_same_verdicts(scorer_for(build_model("llama", "eager")), **options)
    assert set((generated[:, -2] == 0).tolist()) == {True, False}


@pytest.mark.parametrize(
    "options",
    [
        {"num_beams": 2},
        {"use_cache": False},
        {"cache_implementation": "static", "min_new_tokens": 7},
    ],
    ids=["beams", "no cache", "static cache"],
)
def test_other_ways_to_generate_take_a_second_pass(options, tiny_model, scorer_for):
    assert_same_verdicts(scorer_for(tiny_model), second_pass=True, **options)


def test_a_soft_cap_that_sdpa_leaves_out_takes_a_second_pass(build_model, scorer_for, monkeypatch):
    def without_cap(*tensors, softcap=None, **options):
        return sdpa(*tensors, **options)

    sdpa, model = sdpa_attention.sdpa_attention_forward, build_model("gemma2")
    monkeypatch.setattr(sdpa_attention, "sdpa_attention_forward", without_cap)
    monkeypatch.setitem(AttentionInterface._global_mapping, "sdpa", without_cap)
    model.config._attn_implementation = "sdpa"
    assert_same_verdicts(scorer_for(model), second_pass=True, do_sample=True)


def test_a_stopping_rule_reads_the_score_of_the_response_so_far(tiny_model, scorer_for):
    scorer, seen = scorer_for(tiny_model), []

    def rule(ids, scores):
        seen.append(live.running())
        return torch.full((len(ids),), len(seen) == 4)

    with scorer.generating(PROMPTS) as live:
        output, width = generate(scorer, stopping_criteria=[rule], min_new_tokens=7)
        final = live.verdicts(output)
    assert seen[0] == [None] * 3
    for count, found in [(3, seen[3]), (4, [verdict.probability for verdict in final])]:
        expected = afterwards(scorer, output[:, : width + count], width)
        assert found == pytest.approx([verdict.probability for verdict in expected], abs=2e-4)


def test_misuse_is_named(tiny_model, scorer_for):
    scorer = scorer_for(tiny_model)
    with scorer.generating(PROMPTS[::-1]) as live:
        output, _ = generate(scorer)
    assert "another prompt" in str(live.verdicts(output)[0])
    with scorer.generating(PROMPTS[:2]) as live, pytest.raises(InputError, match="2 prompts"):
        live.verdicts(generate(scorer)[0])
    with scorer.generating(PROMPTS) as live, pytest.raises(InputError, match="no generation"):
        live.verdicts(output)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@pytest.mark.parametrize("name", [("llama", "sdpa"), ("gemma2", "eager")], ids=str)
def test_scores_during_generation_on_cuda(name, build_model, scorer_for):
    assert_same_verdicts(scorer_for(build_model(*name).cuda()), do_sample=True)
