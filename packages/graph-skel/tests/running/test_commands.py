import errno
import json
import os
import subprocess
import sys
import tempfile

import pytest

from graph_skel import LocalModel, OpenAIModel
from graph_skel.files import write_atomically


@pytest.fixture
def path(random_json, tmp_path):
    file = tmp_path / "in put" / "é.json"
    file.parent.mkdir()
    file.write_text(json.dumps(random_json(1, features=20)))
    return file


def test_run_writes_json_and_page_and_prints_what_they_hold(cli, path, tmp_path):
    before = path.read_bytes()
    result = cli("run", "--graph", path, "--output_dir", tmp_path, "--size", 6, "--explain")
    assert result.exit_code == 0
    params = json.loads((tmp_path / "é_skeleton.json").read_bytes())["qParams"]
    assert all(label in result.stdout for label, *_ in params["supernodes"])
    for phrase in ("6 features in", "flow kept", "error nodes", "= importance"):
        assert phrase in result.stdout
    assert (tmp_path / "é_skeleton.html").is_file()
    assert path.read_bytes() == before


def test_score_repeats_the_figures_that_run_reported(cli, path, tmp_path):
    reported = json.loads(cli("run", "--graph", path, "--output_dir", tmp_path, "--json").stdout)
    saved = reported["files"][0]
    scored = json.loads(cli("score", saved, "--against", saved, "--json").stdout)
    for name in ("nodes", "features", "groups", "flow", "error_share"):
        assert scored[name] == reported[name]
    assert (scored["jaccard"], scored["ari"]) == (1, 1)
    assert f"{scored['completeness']:.3f}" in cli("score", saved).stdout


def test_flags_take_both_spellings(cli, path, tmp_path):
    flags = ["--graph_dir", "--output_dir", "--n_groups_hint", "--no_html"]
    for folder, mark in [("a", "_"), ("b", "-")]:
        graphs, out, hint, no_html = (flag.replace("_", mark) for flag in flags)
        cli("run", graphs, path.parent, f"{out}={tmp_path / folder}", hint, 2, no_html)
    (first,), (second,) = (list((tmp_path / folder).iterdir()) for folder in "ab")
    assert first.read_bytes() == second.read_bytes()


def test_a_folder_run_skips_strangers_and_goes_on_past_a_bad_file(cli, path):
    folder = path.parent
    (folder / "a_cut.json").write_bytes(path.read_bytes()[:500])
    (folder / "index.json").write_text('{"graphs": []}')
    (folder / "._é.json").write_bytes(b"\0\5\26")
    for _ in range(2):
        result = cli("run", "--graph_dir", folder, "--output_dir", folder, "--no_html")
        assert result.exit_code == 1
        assert "[3/3]" in result.stderr
        assert result.stderr.endswith("error: 1 of 2 failed: a_cut.json\n")
        assert [file.name for file in folder.glob("*_skeleton*")] == ["é_skeleton.json"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--grouping llm", "OPENAI_API_KEY is not set"),
        ("--grouping llm --open_source_grouping --local_model ./absent", "no such folder"),
        ("--features .", "no feature store"),
        ("--output_dir b.json", "it is a file"),
    ],
)
def test_a_folder_run_stops_at_a_fault_of_the_set_up(cli, path, monkeypatch, flags, cause):
    monkeypatch.chdir(path.parent)
    path.with_name("b.json").write_bytes(path.read_bytes())
    result = cli("run", "--graph_dir", ".", *flags.split())
    assert (result.exit_code, result.stderr.count("error: ")) == (1, 1)
    assert cause in result.stderr.splitlines()[-1]
    assert "[2/2]" not in result.stderr


@pytest.mark.parametrize("command", ["run --sample", "trace --prompt a --model ./absent"])
def test_a_read_only_folder_is_refused_before_the_work(cli, tmp_path, monkeypatch, command):
    def refuse(**_):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(tempfile, "TemporaryFile", refuse)  # permissions do not stop root
    result = cli(*command.split(), "--output_dir", tmp_path)
    [line] = result.stderr.strip().splitlines()  # older rich ends a progress bar with a blank line
    assert line.startswith(f"error: cannot write to {tmp_path}: Read-only file system")


