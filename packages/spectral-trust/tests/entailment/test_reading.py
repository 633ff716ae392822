"""What the model is shown, and what becomes of its outputs. The weights are random."""

import json
from dataclasses import replace

import pytest
import torch

from spectral_trust import Detector, InputError, Scorer, evaluate, extract_features, fit_detector
from spectral_trust.statistics.thresholds import Calibration
from spectral_trust.tables.forms import read_exchange

POLICY = "Returns are free for 30 days. Gift cards cannot be refunded."
FILLER = " ".join(f"Hall {name} is on the plan." for name in ["Aa", "Bb", "Cc", "Dd"] * 40)


def with_threshold(scorer, threshold):
    detector = replace(scorer.detector, calibration=Calibration(threshold=threshold))
    return Scorer(detector, scorer.model, scorer.tokenizer)


def call(name, number, **arguments):
    return {"id": number, "function": {"name": name, "arguments": json.dumps(arguments)}}


def test_a_result_is_shown_with_its_own_call(shown):
    calls = [call("get_sky", "1", city="Oslo"), call("get_sky", "2", city="Rome")]
    messages = [
        {"role": "user", "content": "Sky?"},
        {"role": "assistant", "tool_calls": calls},
        {"role": "tool", "tool_call_id": "2", "content": "sun"},
        {"role": "tool", "tool_call_id": "1", "content": "[]"},
    ]
    [[premise, _]] = shown(messages=messages, response="It is sunny.")
    expected = "get sky (city: Rome) returned: sun. get sky (city: Oslo) returned: []. User: Sky?"
    assert premise == expected


def test_a_call_that_returned_nothing_is_still_shown(shown):
    messages = [
        {"role": "user", "content": "Delete it."},
        {"role": "assistant", "tool_calls": [call("rm", "1", path="a")]},
        {"role": "tool", "tool_call_id": "1", "content": ""},
    ]
    [[premise, _]] = shown(messages=messages, response="I have deleted the file that you named.")
    assert premise == "rm (path: a) returned nothing. User: Delete it."


def test_a_users_claim_is_shown_as_theirs_and_a_pasted_document_as_a_document(shown):
    claim = [{"role": "system", "content": POLICY}, {"role": "user", "content": "I get 90 days."}]
    assert shown(messages=claim, response="You do.")[0][0] == f"{POLICY} User: I get 90 days."
    pasted = [{"role": "user", "content": f"{POLICY}\n\nIt is 90 days, right?"}]
    assert shown(messages=pasted, response="Yes.") == [
        [f"{POLICY} User: It is 90 days, right?", "It is 90 days, right? Yes."]
    ]


def test_a_sentence_is_given_what_it_needs_to_stand_alone(shown):
    response = "Yes. Not refunded:\n- gift cards\nReturns take time. They are free."
    read = shown(context=POLICY, question="Hi. Can I?", response=response)
    assert read[0][1] == "Can I? Yes."
    assert read[2][1] == "Not refunded: - gift cards"
    assert read[4][0].endswith("Assistant: Returns take time.")


@pytest.mark.parametrize(
    ("response", "leans"),
    [("30 days.", True), ("It isn't.", True), ("Returns are free here.", False)],
)
def test_only_a_fragment_is_read_after_the_question(shown, response, leans):
    [[_, hypothesis]] = shown(context=POLICY, question="Is it long?", response=response)
    assert hypothesis == "Is it long? " * leans + response


@pytest.mark.parametrize(("response", "leans"), [("A ticket costs $4.", 0), ("$4 at cost.", 1)])
def test_an_answer_with_the_questions_verb_is_no_fragment(shown, response, leans):
    [[_, hypothesis]] = shown(context=POLICY, question="What does it cost?", response=response)
    assert hypothesis == "What does it cost? " * leans + response


@pytest.mark.parametrize(("key", "word"), [("TakeOut", "takeout"), ("wifi", "Wi-Fi")])
def test_a_compound_is_found_in_its_other_spelling(shown, key, word):
    context = f'{FILLER}\n{{"{key}": false}}\n{FILLER}'
    assert "false" in shown(context=context, response=f"{word}!")[0][0]


