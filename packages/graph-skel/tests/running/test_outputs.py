import json
import shutil

import pytest

from graph_skel import folders


@pytest.fixture
def run(cli, random_json, tmp_path):
    (path := tmp_path / "g.json").write_text(json.dumps(random_json(1, features=12)))
    return lambda *flags: cli("run", "--graph", path, "--output_dir", tmp_path / "out", *flags)


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_our_own_unchanged_output_is_replaced_without_a_word(run, tmp_path):
    run("--size", 3)
    assert "kept as" not in run("--size", 5).stderr
    assert names(tmp_path / "out") == ["g_skeleton.html", "g_skeleton.json"]


@pytest.mark.parametrize("suffix", ["json", "html"])
def test_each_edited_output_is_kept_under_a_new_number(run, tmp_path, suffix):
    run()
    for number in (1, 2):
        (tmp_path / "out" / f"g_skeleton.{suffix}").write_text(f"edit {number}")
        assert f"kept as g_skeleton.{number}.{suffix}" in run().stderr
    kept = sorted((tmp_path / "out").glob("g_skeleton.?.*"))
    assert [path.read_text() for path in kept] == ["edit 1", "edit 2"]
    assert folders.graph_files(tmp_path / "out") == []


def test_without_a_usable_cache_only_a_file_that_differs_is_kept(run, tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPH_SKEL_CACHE", str(tmp_path / "g.json"))
    for size in (3, 3, 5):
        assert run("--size", size, "--no_html").exit_code == 0
    assert names(tmp_path / "out") == ["g_skeleton.1.json", "g_skeleton.json"]


def test_no_html_leaves_no_old_page_beside_new_data(run, tmp_path):
    run()
    assert "removed" in run("--no_html").stderr
    assert names(tmp_path / "out") == ["g_skeleton.json"]
    (tmp_path / "out" / "g_skeleton.html").write_text("mine")
    run("--no_html")
    assert names(tmp_path / "out") == ["g_skeleton.1.html", "g_skeleton.json"]


def test_a_pt_graph_gets_a_line_on_how_to_export_it(cli, tmp_path):
    (tmp_path / "g.pt").write_bytes(b"PK\3\4")
    for flags in (["--graph", tmp_path / "g.pt"], ["--graph_dir", tmp_path]):
        (line,) = cli("run", *flags, "--output_dir", tmp_path).stderr.splitlines()
        assert "create_graph_files" in line


@pytest.mark.slow
def test_workers_write_and_say_what_one_process_does(cli, random_json, tmp_path):
    for seed in range(3):
        (tmp_path / f"g{seed}.json").write_text(json.dumps(random_json(seed)))
    (tmp_path / "g1 cut.json").write_text('{"nodes": [')
    out, results = tmp_path / "out", []
    for workers in (1, 2):
        out.mkdir()
        (out / "g2_skeleton.json").write_text("mine")
        done = cli("run", "--graph_dir", tmp_path, "--output_dir", out, "--workers", workers)
        files = {path.name: path.read_bytes() for path in out.iterdir()}
        results.append((done.exit_code, done.stdout, done.stderr, files))
        shutil.rmtree(out)
    assert results[0] == results[1]
    assert (done.exit_code, len(files)) == (1, 7)
    assert "kept as g2_skeleton.1.json" in done.stderr


def test_workers_are_limited_by_the_number_and_size_of_the_graphs(tmp_path, monkeypatch):
    (path := tmp_path / "g.json").write_bytes(b" " * 99)
    monkeypatch.setattr("joblib.cpu_count", lambda: 8)
    assert [folders.useful_workers([path] * count) for count in (3, 24, 1000)] == [1, 3, 8]
    monkeypatch.setattr(folders, "MAX_BYTES_AT_ONCE", 200)
    assert folders.useful_workers([path] * 1000) == 2


def test_json_has_removed_and_alone_only_for_the_nodes_that_were_tested(cli, graph_json, tmp_path):
    record = {"model": "gpt2", "token_ids": [1], "version": 2, "baseline_ids": [2]}
    record |= {"scores": [1, 0], "size": 2, "removed": 0.9, "alone": 0.8}
    nodes = {f"F{rank}": {"rank": rank, "effect": 1.0} for rank in range(2)}
    links = [link for name in nodes for link in [("E", name, 1), (name, "L", 1)]]
    document = graph_json(links, nodes, metadata={"neuron_trace": record})
    (path := tmp_path / "g.json").write_text(json.dumps(document))
    run = ["run", "--graph", path, "--output_dir", tmp_path, "--no_html", "--json"]
    printed = json.loads(cli(*run).stdout)
    assert (printed["removed"], printed["alone"]) == (0.9, 0.8)
    assert "alone" not in json.loads(cli(*run, "--size", 1).stdout)
