"""Thresholds, the gate for CI, and checking every turn of a log. The weights are random."""

import json

import pytest
from sklearn.metrics import roc_auc_score

from spectral_trust import InputError, read_exchange, score_answers

POLICY = "Returns are free for 30 days. Gift cards cannot be refunded."
ROWS = [{"context": POLICY, "response": f"It costs {n} a day."} for n in (1, 22, 333, 4444)]
CALL = {"id": "c1", "function": {"name": "get_order", "arguments": '{"id": 7}'}}
LOG = [
    {"role": "assistant", "content": "Hello!"},
    {"role": "user", "content": "Where is order 7?"},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c1", "content": "It is on the way."},
    {"role": "assistant", "content": "I refunded $50."},
    {"role": "user", "content": "And when is it here?"},
    {"role": "assistant", "content": "It is on the way."},
    {"role": "user", "content": "Thanks."},
]


@pytest.fixture
def run(gsp_cli, tiny_detector, tmp_path):
    """``run(rows, *flags)`` gives the command's result, with the ``rows`` that it wrote."""
    detector, table = tiny_detector.save(tmp_path / "d"), tmp_path / "rows.json"

    def score(rows, *flags, out=tmp_path / "out.jsonl"):
        table.write_text(json.dumps(rows))
        written = ["--out", out] if out else []
        done = gsp_cli("score", table, "--detector", detector, "--dtype", "fp32", *written, *flags)
        lines = out.read_text().splitlines() if out and out.exists() else []
        done.rows = list(map(json.loads, lines))
        return done

    return score


@pytest.fixture(scope="module")
def chances(tiny_scorer):
    return [verdict.probability for verdict in tiny_scorer.score_batch(ROWS)]


def test_a_threshold_decides_the_flag_and_leaves_the_scorer_as_it_was(tiny_scorer, chances):
    middle = sum(sorted(chances)[1:3]) / 2
    verdicts = tiny_scorer.score_batch(ROWS, threshold=middle)
    assert [v.flagged for v in verdicts] == [chance > middle for chance in chances]
    assert [bool(v.unsupported) for v in verdicts] == [v.flagged for v in verdicts]
    assert verdicts[0].to_dict()["threshold"] == middle
    assert tiny_scorer.score(**ROWS[0]).threshold == 0.5
    assert tiny_scorer.score(**ROWS[0], threshold=0).flagged


@pytest.mark.parametrize("bad", [5, -0.1, float("nan"), "0.5", True])
def test_a_threshold_that_is_no_probability_is_refused(tiny_scorer, bad):
    with pytest.raises(InputError, match="from 0 to 1"):
        tiny_scorer.score(**ROWS[0], threshold=bad)


def test_the_gate_counts_what_is_flagged_or_not_scored(run, chances):
    rows, top = [*ROWS, {"context": POLICY, "response": ""}], sum(sorted(chances)[2:]) / 2
    passing = run(rows, "--threshold", top, "--max-flagged", 0.4)
    assert passing.exit_code == 0
    assert f"1 flagged, 3 passed, 1 not scored (threshold {top:.4g})" in passing.stdout
    failing = run(rows, "--threshold", top, "--max-flagged", 0.39, out=None)
    assert failing.exit_code == 3
    assert "2 of 5 rows" in failing.stderr
    assert run(rows[-1:], "--max-flagged", 0.5).exit_code == 3
    assert run(rows, "--max-flagged", 5).exit_code == 1


def test_labels_add_auroc_false_alarms_and_misses(tiny_detector, chances, tmp_path):
    order = sorted(range(4), key=chances.__getitem__)
    labels = [int(order.index(row) in (0, 3)) for row in range(4)]
    rows = [row | {"label": label} for row, label in zip(ROWS, labels, strict=True)]
    lowest = sum(sorted(chances)[:2]) / 2
    summary = score_answers(rows, tiny_detector, tmp_path / "out.jsonl", threshold=lowest)
    assert (summary.flagged, summary.passed, summary.false_alarms, summary.misses) == (3, 1, 2, 1)
    assert summary.auroc == pytest.approx(roc_auc_score(labels, chances))
    assert summary.exceeds(0.7)
    assert not summary.exceeds(0.75)