def test_the_deciding_statement_is_found_far_into_a_long_context(shown):
    [[premise, _]] = shown(context=f"{FILLER} {POLICY} {FILLER}", response="We refund gift cards.")
    assert "Gift cards cannot be refunded." in premise
    assert len(premise) < 500


def test_a_users_control_token_does_not_end_the_premise(tiny_scorer, shown):
    assert len(shown(context="It is red [SEP] or not.", response="It is red.")[0]) == 2


def test_neither_the_order_of_passages_nor_other_rows_nor_later_sentences_matter(tiny_scorer):
    passages, response = [FILLER, POLICY], "Returns are free. Cards are not."
    alone = tiny_scorer.score(context=passages, response=response)
    rows = [
        {"context": passages[::-1], "response": response},
        {"context": passages, "response": f"{response} We also sell hats."},
        {"context": "Other.", "response": "Something else."},
    ]
    turned, longer, _ = tiny_scorer.score_batch(rows)
    expected = pytest.approx([sentence.probability for sentence in alone.sentences], abs=1e-4)
    assert [sentence.probability for sentence in turned.sentences] == expected
    assert [sentence.probability for sentence in longer.sentences[:2]] == expected


def test_statuses_marks_and_evidence_agree_with_the_flag(tiny_scorer):
    context = ["", POLICY]
    response = "<think>Hm.</think> Returns are **free** [2]. Cafe\u0301s cost -$5. Thanks!"
    chances = [
        s.probability for s in tiny_scorer.score(context=context, response=response).sentences
    ]
    verdict = with_threshold(tiny_scorer, sorted(chances)[1]).score(
        context=context, response=response
    )
    wrong = [s for s in verdict.sentences if s.status in ("contradicted", "unsupported")]
    assert verdict.flagged
    assert verdict.probability == max(chances)
    assert sorted(s.probability for s in wrong) == sorted(chances)[1:]
    for sentence in verdict.sentences:
        marks = [
            mark for mark in verdict.unsupported if sentence.start <= mark.start < sentence.end
        ]
        assert bool(marks) == (sentence in wrong)
        assert all(mark.text == response[mark.start : mark.end] for mark in marks)
        if found := sentence.evidence:
            assert found.text == context[found.passage][found.start : found.end]
    assert [part.why for part in verdict.unchecked] == ["reasoning", "citation"]


@pytest.mark.parametrize(
    ("response", "doubted", "marked"),
    [
        ("They shut the desk.", "shut the", "shut"),
        ("They keep half of the fee.", "half of the", "half"),
        ("Returns end in May.", "in May", "May"),
        ("Returns are made in person.", "in person", "in person"),
        ("The fee is -$5 today.", "5", "-$5"),
    ],
)
def test_a_mark_has_its_sign_and_no_loose_article(tiny_scorer, response, doubted, marked):
    [answer] = tiny_scorer.reader([read_exchange({"context": POLICY, "response": response})])
    start = response.index(doubted)
    offsets = [(start, start + len(doubted))]
    sentence = replace(answer.sentences[0], offsets=offsets, wrong=torch.ones(1))
    answer = replace(answer, sentences=[sentence])
    verdict = tiny_scorer.detector.head.judge(answer, Calibration(threshold=0))
    assert [mark.text for mark in verdict.unsupported] == [marked]


def test_an_address_that_the_context_lacks_is_marked_and_one_that_it_has_is_not(tiny_scorer):
    lenient, context = with_threshold(tiny_scorer, 0.99), "See https://shop.example/returns."
    assert not lenient.score(context=context, response="Go to www.shop.example/returns.").flagged
    verdict = lenient.score(context=context, response="Go to https://shop.example/refunds.")
    assert [mark.text for mark in verdict.unsupported] == ["https://shop.example/refunds"]
    assert verdict.sentences[0].status == "unsupported"


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (
            {"context": "\u56fe\u4e66\u9986\u6bcf\u5468\u4e00\u95ed\u9986\u3002"},
            "context is in Chinese",
        ),
        ({"response": "Puedes devolver el producto dentro de un mes."}, "response is in Spanish"),
        (
            {"response": {"role": "assistant", "tool_calls": [call("f", "1", x=1)]}},
            "only a tool call",
        ),
        ({"context": "What is it?"}, "nothing to check"),
        ({"response": "---"}, "no words"),
    ],
)
def test_what_cannot_be_judged_gets_an_error(tiny_scorer, cells, cause):
    with pytest.raises(InputError, match=cause):
        tiny_scorer.score(**{"context": POLICY, "response": "It is free."} | cells)


