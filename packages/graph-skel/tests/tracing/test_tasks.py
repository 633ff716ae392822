"""Circuits of a task, against hooks on the Hugging Face model itself."""

import csv
import json
import random
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from graph_skel import CircuitPipeline, GraphSkelError, Tracer, read_graph, verify
from graph_skel.faithfulness import Shares
from graph_skel.tracing.task import finding
from graph_skel.tracing.task.table import Row, read_table
from graph_skel.tracing.task.testing import _interval

SHARED = Path(__file__).resolve().parents[5] / "shared" / "data"
BY_HAND = {"heads": [[0, 1], [1, 3], [2, 0]], "neurons": [[0, 5], [1, 7], [2, 79]]}


def task(count, seed=0):
    """Prompts of three lengths, and baselines that are not always as long."""
    generator, rows = random.Random(seed), []
    for _ in range(count):
        before, after = (
            " ".join(f"w{generator.randrange(20, 50)}" for _ in range(generator.randint(1, 2)))
            for _ in range(2)
        )
        other = generator.choice(["w9", "w9", "w3 w9"])
        prompt, baseline = (f"{before} {word} {after} w6" for word in ("w2", other))
        target = generator.choice(["w7", ["w7", "w1"]])
        rows.append({"prompt": prompt, "baseline": baseline, "target": target, "against": "w8"})
    return rows


def written(rows, path):
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return path


def by_hooks(tracer, patched, circuit, rows, measure="logit"):
    kept = {}
    for kind in ("head", "neuron"):
        for layer, index in circuit[f"{kind}s"]:
            kept.setdefault((kind, layer), []).append((slice(None), index))
    scores = []
    for row in rows:
        ids = (tracer.vocabulary.encode(row[side]) for side in ("prompt", "baseline"))
        words = (np.atleast_1d(row[side]).tolist() for side in ("target", "against"))
        tokens = map(tracer.tokenizer.convert_tokens_to_ids, words)
        scores.append(patched(tracer.model, *ids, *tokens, kept, measure))
    whole, low, removed, alone = np.array(scores).T
    gap = (whole - low).mean()
    figures = (alone - low).mean() / gap, (whole - removed).mean() / gap
    return pytest.approx([*figures, abs(alone - whole).mean() / abs(gap)], 2e-3, 2e-3)


def shares(figures):
    figures = figures if isinstance(figures, dict) else vars(figures)
    return [figures[name] for name in ("alone", "removed", "error")]


@pytest.fixture(scope="module")
def circuit(tracer):
    return tracer.find_circuit(task(24), size=12)


@pytest.mark.parametrize(
    ("model_type", "measure"),
    [("gpt2", "logit"), ("gpt_neox", "logit"), ("gemma2", "probability"), ("llama", "kl")],
)
def test_a_circuit_written_by_hand_gets_the_figures_of_plain_patching(
    tiny_network, tokenizer, patched, model_type, measure
):
    tracer, rows = Tracer(tiny_network(model_type), tokenizer), task(8)
    result = verify(BY_HAND, tracer, pairs=rows, measure=measure)
    assert shares(result) == by_hooks(tracer, patched, BY_HAND, rows, measure)
    assert (result.size, result.pairs, result.seen) == (6, 8, 0)


def test_the_held_out_figures_are_those_of_the_held_out_rows(circuit, tracer, patched):
    document, rows = circuit.to_dict(), task(24)
    tested = [rows[number - 1] for number in document["held_out"]["rows"]]
    assert (len(tested), len(circuit.heads) + len(circuit.neurons)) == (6, 12)
    assert shares(document["held_out"]) == by_hooks(tracer, patched, document, tested)
    assert circuit.held_out in circuit.result.curve
    assert verify(circuit, tracer, pairs=rows).seen == 18


def test_the_held_out_rows_have_no_part_in_any_choice(tracer):
    first = tracer.find_circuit(rows := task(16))
    for number, other in zip(first.held_out_rows, task(4, seed=1), strict=True):
        rows[number - 1] = other | {"target": "w4"}
    second = tracer.find_circuit(rows)
    assert (second.heads, second.neurons) == (first.heads, first.neurons)
    assert second.graph.labels == first.graph.labels
    assert second.held_out != first.held_out


def test_rows_with_the_same_two_prompts_stay_together_and_the_search_takes_few(tracer):
    rows = task(150)
    rows += [row | {"prompt": row["baseline"], "baseline": row["prompt"]} for row in rows]
    with tracer.reading(read_table(rows), chat=False) as (_, requests):
        split = finding.split_rows(requests, 0.25, 0.25, seed=0)
    parts = [{frozenset([*rows[n - 1].values()][:2]) for n in part} for part in split]
    assert sum(map(len, parts)) == len(set.union(*parts))
    assert len(split.searching) + len(split.sizing) == finding.MAX_PAIRS


