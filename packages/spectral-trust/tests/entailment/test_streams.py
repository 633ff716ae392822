"""A response that arrives in pieces gets the verdicts of the whole. The weights are random."""

import json
import random
import re

import pytest
from typer.testing import CliRunner

from spectral_trust import InputError, check, check_stream
from spectral_trust.cli import app
from spectral_trust.entailment.network import Network
from spectral_trust.entailment.pairs import Context

CELLS = {"context": ["Returns are free.", "A card costs $4.99."], "question": "Is it free?"}
RESPONSES = [
    "It costs $4.99 a day. Dr. Lee paid 3.5 times that! Did he? Yes.",
    "<think>It is 5. Or not.\nHm.</think>\n\nReturns are **free.** They are not [2]. See [1].",
    "It is free. [doc:1, p. 3] It is not.[2] See https://a.example/b.c for more.\n\nSources: [1]",
    "You can order:\n1. A card, e.g. a red one\n2. Days\n\n| a | b |\n|---|---|\n| 1 | 2 |\n",
    "It is a line that is long enough to have been wrapped and\nso it goes on. Then it ends.",
    'I will look.\n{"name": "f",\n "arguments": {"a": "No. Never."}}\nIt is done.',
    "Run this.\n```\nx = order [1]\ny = 2\n```\nIt is free. <think>Not. So.</think> Or not.",
    "It is free. " + "It costs a lot, and " * 30 + "so on. Caf\u0065\u0301 \U0001f333 is near.",
]


def cut(text, seed):
    rng = random.Random(seed)
    places = sorted(rng.sample(range(len(text)), len(text) // (1 + 4 * seed)))
    return [text[a:b] for a, b in zip([0, *places], [*places, None], strict=True)]


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("response", RESPONSES)
def test_any_cuts_give_the_sentences_and_the_verdict_of_the_whole(tiny_scorer, response, seed):
    whole = tiny_scorer.score(**CELLS, response=response)
    stream = tiny_scorer.stream(cut(response, seed), **CELLS)
    sentences = list(stream)
    assert [s.text for s in sentences] == [response[s.start : s.end] for s in whole.sentences]
    expected = pytest.approx([s.probability for s in whole.sentences], abs=1e-4)
    assert [s.probability for s in sentences] == expected
    assert [mark.text for s in sentences for mark in s.unsupported] == [
        mark.text for mark in whole.unsupported
    ]
    rounded = json.loads(json.dumps(whole.to_dict()), parse_float=near)
    assert stream.verdict.to_dict() == rounded


def near(text):
    return pytest.approx(float(text), abs=1e-4)


def test_a_sentence_comes_when_the_next_begins_and_nothing_is_read_twice(tiny_scorer, monkeypatch):
    contexts, pairs, prepare, read = [], [], Context.__init__, Network.__call__
    monkeypatch.setattr(Context, "__init__", lambda *x: contexts.append(1) or prepare(*x))
    monkeypatch.setattr(Network, "__call__", lambda *x: pairs.extend(x[1]) or read(*x))
    stream = tiny_scorer.stream(**CELLS, threshold=0)
    pieces = ["It costs $4", ".", None, "99", ". ", "Not", " a day.\n", "Bye"]
    said = [[sentence.text for sentence in stream.feed(piece)] for piece in pieces]
    assert said == [[], [], [], [], [], ["It costs $4.99."], ["Not a day."], []]
    with pytest.raises(InputError, match="has not ended"):
        stream.verdict  # noqa: B018
    assert [(sentence.text, sentence.flagged) for sentence in stream.finish()] == [("Bye", True)]
    assert (len(contexts), len(pairs)) == (1, 3)


def test_bad_input_is_refused_as_early_as_it_shows(tiny_scorer):
    with pytest.raises(InputError, match="nothing to check"):
        tiny_scorer.stream(context="What is it?")
    with pytest.raises(InputError, match="a piece is a dict"):
        tiny_scorer.stream(**CELLS).feed({"text": "Hi"})
    with pytest.raises(InputError, match="the response is empty"):
        list(tiny_scorer.stream([], **CELLS))


def test_the_command_follows_standard_input(tiny_detector, tmp_path, gsp_cli):
    asked = ["score", "--detector", str(tiny_detector.save(tmp_path / "d")), "--threshold", "0"]
    asked += ["--context", "It is free.", "--context", "It is red."]
    said = "<think>Hm.</think>It costs $4.99 [7]. Caf\u00e9s are near."
    done = CliRunner().invoke(app, [*asked, "--stream", "--json", "--max-flagged", "0"], said)
    *sentences, verdict = map(json.loads, done.stdout.splitlines())
    assert [s["text"] for s in sentences] == ["It costs $4.99 [7].", "Caf\u00e9s are near."]
    assert (done.exit_code, verdict["flagged"]) == (3, True)

    followed = CliRunner().invoke(app, [*asked, "--stream"], said).stdout
    for printed in (followed, gsp_cli(*asked, "--response", said).stdout):
        assert re.findall(r"(?m)^  (\w+) +\d+%", printed) == [s["status"] for s in sentences]
        assert "(threshold 0%)" in printed
        assert "Citation [7]: there is no such passage\nNot checked (reasoning): <think>" in printed


def test_check_stream_ends_with_the_verdict_of_check(tiny_scorer, monkeypatch):
    monkeypatch.setattr("spectral_trust.detectors.scorer._load_shipped", lambda: tiny_scorer)
    stream = check_stream(["It is ", "free [1]."], **CELLS, threshold=0.1)
    assert [sentence.text for sentence in stream] == ["It is free [1]."]
    assert stream.verdict == check(**CELLS, response="It is free [1].", threshold=0.1)