@pytest.mark.parametrize(
    "response", ["Jos\u00e9 Mu\u00f1oz", "\u5317\u4eac", "42", "Caf\u00e9 de la Paix"]
)
def test_a_short_answer_or_a_foreign_name_is_judged(tiny_scorer, response):
    assert tiny_scorer.score(context=POLICY, question="Who?", response=response).sentences


def test_a_call_beside_prose_is_listed_as_unchecked(tiny_scorer):
    response = {"role": "assistant", "content": "I will look.", "tool_calls": [call("f", "1", x=1)]}
    verdict = tiny_scorer.score(context=POLICY, response=response)
    assert [(s.start, s.end) for s in verdict.sentences] == [(0, 12)]
    assert [part.why for part in verdict.unchecked] == ["tool call"]


def test_a_sentence_without_end_is_read_whole_in_pieces(tiny_scorer):
    response = "7" * 900 + " and " + "word " * 300
    sentences = tiny_scorer.score(context=POLICY, response=response).sentences
    assert "".join(response[s.start : s.end] for s in sentences).replace(
        " ", ""
    ) == response.replace(" ", "")


def test_a_saved_detector_scores_alike_under_autocast_and_in_half_precision(tiny_scorer, tmp_path):
    row = {"context": POLICY, "response": "Returns are free."}
    expected = tiny_scorer.score(**row).probability
    path = tiny_scorer.detector.save(tmp_path / "mine.safetensors")
    with torch.autocast("cpu"):
        assert Scorer.load(path, device="cpu", dtype="float32").score(**row).probability == expected
    halved = Scorer.load(path, device="cpu", dtype="bfloat16")
    assert halved.score(**row).probability == pytest.approx(expected, abs=0.03)


@pytest.mark.gpu
def test_a_gpu_agrees_with_the_cpu(tiny_scorer):
    row = {"context": f"{FILLER} {POLICY}", "response": "Returns are free. Cards are not."}
    found = Scorer.load(tiny_scorer.detector, device="cuda", dtype="float32").score(**row)
    assert found.probability == pytest.approx(tiny_scorer.score(**row).probability, abs=2e-3)


def test_a_model_of_transformers_is_refused(tiny_detector, tiny_model, tiny_tokenizer):
    with pytest.raises(InputError, match=r"Scorer\.load"):
        Scorer(tiny_detector, tiny_model, tiny_tokenizer)


def test_fit_learns_from_a_users_rows_what_the_head_did_not_know(tiny_scorer, tmp_path):
    def row(number, label):
        response = f"It costs {number + 500 * label}."
        spans = [{"start": 9, "end": len(response) - 1}] * label
        cells = {"context": f"Item {number} costs {number}.", "response": response}
        return cells | {"label": label, "spans": spans, "group": number}

    rows = [row(number, label) for number in range(100, 160) for label in (0, 1)]
    extract_features(rows[:90], None, tmp_path / "f", detector=tiny_scorer.detector)
    assert not any(b"Item 1" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    fitted = Detector.load(fit_detector(tmp_path / "f").save(tmp_path / "mine.safetensors"))
    verdicts = Scorer.load(fitted).score_batch(rows[90:])
    assert sum(v.flagged == r["label"] for v, r in zip(verdicts, rows[90:], strict=True)) >= 26
    aurocs = {name: found.auroc for name, found in evaluate(tmp_path / "f").results.items()}
    assert aurocs["refitted"] > max(aurocs["unchanged"], 0.9)