def test_the_search_finds_the_only_nodes_that_carry_the_task(tiny_network, tokenizer):
    network = tiny_network("llama")
    for number, layer in enumerate(network.model.layers):
        heads, neurons = layer.self_attn.o_proj.weight, layer.mlp.down_proj.weight
        heads[:, 8 * (number == 1) :] *= 0.001
        neurons[:, 3 * (number == 2) :] *= 0.001
    found = Tracer(network, tokenizer).find_circuit(task(24))
    assert (found.held_out.size, found.held_out.judged()) == (5, "yes")
    assert (1, 0) in found.heads
    assert found.held_out.error < 0.05 < found.held_out.random.error


def test_it_says_so_if_no_size_explains_the_task(tracer, monkeypatch):
    monkeypatch.setattr(finding, "SIZES", (1, 2))
    assert tracer.find_circuit(task(16)).verdict.startswith("No circuit of up to 2 nodes explains")


def test_alone_of_one_does_not_explain_pairs_that_are_each_off():
    assert [Shares(alone=1, removed=1, error=e).judged() for e in (0.2, 0.3)] == ["yes", "partly"]


def test_an_interval_is_students_and_counts_a_repeated_pair_once():
    parts = np.random.default_rng(0).normal(1, 0.3, 12)
    expected = stats.ttest_1samp(parts / 2, 0).confidence_interval()
    twice = np.tile(parts, 2), np.full(24, 2.0), np.tile(np.arange(12), 2)
    assert _interval(*twice) == pytest.approx(tuple(expected), 1e-4)


def test_the_graph_draws_the_circuit_and_names_no_token_that_varies(circuit):
    skeleton = CircuitPipeline().skeletonize(circuit.graph.to_json())
    drawn = {
        (m["kind"], m["layer"], m["index"]) for m in skeleton.members() if m["index"] is not None
    }
    expected = [("head", *h) for h in circuit.heads] + [("feature", *n) for n in circuit.neurons]
    assert drawn == set(expected)
    assert skeleton.graph.trace.task == circuit.result
    names = [label for label, nodes in skeleton.groups if skeleton.graph.is_feature[nodes[0]]]
    assert not [name for name in names if any(f"“w{n}”" in name for n in range(20, 50))]
    assert any("the changed token" in name for name in names)


def test_the_commands_find_a_circuit_and_test_it(cli, model_folder, tracer, patched, tmp_path):
    rows = [*task(12), {"prompt": "w1", "baseline": "w1", "target": "w7", "against": "w8"}]
    table, other = written(rows, tmp_path / "t.jsonl"), written(task(5, 1), tmp_path / "u.jsonl")
    run = cli(
        "run", "--pairs", table, "--model", model_folder, "--size", 6, "--output_dir", tmp_path
    )
    assert run.stdout.startswith("This circuit of 6 nodes ")
    assert "row 13 is skipped: the baseline has the same tokens" in run.stderr
    assert "100%" in run.stderr
    document = json.loads((tmp_path / "t_circuit.json").read_text())
    assert document["format_version"] == 1
    assert document["verdict"] in (tmp_path / "t_skeleton.html").read_text()
    assert model_folder not in json.dumps(document)
    expected = by_hooks(tracer, patched, document, task(5, 1))
    for name in ("t_circuit.json", "t_skeleton.json"):
        assert (
            shares(json.loads(cli("verify", tmp_path / name, "--pairs", other, "--json").stdout))
            == expected
        )
    assert "on the pair that is drawn" in cli("verify", tmp_path / "t_skeleton.json").stdout
    assert "give --pairs" in cli("verify", tmp_path / "t_circuit.json").stderr
    assert read_graph(tmp_path / "t_skeleton.json").trace.task.held_out.pairs == 3


def test_a_skeleton_of_one_pair_is_tested_at_every_position(tracer, patched):
    rows = task(5)
    graph = tracer.trace(size=6, **rows[0])
    circuit = {
        name: {
            (graph.layers[n], graph.indices[n])
            for n in graph.trace.chosen
            if graph.is_head[n] == is_head
        }
        for name, is_head in (("heads", True), ("neurons", False))
    }
    result = verify(graph, tracer, pairs=rows)
    assert (shares(result), result.seen) == (by_hooks(tracer, patched, circuit, rows), 1)


def test_with_kl_divergence_a_table_needs_no_answers(tracer, patched):
    rows = task(12)
    bare = [{"clean": row["prompt"], "corrupted": row["baseline"]} for row in rows]
    found = tracer.find_circuit(bare, size=8, measure="kl").to_dict()
    tested = [rows[number - 1] for number in found["held_out"]["rows"]]
    assert shares(found["held_out"]) == by_hooks(tracer, patched, found, tested, "kl")


