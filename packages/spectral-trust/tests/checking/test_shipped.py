"""The detector in the wheel. It was not fitted on this context, or on answers about it."""

import pytest

from spectral_trust import WordDetector, check
from spectral_trust.detectors.detector import SHIPPED

CONTEXT = (
    "The Harlow Point lighthouse was built in 1874 by the engineer Marta Quist. It is 41 metres "
    "tall. The keeper's cottage became a museum in 1992, and opens from May to September."
)


def test_it_is_small_and_names_a_pinned_reader():
    detector = WordDetector.load()
    assert SHIPPED.stat().st_size < 5_000_000
    assert detector.model.name == "HuggingFaceTB/SmolLM2-135M-Instruct"
    assert len(detector.revision) == 40


@pytest.mark.slow
@pytest.mark.parametrize(
    ("response", "word"),
    [
        ("Marta Quist built it in 1874. It stands 41 metres tall.", None),
        ("Marta Quist built it in 1847. It stands 41 metres tall.", "1847"),
        ("It was built in 1874 by the engineer Henrik Olsen.", "Olsen"),
    ],
)
def test_it_marks_what_the_context_does_not_say(response, word):
    checked = check(context=CONTEXT, question="Who built the lighthouse?", response=response)
    assert checked.flagged == bool(word)
    assert not word or word in checked.unsupported[0].text


@pytest.mark.slow
def test_it_passes_the_form_of_refusal_that_it_was_fitted_on():
    assert not check(
        context=CONTEXT, question="Who paid?", response="The text does not say."
    ).flagged


@pytest.mark.slow
def test_the_evidence_is_the_sentence_that_says_it():
    checked = check(context=["Cats purr.", CONTEXT], response="Its height is 41 metres.")
    evidence = checked.sentences[0].evidence
    assert (evidence.passage, evidence.text) == (1, "It is 41 metres tall.")
