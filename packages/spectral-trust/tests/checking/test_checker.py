"""Checking responses with a detector fitted on a tiny reader."""

import numpy as np
import pandas as pd
import pytest
import torch

from spectral_trust import Checker, InputError, WordDetector, read_exchange
from spectral_trust.text.claims import Claims
from spectral_trust.text.statements import read_statements
from spectral_trust.words.attention import AttentionReader
from spectral_trust.words.layout import Layout
from spectral_trust.words.reader import ResponseReader

CONTEXT = "Graz is old. It has 31 parks."


def test_a_number_that_the_context_lacks_is_marked_and_a_right_one_is_not(checker):
    wrong = checker.check(context=CONTEXT, response="Graz is old. It has 87 parks.")
    right = checker.check(context=CONTEXT, response="Graz is old. It has 31 parks.")
    assert str(wrong) == "Graz is old. It has [[87]] parks."
    assert wrong.sentences[0].probability < wrong.sentences[1].probability <= wrong.probability
    assert (right.flagged, right.unsupported) == (False, [])


def test_the_callers_autocast_changes_no_verdict(checker):
    cells = {"context": CONTEXT, "response": "Graz is old. It has 87 parks."}
    with torch.autocast("cpu"):
        verdict = checker.check(**cells)
    assert verdict == checker.check(**cells)


class OnAnotherDevice(torch.Tensor):
    """Like a tensor on a second card, it must be moved before it is joined to others."""

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        if function in (torch.cat, torch.stack) and not all(type(x) is cls for x in args[0]):
            raise RuntimeError("expected all tensors to be on the same device")
        result = super().__torch_function__(function, types, args, kwargs)
        return result.as_subclass(torch.Tensor) if function is torch.Tensor.to else result


def test_the_readers_layers_may_lie_on_several_devices(build_model, tiny_tokenizer):
    model = build_model("llama")
    reader = ResponseReader(model, tiny_tokenizer)
    exchanges = [read_exchange({"context": CONTEXT, "response": "It is old."})]
    [expected] = reader(exchanges)
    model.model.layers[0].register_forward_hook(lambda *call: call[2].as_subclass(OnAnotherDevice))
    model.model.layers[1].register_forward_pre_hook(lambda _, x: (x[0].to("cpu"), *x[1:]))
    [found] = reader(exchanges)
    torch.testing.assert_close(found.features, expected.features)


def test_the_weights_are_those_of_eager_attention(build_model, tiny_tokenizer):
    model = build_model("llama", attn_implementation="eager")
    layout, attention_reader = (
        Layout(model, tiny_tokenizer),
        AttentionReader(model, tiny_tokenizer, 8),
    )
    excerpt = layout.excerpt([CONTEXT], read_statements([CONTEXT]))
    inputs = [
        layout.sequence(excerpt, *layout.answers("Why?", text)) for text in ("Gz", "It is old")
    ]
    attention, example = dict(attention_reader(inputs))[0], inputs[0]
    layers = model(torch.tensor([example.ids]), output_attentions=True).attentions
    rows = torch.cat([layers[layer][0] for layer in attention_reader.layers])
    last, z = rows[:, -1], example.context.start + CONTEXT.index("z")
    context = last[:, example.context]
    expected = [context.sum(1), context.amax(1), last[:, 0], last[:, -2:].sum(1)]
    expected += [last[:, example.question].sum(1), last[:, z], rows[:, -2, z]]
    torch.testing.assert_close(attention.weights[-1], torch.stack(expected, 1))
    assert torch.equal(attention.sources[-1], context.argmax(1))


def test_every_architecture_can_be_the_reader(architecture, build_model, tiny_tokenizer):
    exchange = read_exchange({"context": CONTEXT, "response": "It is old."})
    [read] = ResponseReader(build_model(architecture), tiny_tokenizer)([exchange])
    assert {len(values) for values in read.features.values()} == {len("It is old.")}
    assert all(values.isfinite().all() for values in read.features.values())


def test_the_order_of_passages_changes_only_their_numbers(checker):
    passages = ["Graz is old.", "", "It has 31 parks.", "Cats purr."]
    one, other = (
        checker.check(context=order, response="It has 87 parks.")
        for order in (passages, passages[::-1])
    )
    assert one.probability == other.probability
    for checked, order in ((one, passages), (other, passages[::-1])):
        evidence = checked.sentences[0].evidence
        assert order[evidence.passage][evidence.start : evidence.end] == evidence.text != ""


def test_the_assistants_earlier_turns_are_no_support(checker):
    def verdict(role, text):
        turns = [("system", "Graz is old."), (role, text), ("user", "Parks?")]
        messages = [{"role": role, "content": text} for role, text in turns]
        return checker.check(messages=messages, response="It has 37 parks.").probability

    assert verdict("assistant", "It has 37 parks.") == verdict("assistant", "Hello.")
    assert verdict("tool", "It has 37 parks.") != verdict("tool", "Hello.")


@pytest.mark.parametrize("place", [0, 177, 300])
def test_support_is_found_anywhere_in_a_context_longer_than_the_window(
    tiny_model, tiny_tokenizer, place
):
    filler = ["Cats purr all day."] * 300
    context = " ".join(["Graz is old.", *filler[:place], "It has 31 parks.", *filler[place:]])
    assert len(context) > 2 * tiny_model.config.max_position_embeddings
    responses = [f"Old Graz has {number} parks." for number in (31, 87)]
    exchanges = [read_exchange({"context": context, "response": text}) for text in responses]
    right, wrong = ResponseReader(tiny_model, tiny_tokenizer)(exchanges)
    # The sixth cue says that the context lacks a token's word.
    assert not right.features["words"][:, 5].any()
    assert wrong.features["words"][:, 5].nonzero().flatten().tolist() == [13, 14]