def test_a_file_is_on_the_disk_before_it_takes_its_name(tmp_path, monkeypatch):
    synced, path = [], tmp_path / "result"
    monkeypatch.setattr(os, "fsync", lambda f: synced.append((os.fstat(f).st_size, path.exists())))
    write_atomically(path, "four")
    assert synced == [(4, False)]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "exactly one of"),
        ("--graph {path} --prompt x", "exactly one of"),
        ("--graph {tmp}/absent.json", "absent.json: No such file"),
        ("--graph {tmp}", "give it as --graph_dir"),
        ("--graph_dir {tmp}", "holds no attribution graphs"),
        ("--graph {path} --keep_pins", "pins no nodes"),
        ("--graph {path} --keep_pins --size 3", "cannot be given with --size"),
        ("--graph {path} --labeling openai --open_source_labeling", "not both"),
        ("--graph {path} --output_dir {path}", "é.json: "),
    ],
)
def test_misuse_gets_one_line_and_writes_nothing(cli, path, tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    result = cli("run", *(flag.format(path=path, tmp=tmp_path) for flag in flags.split()))
    assert (result.exit_code, result.stderr.count("\n")) == (1, 1)
    assert message in result.stderr
    assert not list(tmp_path.rglob("*skeleton*"))


def test_an_input_that_links_to_the_output_is_not_overwritten(cli, path, tmp_path):
    target = path.rename(tmp_path / "é_skeleton.json")
    path.symlink_to(target)
    before = target.read_bytes()
    assert cli("run", "--graph", path, "--output_dir", tmp_path).exit_code == 1
    assert target.read_bytes() == before


@pytest.mark.parametrize(
    ("flags", "note"),
    [
        ("--open_source_grouping", "--open_source_grouping has no effect without --grouping llm"),
        ("--keep_pins --selection flow", "--selection has no effect"),
        ("--grouping embedding --lens fiedler --embedding_model x", "--lens label"),
        ("--json --explain", "--explain has no effect"),
    ],
)
def test_a_flag_that_would_do_nothing_is_pointed_out(cli, tmp_path, flags, note):
    assert note in cli("run", "--graph", "absent", "--output_dir", tmp_path, *flags.split()).stderr


@pytest.mark.parametrize(
    ("flags", "asked", "name"),
    [
        ("", set(), None),
        ("--grouping llm --openai_model big", {"big"}, "big"),
        ("--grouping llm --open_source_grouping --local_model small", {"small"}, "small"),
        ("--labeling openai --openai_model big", {"big"}, "big"),
        ("--open_source_labeling --local_model small", {"small"}, "small"),
    ],
)
def test_only_the_model_that_the_flags_name_is_asked(
    cli, graph_json, tmp_path, monkeypatch, flags, asked, name
):
    heard = set()

    def replies(model, questions):
        heard.add(model.name)
        assert isinstance(model, OpenAIModel if model.name == "big" else LocalModel)
        return enumerate(json.dumps(dict.fromkeys(q.keys, model.name)) for q in questions)

    for back_end in (OpenAIModel, LocalModel):
        monkeypatch.setattr(back_end, "replies", replies)
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    monkeypatch.setenv("GRAPH_SKEL_CACHE", str(tmp_path / "cache"))
    nodes = {"F1": {"clerp": "Texas towns"}, "F2": {"clerp": "Texas cities"}}
    links = [link for node in nodes for link in [("E", node, 1), (node, "L", 1)]]
    (path := tmp_path / "g.json").write_text(json.dumps(graph_json(links, nodes)))
    files = ["--graph", path, "--output_dir", tmp_path]
    result = cli("run", *files, "--n_groups_hint", 1, "--json", *flags.split())
    assert heard == asked
    group = json.loads(result.stdout)["supernodes"][1]
    assert group["nodes"] == ["F1", "F2"]
    assert group["label"].startswith(name or "Texas")


def test_run_says_when_the_skeleton_loses_a_main_token(cli, graph_json, tmp_path):
    links = [("E1", "F1", 1), ("F1", "L", 7), ("E2", "F2", 1), ("F2", "L", 3)]
    (path := tmp_path / "g.json").write_text(json.dumps(graph_json(links, {"E2": {"ctx_idx": 2}})))
    result = cli("run", "--graph", path, "--output_dir", tmp_path, "--size", 1)
    assert result.stderr.startswith('note: g: "c" starts 30% of the flow')


def test_a_files_text_cannot_steer_the_terminal(cli, graph_json, tmp_path):
    document = graph_json([("E", "F", 1), ("F", "L", 1)], {"F": {"clerp": "a\x1b]0;title\x07b"}})
    (tmp_path / "g.json").write_text(json.dumps(document))
    result = cli("run", "--graph", tmp_path / "g.json", "--output_dir", tmp_path, "--explain")
    assert r"a\x1b]0;title\x07b" in result.stdout


def imports_and_output(*arguments, **environment):
    command = [sys.executable, "-X", "importtime", "-m", "graph_skel.experiments.run_experiment"]
    env = os.environ | environment
    done = subprocess.run([*command, *arguments], capture_output=True, check=True, env=env)
    modules = {line.rpartition("|")[2].strip() for line in done.stderr.decode().splitlines()}
    return modules, done.stdout


@pytest.mark.slow
def test_help_lists_the_published_flags_and_loads_nothing_heavy():
    modules, text = imports_and_output("--help")
    assert not modules & {"numpy", "scipy", "torch", "msgspec", "networkx"}
    flags = """graph graph_dir prompt output_dir grouping n_groups_hint open_source_labeling
    open_source_grouping desired_logit_prob max_n_logits max_feature_nodes graph_batch_size
    node_threshold edge_threshold"""
    assert all(f"--{flag} ".encode() in text for flag in flags.split())


@pytest.mark.slow
def test_a_default_run_loads_no_model_or_client_and_repeats_its_bytes(tmp_path):
    outputs = []
    for seed in "12":
        folder = tmp_path / seed
        modules, _ = imports_and_output(
            "--sample",
            "--output_dir",
            folder,
            PYTHONHASHSEED=seed,
            OPENAI_API_KEY="unused",
            PYTHONIOENCODING="ascii",
        )
        assert "numpy" in modules
        assert not modules & {"torch", "openai", "httpx", "sklearn"}
        outputs.append([file.read_bytes() for file in sorted(folder.iterdir())])
    assert outputs[0] == outputs[1]
    assert len(outputs[0]) == 2


@pytest.mark.slow
def test_a_full_disk_leaves_the_earlier_result_whole_and_no_scrap(cli, path, tmp_path):
    resource = pytest.importorskip("resource")
    flags = ["--graph", path, "--output_dir", out := tmp_path / "out"]
    cli("run", *flags)
    before = {file: file.read_bytes() for file in out.iterdir()}
    done = subprocess.run(
        [sys.executable, "-Bm", "graph_skel.experiments.run_experiment", *flags, "--size=3"],
        capture_output=True,
        check=False,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
    )
    assert (done.returncode, done.stderr.count(b"\n")) == (1, 1)
    assert b"_skeleton.json: " in done.stderr
    assert {file: file.read_bytes() for file in out.iterdir()} == before


@pytest.mark.parametrize(
    "flags",
    [
        "--prompt hi --model",
        "--sample --open_source_labeling --local_model",
        pytest.param("--sample --grouping embedding --embedding_model", marks=pytest.mark.slow),
    ],
)
def test_a_mistyped_model_folder_is_called_that(cli, tmp_path, flags):
    result = cli("run", "--output_dir", tmp_path, *flags.split(), tmp_path / "absent")
    assert result.exit_code == 1
    assert result.stderr.endswith(": there is no such folder\n")