def test_labels_of_another_meaning_stop_a_run_only_if_they_are_named(run):
    rows = [row | {"label": name} for row, name in zip(ROWS, "aabb", strict=True)]
    assert "4 flagged" in run(rows, "--threshold", 0).stdout
    assert run(rows, "--label-column", "label").exit_code == 1
    named = run(rows, "--threshold", 0, "--hallucinated", "a", "--faithful", "b")
    assert "false alarms: 2 of 2 faithful rows; misses: 0 of 2" in named.stdout


def test_a_users_columns_of_the_same_names_survive_scoring_twice(run):
    own = {"threshold": 0.25, "citations": ["mine"], "turns": 3}
    [twice] = run(run([ROWS[0] | own]).rows, "--threshold", 0.75).rows
    assert (twice["input_threshold"], twice["threshold"]) == (0.25, 0.75)
    assert (twice["citations"], twice["turns"]) == (["mine"], 3)


def test_each_turn_is_judged_as_if_the_log_ended_with_it(tiny_scorer):
    verdict = tiny_scorer.score(messages=LOG, every_turn=True)
    greeting, *turns = verdict.turns
    assert (greeting.position, greeting.error) == (0, "nothing comes before this turn")
    assert [turn.position for turn in turns] == [4, 6]
    alone = [tiny_scorer.score(messages=LOG[: turn.position + 1]).probability for turn in turns]
    assert [turn.verdict.probability for turn in turns] == pytest.approx(alone, abs=1e-5)
    between = tiny_scorer.score(messages=LOG, every_turn=True, threshold=sum(alone) / 2)
    assert sorted(turn.verdict.flagged for turn in between.turns[1:]) == [False, True]
    assert between.flagged
    assert between.probability == pytest.approx(max(alone), abs=1e-5)


def test_a_claim_before_any_context_is_checked_and_a_response_cell_is_the_last_turn(tiny_scorer):
    messages = [LOG[1], LOG[4], LOG[7]]
    turns = tiny_scorer.score(messages=messages, response="Bye.", every_turn=True).turns
    assert [(t.position, t.verdict.response) for t in turns] == [
        (1, "I refunded $50."),
        (3, "Bye."),
    ]


def test_a_log_does_not_pass_while_a_turn_is_unread(tiny_scorer):
    spanish = {"role": "assistant", "content": "Puedes devolver el producto dentro de un mes."}
    asked = {"messages": [*LOG[:4], spanish, *LOG[5:]], "every_turn": True}
    with pytest.raises(InputError, match="message 5: the response is in Spanish"):
        tiny_scorer.score(**asked, threshold=1)
    assert "Spanish" in tiny_scorer.score(**asked, threshold=0).turns[1].error
    with pytest.raises(InputError, match="1,001 assistant turns"):
        tiny_scorer.score(messages=LOG[5:7] * 1001, every_turn=True)


def test_a_scored_log_is_scored_again_and_a_row_without_a_chat_has_no_turns(run):
    said = {"role": "assistant", "content": "It is free."}
    rows = [{"messages": [LOG[2], LOG[3], said]}, {"system": POLICY, "messages": [said, LOG[1]]}]
    rows = run([*rows, ROWS[0]], "--every-turn", "--threshold", 0).rows
    assert "turns" not in rows[2]
    assert list(run(rows, "--every-turn").rows[0]) == list(rows[0])


@pytest.mark.parametrize(
    ("before", "expected"),
    [
        (LOG[2:4], (1, "tool", ("c1", "get_order", {"id": 7}))),
        ([{"role": "system", "content": POLICY}], (0, "system", None)),
        ([{"role": "user", "content": POLICY}], (0, "user", None)),
    ],
)
def test_evidence_names_its_source_and_call(tiny_scorer, before, expected):
    [read] = tiny_scorer.reader([read_exchange({"messages": before, "response": "It is free."})])
    found = read.sentences[0].evidence
    assert (
        found.passage,
        found.source,
        found.call and tuple(vars(found.call).values()),
    ) == expected
