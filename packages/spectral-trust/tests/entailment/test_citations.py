"""Which passage a marker names, and what that passage is asked to support."""

import re
from dataclasses import replace

import pytest

from spectral_trust import Verdict, read_exchange
from spectral_trust.detectors.citing import with_citations
from spectral_trust.heads.verdict import Sentence, Unsupported

PASSAGES = ["Oslo is very old.", "Rome has nine parks.", "Lima lies by sea."]


def by_words(exchanges):
    """A stand-in for the model: a claim is supported if the passages have all of its words."""
    verdicts = []
    for exchange in exchanges:
        start, end = exchange.focus
        known = {"and", "according", "to", *re.findall(r"\w+", " ".join(exchange.passages).lower())}
        is_wrong = not known.issuperset(re.findall(r"\w+", exchange.response[start:].lower()))
        marks = [Unsupported(start, end, "", 1)] * is_wrong
        verdicts.append(Verdict("", 0, is_wrong, marks, [Sentence(start, end, 0, None)]))
    return verdicts


@pytest.fixture
def cited(tiny_scorer):
    def citations(response, context=PASSAGES):
        exchange = read_exchange({"context": context, "response": response})
        verdict = tiny_scorer.judge(*tiny_scorer.reader([exchange]))
        sentences = [replace(sentence, status=None) for sentence in verdict.sentences]
        [verdict] = with_citations([exchange], [replace(verdict, sentences=sentences)], by_words)
        return [(one.passage, one.supports) for one in verdict.citations]

    return citations


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        ("Oslo is old [1]. Oslo is old [3]. Oslo is old [17].", "0+ 2- x"),
        ("Oslo is old.[1] Rome has parks. [2] Lima lies by sea. [2]", "0+ 1+ 1-"),
        ("Lima lies by sea.\n[1] Oslo is old.\n[2] Rome has parks.", "0+ 1+"),
        ("- Oslo is old (Source 1)\n- Rome has parks [^2]", "0+ 1+"),
        ("Oslo is old [1], and Rome has parks [2].", "0+ 1+"),
        ("Oslo is old [2], and Rome has parks [1].", "1- 0-"),
        ("Oslo is old [1] and Rome has parks. [2]", "0+ 1+"),
        ("Oslo is old and Rome has parks [1][2][3].", "0+ 1+ 2-"),
        ("Oslo is old and Rome has parks [1, 3].", "0+ 2-"),
        ("Oslo is old and Rome has parks [1].", "0-"),
        ("Old Oslo has parks [1-3].", "0+ 1+ 2-"),
        ("According to [2], Rome has parks. According to [2], Oslo is old.", "1+ 1-"),
        ("Oslo is old. Rome has parks.\n\nSources: [1], [2], [3]", "0+ 1+ 2-"),
        ("Oslo is old.", ""),
    ],
)
def test_a_passage_must_support_its_share_of_the_sentence(cited, response, expected):
    signs = [(None, False) if s == "x" else (int(s[0]), s[1] == "+") for s in expected.split()]
    assert cited(response) == signs


@pytest.mark.parametrize(
    ("context", "marker", "passage"),
    [
        (["", "Oslo is old."], "[2]", 1),
        (["", "Oslo is old."], "[1]", None),
        (["[5] Rome.", "[4] Oslo is old."], "[4]", 1),
        (["[5] Rome.", "[4] Oslo is old."], "[1]", None),
        (["Source 2: Rome.", "Source 1: Oslo is old."], "(Source 1)", 1),
        ([{"id": "doc_9", "text": "Rome."}, {"id": "doc_1", "text": "Oslo."}], "[doc_1]", 1),
        ([{"id": 4711, "text": "Rome."}, {"id": 815, "text": "Oslo."}], "[2]", 1),
        (["Rome.", {"text": "Oslo.", "metadata": {"source": "a/oslo.pdf"}}], "[oslo.pdf, p. 2]", 1),
        (["Rome.", "From not-oslo.pdf: Oslo."], "[oslo.pdf]", None),
    ],
)
def test_a_marker_names_a_passage_by_its_place_or_its_own_name(cited, context, marker, passage):
    assert cited(f"Oslo is old {marker}.", context)[0][0] == passage


def test_supports_is_the_verdict_against_that_passage_and_changes_no_flag(tiny_scorer):
    alone = [tiny_scorer.score(context=one, response="It is 9.").probability for one in PASSAGES]
    scorer = tiny_scorer.with_threshold(sum(sorted(alone)[:2]) / 2)
    plain = scorer.score(context=PASSAGES, response="It is 9.")
    for number, passage in enumerate(PASSAGES, 1):
        verdict = scorer.score(context=PASSAGES, response=f"It is 9 [{number}].")
        [status] = [s.status for s in scorer.score(context=passage, response="It is 9.").sentences]
        supports = status == "supported" or plain.sentences[0].status == "no_claim"
        assert verdict.to_dict()["citations"] == [
            {
                "start": 8,
                "end": 11,
                "text": f"[{number}]",
                "passage": number - 1,
                "supports": supports,
            }
        ]
        assert (verdict.probability, verdict.flagged) == (plain.probability, plain.flagged)


@pytest.mark.parametrize("context", ["Oslo is old.", ["[1] Oslo is old.\n[2] Rome is too."]])
def test_without_a_list_of_passages_there_are_no_citations(tiny_scorer, context):
    assert "citations" not in tiny_scorer.score(context=context, response="Oslo [2].").to_dict()
