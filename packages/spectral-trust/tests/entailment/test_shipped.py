"""The detector in the wheel, on model-labelled rows that it was not fitted on."""

import json
from pathlib import Path

import pytest

from spectral_trust import Detector, InputError, Scorer
from spectral_trust.detectors.detector import SHIPPED

FAULTS = Path(__file__).with_name("faults")
CONTEXT = (
    "The Harlow Point lighthouse was built in 1874 by the engineer Marta Quist. It is 41 metres "
    "tall. The keeper's cottage became a museum in 1992, and opens from May to September."
)
MISSED = {"word_present_fact_absent"}


def cases(name, key):
    miss = pytest.mark.xfail(reason="the shipped weights get this wrong", strict=True)
    return [
        pytest.param(case, id=case[key], marks=[miss] * (case[key] in MISSED))
        for case in map(json.loads, (FAULTS / name).read_bytes().splitlines())
    ]


@pytest.fixture(scope="module")
def scorer():
    return Scorer.load()


def test_it_is_small_and_names_a_pinned_model():
    detector = Detector.load()
    assert SHIPPED.stat().st_size < 20_000_000
    assert detector.head.kind == "entailment"
    assert len(detector.revision) == 40


@pytest.mark.slow
@pytest.mark.parametrize("case", cases("verdicts.jsonl", "name"))
def test_its_verdict_is_right(scorer, case):
    [verdict] = scorer.score_batch([case["row"]])
    if isinstance(verdict, InputError):
        assert case.get("or_error"), verdict
    else:
        assert verdict.flagged == case["flagged"]


@pytest.mark.slow
@pytest.mark.parametrize("row", cases("evidence.jsonl", "evidence_holds"))
def test_the_evidence_is_the_statement_that_decides(scorer, row):
    [verdict] = scorer.score_batch([row])
    assert row["evidence_holds"] in verdict.sentences[0].evidence.text


@pytest.mark.slow
def test_each_sentence_has_its_status_and_only_the_wrong_words_are_marked(scorer):
    response = (
        "Happy to help! Its height is 41 metres. Marta Quist built it in 1847. "
        "Parking costs two euros."
    )
    verdict = scorer.score(context=["Cats purr.", CONTEXT], response=response)
    statuses = [sentence.status for sentence in verdict.sentences]
    assert statuses == ["no_claim", "supported", "contradicted", "unsupported"]
    assert verdict.unsupported[0].text == "1847"
    courtesy, height, _, parking = (sentence.evidence for sentence in verdict.sentences)
    assert (height.passage, height.text) == (1, "It is 41 metres tall.")
    assert courtesy is parking is None


@pytest.mark.slow
def test_the_preposition_before_a_wrong_value_is_not_marked(scorer):
    response = "Marta Quist built it in 1847."
    verdict = scorer.score(context=CONTEXT, question="When was it built?", response=response)
    assert [mark.text for mark in verdict.unsupported] == ["1847"]
