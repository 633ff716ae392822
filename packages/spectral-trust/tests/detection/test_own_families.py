"""Families as objects: a user's own, their columns and versions, and the question that they use."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from spectral_trust import (
    DEFAULT_FAMILIES,
    Family,
    InputError,
    Scorer,
    SpectralTrustError,
    evaluate,
    extract_features,
    fit_detector,
    load_features,
)
from spectral_trust.families.catalogue import FAMILIES, as_families, find_family
from spectral_trust.features.extraction import Extractor
from spectral_trust.features.questions import asking_line
from spectral_trust.tables.forms import read_exchange

PASSAGE = "Oslo has 7 parks, and Lima has 12. Nobody has counted those of Rome."
QUESTION = "How many parks has Lima"


def on_prompt(reading):
    return reading.rows[..., : reading.start].sum(-1).mean(-1)


MINE = Family("on_prompt", on_prompt, ["share"], needs=["rows"])


def test_an_own_family_goes_from_a_dataframe_and_a_loaded_model_to_a_score(
    exchanges, tiny_model, tiny_tokenizer, tmp_path
):
    usual = Family("usual", lambda reading: reading.prompt.mean(-1).numpy())
    table, options = pd.DataFrame(exchanges), {"tokenizer": tiny_tokenizer}
    extract_features(table, tiny_model, tmp_path, families=[MINE, usual, "length"], **options)
    features = load_features(tmp_path)
    np.testing.assert_allclose(features.families["on_prompt"], features.families["usual"], 1e-5)
    detector = fit_detector(features, family=MINE, force=True)
    verdicts = Scorer(detector, tiny_model, tiny_tokenizer).score_batch(exchanges)
    assert [v.probability for v in verdicts] == pytest.approx(detector.predict(features), abs=1e-3)
    assert "on_prompt" in evaluate(features).to_dict()["results"]


def test_only_new_and_changed_rows_reach_the_model(
    exchanges, build_model, tiny_tokenizer, tmp_path
):
    model, answers = build_model("llama"), []
    spy = Family("spy", lambda answer: answers.append(answer.ids) or [0], per="answer")
    options = {"tokenizer": tiny_tokenizer, "families": [spy]}
    extract_features(exchanges[:5], model, tmp_path, **options)
    answers.clear()
    grown = [exchanges[0] | {"label": 0}, exchanges[1] | {"response": "x"}, *exchanges[2:6]]
    extract_features(grown, model, tmp_path, **options)
    assert sorted(map(tiny_tokenizer.decode, answers)) == [exchanges[5]["response"], "x"]
    assert load_features(tmp_path).labels.tolist() == [row["label"] for row in grown]


def test_a_family_of_the_wrong_shape_stops_the_run(exchanges, tiny_model, tiny_tokenizer):
    wrong = Family("wrong", lambda reading: reading.first.mean((0, 2)))
    with pytest.raises(SpectralTrustError, match=r"wrong gave shape \(4,\); expected \(3, 4, k\)"):
        Extractor(tiny_model, tiny_tokenizer, [wrong])([read_exchange(exchanges[0])])


@pytest.mark.parametrize(
    ("families", "cause"),
    [
        (["sinks"], "no built-in family"),
        ([on_prompt], "not a Family"),
        ([replace(MINE, name="sink")], "another name"),
        ([MINE, replace(MINE, version=2)], "two families"),
    ],
)
def test_a_bad_list_of_families_is_refused(families, cause):
    with pytest.raises(InputError, match=cause):
        as_families(families)


def test_every_stored_number_has_a_name_of_its_own(features_dir):
    features, names = load_features(features_dir), {}
    for family in DEFAULT_FAMILIES:
        width = features.families[family.name].shape[1]
        names[family.name] = family.columns(features.layers, features.heads, width)
        assert len(set(names[family.name])) == width
        assert {name.metric for name in names[family.name]} >= set(family.metrics)
    assert names["spectral"][(1 * 4 + 2) * 10 + 5] == (1, 2, "fiedler_value_delta")
    assert names["head_averaged"][5] == (1, None, "eig_energy")


def test_reading_stored_features_loads_no_torch():
    code = "import sys, spectral_trust.detectors.fitting; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_scoring_loads_no_library_that_only_fitting_needs():
    code = "import sys, spectral_trust.detectors.score_tables, spectral_trust.detectors.scorer\n"
    code += "sys.exit(' '.join({'sklearn', 'scipy.stats'} & set(sys.modules)) or 0)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def user(text):
    return {"role": "user", "content": text}


@pytest.mark.parametrize(
    "row",
    [
        {"context": PASSAGE, "question": QUESTION},
        {"prompt": f"{QUESTION}\n\n{PASSAGE}\nBe brief.", "question": QUESTION},
        {"prompt": f"{QUESTION}\n\n{PASSAGE}", "question": "Not in the prompt"},
        {"messages": [{"role": "system", "content": PASSAGE}, user(QUESTION)]},
        {"messages": [user(QUESTION), {"role": "tool", "content": PASSAGE}]},
        {"messages": [user(QUESTION), user(PASSAGE)]},
    ],
)
def test_the_question_is_found_wherever_it_stands(row, tiny_model, tiny_tokenizer):
    extractor = Extractor(tiny_model, tiny_tokenizer, ["relevance"])
    example = extractor.encode(read_exchange(row | {"response": "12"}))
    assert tiny_tokenizer.decode([example.ids[at] for at in example.question]) == QUESTION
    _, words = extractor.with_words(example)
    source = tiny_tokenizer.decode(np.array(example.ids)[words.relevance > 0])
    assert PASSAGE in source
    assert "How" not in source
    assert not source.endswith("assistant\n")


@pytest.mark.parametrize(
    ("prompt", "question"),
    [
        ("Use the text.\nAnn won.\nQuestion: Who won?\nAnswer:", "Question: Who won?"),
        ("Ann won. Who won?", "Who won?"),
        ("Summarise:\n" + "Ann won. " * 50, "Summarise:"),
        ("谁赢了\uff1f\n安赢了。", "谁赢了\uff1f"),
    ],
)
def test_a_plain_prompts_question_is_the_line_that_asks(prompt, question):
    assert asking_line(prompt) == question


def test_version_1_ignores_the_question_that_version_2_uses(tiny_model, tiny_tokenizer):
    row = {"prompt": f"{QUESTION}\n{PASSAGE}", "response": "12"}
    exchanges = [read_exchange(row | {"question": question}) for question in (QUESTION, "Rome")]
    for family, same in [(find_family("relevance", 1), True), (FAMILIES["relevance"], False)]:
        one, other = Extractor(tiny_model, tiny_tokenizer, [family])(exchanges)
        assert (
            np.allclose(one.features["relevance"], other.features["relevance"], atol=1e-5) == same
        )