@pytest.mark.parametrize(
    ("circuit", "cause"),
    [
        ({"heads": [[3, 0]]}, r"head \[3, 0\], but the model has 3 layers of 4 heads"),
        ({"neurons": [[1, 80]]}, "3 layers of 80 neurons"),
        ({"heads": [[0, -1]]}, r"circuit.heads\[0\]\[1\]"),
        ({"heads": ["9.9"]}, "Expected `array`"),
        ({"heads": [], "format_version": 2}, "later graph-skel"),
    ],
)
def test_a_bad_circuit_is_refused(tracer, circuit, cause):
    with pytest.raises(GraphSkelError, match=cause):
        verify(circuit, tracer, pairs=task(2))


@pytest.mark.parametrize(
    ("content", "flags", "cause"),
    [
        ("", [], "has no usable row"),
        ('[{"prompt": "w1"', [], "is not valid JSON"),
        ('{"prompt": "w1", "target": "w2"}', [], 'no column "baseline" or "corrupted"'),
        (json.dumps(task(3)), [], "needs 4 different pairs, and this has 3"),
        (json.dumps(task(5)), ["--size", "2001"], "1 to 2,000 nodes"),
        (json.dumps(task(5)), ["--held_out", "1"], "between 0 and 1"),
        (json.dumps(task(5)), ["--target", "w1"], "no meaning with --pairs"),
        (json.dumps(task(5)), ["--chat"], "chat template"),
    ],
    ids=range(8),
)
def test_a_bad_table_or_flag_gets_one_line(cli, model_folder, tmp_path, content, flags, cause):
    (path := tmp_path / "t.json").write_text(content)
    result = cli("run", "--pairs", path, "--model", model_folder, "--output_dir", tmp_path, *flags)
    assert (result.exit_code, list(tmp_path.iterdir())) == (1, [path])
    assert cause in result.stderr.splitlines()[-1]


ROWS = [
    {"prompt": 'Café, "a"\nb', "baseline": "c", "target": [" x", " y"], "against": " z"},
    {"prompt": "d", "baseline": "e", "target": 17, "against": "null"},
]


@pytest.mark.parametrize(
    ("name", "encoding", "form"),
    [
        ("a.json", "utf-8", lambda: json.dumps(ROWS, indent=2)),
        ("a.json", "utf-16", lambda: json.dumps({"prompts": ROWS})),
        ("a.json", "utf-8-sig", lambda: "\r\n\r\n".join(map(json.dumps, ROWS))),
        ("a.csv", "utf-8-sig", ","),
        ("a.csv", "cp1252", ";"),
        ("a.tsv", "utf-16", "\t"),
    ],
)
def test_a_table_reads_alike_however_it_was_saved(tmp_path, name, encoding, form):
    with (path := tmp_path / name).open("w", encoding=encoding, newline="") as file:
        if callable(form):
            file.write(form())
        else:
            header = ["Clean", "corrupted", "target", "against"]
            csv.writer(file, delimiter=form).writerows([header, *map(dict.values, ROWS)])
    assert read_table(path).rows == {
        1: Row('Café, "a"\nb', "c", [" x", " y"], [" z"]),
        2: Row("d", "e", ["17"], ["null"]),
    }


def test_each_bad_row_is_named_and_skipped(tmp_path, caplog):
    good = ROWS[1]
    bad = [good | {"against": None}, good | {"prompt": 3}, good | {"target": [[1]]}, 7]
    path = written([*bad, good], tmp_path / "a.jsonl")
    path.write_text("{broken\n" + path.read_text())
    assert list(read_table(path).rows) == [6]
    assert [f"row {n} is skipped" in line for n, line in enumerate(caplog.messages, 1)] == [
        True
    ] * 5


@pytest.mark.skipif(not SHARED.is_dir(), reason="the reference pairs are not here")
def test_the_files_of_marks_and_others_are_read_as_they_are():
    counts = [len(read_table(path).rows) for path in sorted(SHARED.glob("pairs/*.json"))]
    assert counts == [480, 120, 2400]


@pytest.mark.slow
@pytest.mark.skipif(not SHARED.is_dir(), reason="the reference traces are not here")
def test_what_researchers_bring_is_traced():
    labels, tracers = {}, {}
    for case in map(json.loads, (SHARED / "faults" / "traces.jsonl").read_text().splitlines()):
        if case["model"] not in tracers:
            tracers[case["model"]] = Tracer(case["model"], device="cpu")
        result = verify(tracers[case["model"]].trace(**case["trace"]), tracers[case["model"]])
        assert result.removed > 0.7, case["name"]
        labels[case["name"]] = result.token
    assert labels == {
        "contraction_answer": " haven vs hasn",
        "digit_tokens": "7/8/9 vs 1/2/3",
        "multi_token_answer": " South vs Argentina",
        "pythia": " Warsaw vs Athens",
        "unequal_lengths": " Wellington vs Madrid",
    }
