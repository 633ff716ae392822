import importlib
import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from graph_skel.grouping.pairs import fitted_coefficients
from graph_skel.selection.ranker import fitted_ranker

TOOLS = Path(__file__).resolve().parents[1]
CURATED = TOOLS.parents[1] / "shared" / "data" / "graphs" / "curated"


@pytest.fixture
def tool(monkeypatch):
    monkeypatch.syspath_prepend(TOOLS)
    return importlib.import_module("compare_skeletons")


@pytest.fixture
def references(tool):
    if not CURATED.is_dir():
        pytest.skip("the reference graphs are not here")
    return tool.read_references(CURATED)


def write_reference(path, seed):
    """Three pinned supernodes, one on each token."""
    rng = np.random.default_rng(seed)

    def node(name, kind, layer, position, **fields):
        return dict(node_id=name, feature_type=kind, layer=layer, ctx_idx=position, **fields)

    nodes, links, groups = [node("out", "logit", "9", 2, token_prob=0.9)], [], []
    for position in range(3):
        members = [f"f{position}{k}" for k in range(4)]
        groups.append([f"group {position}", *members])
        nodes.append(node(f"e{position}", "embedding", "E", position))
        for name in members:
            nodes.append(node(name, "cross layer transcoder", str(rng.integers(8)), position))
            for source, target in (f"e{position}", name), (name, "out"):
                links.append({"source": source, "target": target, "weight": rng.random()})
    pins = {"pinnedIds": [name for _, *names in groups for name in names], "supernodes": groups}
    path.write_text(json.dumps({"nodes": nodes, "links": links, "qParams": pins}))


def test_file_names_that_share_a_word_are_one_family(tool):
    names = ["calc-1", "opposite_of_small", "order-of-operations", "Calc-2", "small-zh"]
    assert tool.families(names).tolist() == [0, 1, 2, 0, 1]


def test_a_family_is_scored_without_its_own_answers(tool, tmp_path):
    for seed, name in enumerate(["first", "second"]):
        write_reference(tmp_path / f"{name}.json", seed)
    first, second = tool.read_references(tmp_path)
    assert tool.held_out_agreement([first, second]) == [1, 1]
    # Taught only by a graph whose groups cut across the tokens, it must get the first one wrong.
    crosswise = replace(second, truth=np.arange(12) % 4)
    assert tool.held_out_agreement([first, crosswise])[0] < 0.5


@pytest.mark.slow
def test_the_tables_hold_every_method_beside_the_published_figures(
    tool, tmp_path, monkeypatch, capsys
):
    for seed, name in enumerate(["first", "second"]):
        write_reference(tmp_path / f"{name}.json", seed)
    published = tmp_path / "published.tsv"
    published.write_text("graph\tari\tsize\tflow\nsecond\t0.3\t12\t0.5\nfirst\t0.1\t12\t0.5\n")
    monkeypatch.setattr(tool, "embedding_similarity", lambda labels: np.eye(len(labels)))
    monkeypatch.setattr(sys, "argv", ["tool", str(tmp_path), "--published", str(published)])
    tool.main()
    tables = capsys.readouterr().out
    assert "| One group for each token position | 1.000 ± 0.000 | 1.000 | 0 |" in tables
    assert "| `embedding` | 0.000 ± 0.000 | 0.000 | 2 |" in tables
    assert "| Published pipeline | 0.200 ± 0.100 | 0.100 | 0 |" in tables
    assert "| `flow` | 1.000 ± 0.000 | 1.000 | 0 |" in tables


def test_the_shipped_models_are_the_fitted_ones(tool, references):
    references += tool.read_references(CURATED.with_name("curated_gemma"))
    steps, shipped = importlib.import_module("fit_grouping").fit_steps(references), fitted_ranker()
    assert steps.circuit.coefficients == pytest.approx(fitted_coefficients(), abs=0.002)
    assert steps.ranker.weights == pytest.approx(shipped.weights, abs=0.005)
    assert steps.ranker.largest_size == shipped.largest_size


def test_held_out_agreement_with_researchers_is_at_least_a_half(tool, references):
    assert np.mean(tool.held_out_agreement(references)) >= 0.5
    assert np.mean(tool.held_out_agreement(references, labelled=False)) >= 0.5


def test_the_story_score_of_a_case_worked_by_hand(tool, tmp_path):
    write_reference(tmp_path / "first.json", 0)
    (reference,) = tool.read_references(tmp_path)
    story, steps = importlib.import_module("measure_story").story, reference.features.reshape(3, 4)
    assert story(reference, steps) == 1
    # One step found, half of another (Dice 2/3) and one missed, in two groups.
    assert story(reference, [steps[0], steps[1][:2]]) == pytest.approx(2 * (1 + 2 / 3) / (3 + 2))


def test_a_group_is_worth_nothing_unless_it_holds_half_of_a_step(tool, tmp_path):
    write_reference(tmp_path / "first.json", 0)
    (reference,) = tool.read_references(tmp_path)
    step = sorted(reference.steps[0])
    worths = reference.worths([set(step), set(step[:2]), set(step[:1])])
    assert worths == pytest.approx([1, 2 / 3, 0])


@pytest.mark.slow
def test_the_default_skeleton_tells_the_researchers_story_when_held_out(tool, references):
    measure = importlib.import_module("measure_story")
    references += tool.read_references(CURATED.with_name("curated_gemma"))
    pipelines = measure.held_out_pipelines(references)
    assert measure.stories(references, pipelines).mean() >= 0.33
    assert measure.stories([each.unlabelled for each in references], pipelines).mean() >= 0.33


def test_nothing_that_scores_a_family_is_fitted_to_it(tool, tmp_path):
    for seed, name in enumerate(["first", "second", "third"]):
        write_reference(tmp_path / f"{name}.json", seed)
    first, *others = tool.read_references(tmp_path)
    held_out = importlib.import_module("measure_story").held_out_pipelines
    honest, misled = (
        held_out([r, *others]) for r in (first, replace(first, truth=np.arange(12) % 4))
    )
    assert honest[0].selection == misled[0].selection
    assert honest[1].selection.ranker != misled[1].selection.ranker
    assert honest[1].selection.circuit != misled[1].selection.circuit