def test_the_end_of_a_response_longer_than_the_window_is_checked(checker):
    response = "<think>99?</think>" + "Graz is old. " * 90 + "It has 87 parks."
    checked = checker.check(context=CONTEXT, response=response)
    assert len(checked.sentences) == 91
    assert [response[mark.start : mark.end] for mark in checked.unsupported] == ["87"]


def test_citations_and_emphasis_change_only_where_the_marks_lie(checker):
    plain = checker.check(context=CONTEXT, response="Graz is old. It has 87 parks.")
    cited = checker.check(
        context=CONTEXT, response="Graz is old [1, 2]. It has **87** parks.[doc3]"
    )
    assert cited.probability == plain.probability
    assert str(cited) == "Graz is old [1, 2]. It has **[[87]]** parks.[doc3]"
    assert plain.to_dict()["unchecked"] == []
    assert cited.to_dict()["unchecked"] == [
        {"start": 12, "end": 18, "text": "[1, 2]", "why": "citation"},
        {"start": 40, "end": 46, "text": "[doc3]", "why": "citation"},
    ]


@pytest.mark.parametrize("response", ["The list is [1, 2].", "[3]", "2**3 = 8", "In [1932]."])
def test_values_that_look_like_markup_are_read(response):
    assert Claims(response).text == response


def test_a_bad_row_gets_its_cause_and_harms_no_other(checker):
    good = {"context": CONTEXT, "response": "It has 31 parks."}
    bad = [
        {"question": "Parks?", "response": "31"},
        good | {"context": [" "], "prompt": "Parks?"},
        good | {"context": '{"parks": null}'},
        good | {"response": "\ud800"},
        good | {"context": "a" * 4_000_001},
    ]
    *errors, checked = checker.check_batch([*bad, good])
    causes = ["no context", "nothing to check", "nothing to check", "Unicode", "limit is 4,000,000"]
    assert all(cause in str(error) for cause, error in zip(causes, errors, strict=True)), errors
    assert checked.probability == pytest.approx(checker.check(**good).probability, abs=1e-3)


def test_a_saved_detector_scores_as_before_and_only_with_its_reader(
    checker, tiny_model, tiny_tokenizer, build_model, tmp_path
):
    loaded = WordDetector.load(checker.detector.save(tmp_path / "d.safetensors"))
    row = {"context": CONTEXT, "response": "It has 87 parks."}
    assert Checker(loaded, tiny_model, tiny_tokenizer).check(**row) == checker.check(**row)
    other = build_model("llama")
    other.model.layers[0].mlp.up_proj.weight.data.neg_()
    with pytest.raises(InputError, match="another model"):
        Checker(loaded, other, tiny_tokenizer)


@pytest.mark.gpu
def test_cuda_gives_the_cpus_verdicts(checker, build_model, tiny_tokenizer):
    contexts = [CONTEXT, CONTEXT, "Cats nap all day. " * 150 + CONTEXT]
    rows = [{"context": context, "response": "It has 87 parks."} for context in contexts]
    on_gpu = Checker(checker.detector, build_model("llama").cuda(), tiny_tokenizer)
    ours, theirs = ([x.probability for x in c.check_batch(rows)] for c in (on_gpu, checker))
    np.testing.assert_allclose(ours, theirs, atol=5e-3)


def test_half_an_emoji_in_a_question_spoils_only_its_row(checker):
    good = {"context": CONTEXT, "response": "It has 87 parks."}
    error, checked = checker.check_batch([good | {"question": "Parks \ud83d"}, good])
    assert "Unicode" in str(error)
    assert checked.flagged


@pytest.mark.parametrize(
    "cells", [{"prompt": "How many parks?"}, {"messages": [{"role": "user", "content": "Parks?"}]}]
)
def test_a_bare_question_is_nothing_to_check_against(checker, cells):
    with pytest.raises(InputError, match="nothing to check"):
        checker.check(**cells, response="It has 31 parks.")


def test_a_question_is_not_given_as_evidence(checker):
    turns = [("user", "It has how many parks, that old town?"), ("tool", "31")]
    messages = [{"role": role, "content": text} for role, text in turns]
    [sentence] = checker.check(messages=messages, response="It has 31 parks.").sentences
    assert (sentence.evidence.passage, sentence.evidence.text) == (1, "31")


def test_words_after_a_mentioned_reasoning_tag_are_checked(checker):
    response = "It logs <think> tags. It has 87 parks."
    checked = checker.check(context=CONTEXT, response=response)
    assert checked.sentences[-1].end == len(response)
    assert "87" in checked.unsupported[-1].text


def test_a_checker_takes_a_file_and_a_data_frame(checker, tiny_model, tiny_tokenizer, tmp_path):
    own = Checker(checker.detector.save(tmp_path / "d"), tiny_model, tiny_tokenizer)
    frame = pd.DataFrame({"context": CONTEXT, "response": ["It has 87 parks.", ""]})
    checked, error = own.check_batch(frame)
    assert checked == checker.check(context=CONTEXT, response="It has 87 parks.")
    assert "empty" in str(error)


def test_a_wrong_argument_is_named(checker, tiny_model, tmp_path):
    path = checker.detector.save(tmp_path / "d")
    for call, cause in [
        (lambda: checker.check(context=CONTEXT, response="No.", qestion="Why?"), "no qestion="),
        (lambda: Checker(path, tiny_model, None), "a loaded tokenizer"),
        (lambda: Checker.load(path, devise="cpu"), "no devise="),
        (lambda: Checker.load(tmp_path / "absent"), "is not a file"),
        (lambda: checker.generating("Why?"), "only a detector of whole answers"),
    ]:
        with pytest.raises(InputError, match=cause):
            call()
