"""The examples and the notebook under docs/ run, and show what they say they show."""

import re
import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[4] / "docs" / "examples"

pytestmark = pytest.mark.slow


@pytest.fixture
def run_example(tmp_path, monkeypatch, capsys, real_model):
    monkeypatch.chdir(tmp_path)
    loaded = "spectral_trust.published.instrumenter.load_model"
    monkeypatch.setattr(loaded, lambda settings: real_model(settings.name))

    def run(name):
        runpy.run_path(str(EXAMPLES / name))
        return capsys.readouterr().out

    return run


def test_the_true_and_false_statements_differ_and_get_a_report(run_example, tmp_path):
    printed = run_example("true_and_false.py")
    rows = [[float(x) for x in line.split()] for line in printed.splitlines()[2:14]]
    assert [row[0] for row in rows] == list(range(12))
    assert max(abs(true - false) for _, true, false, *_ in rows) > 0.005
    head, change = re.search(r"(Head \d+:\d+) differs most.* by ([-+][\d.]+\d)", printed).groups()
    assert 0.05 < abs(float(change)) < 2  # NaN and rounding both fail
    page = (tmp_path / "out" / "true_and_false" / "report.html").read_text("utf-8")
    assert f">{head}</button> differs most in fiedler_value" in page


def test_each_ablated_head_moves_a_later_layer(run_example):
    layers = re.findall(r"in layer (\d+)", run_example("ablate_heads.py"))
    assert len(layers) == 12
    assert min(map(int, layers)) > 4


def test_the_notebook_runs_and_draws_its_figures(tmp_path):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    notebook = nbformat.read(EXAMPLES / "demo.ipynb", as_version=4)
    nbclient.execute(notebook, cwd=str(tmp_path), startup_timeout=300)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert sum("image/svg+xml" in output.get("data", ()) for output in outputs) == 2
