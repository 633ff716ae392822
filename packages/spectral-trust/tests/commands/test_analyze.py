"""``analyze``, ``compare``, ``diagnose`` and ``list-models``, as a user runs them."""

import errno
import io
import json
import os
import re
import shlex
import subprocess
import sys
from importlib import metadata
from itertools import count
from threading import Thread

import pytest

from spectral_trust import GSPConfig, GSPDiagnosticsFramework, load_analysis, load_comparison
from spectral_trust.cli import main

TEXT = "Snow is white."


@pytest.fixture
def run(gsp_cli, tiny_model_dir, tmp_path):
    def command(name, *flags, plots=False):
        common = ["--model", tiny_model_dir, "--device", "cpu", "--output_dir", tmp_path / "out"]
        return gsp_cli(name, *common, *([] if plots else ["--no-plots"]), *flags)

    return command


def test_analyze_prints_both_families_and_writes_the_same_numbers(run, tmp_path):
    done = run("analyze", "--text", TEXT)
    saved = load_analysis(tmp_path / "out" / "analysis.json")
    assert done.exit_code == 0
    attention, hybrid = done.stdout.split("hybrid family")
    assert f"{saved['layer_diagnostics'][2].fiedler_value:.4f}" in attention
    assert f"{saved['layer_diagnostics'][2].smoothness_index:.4f}" in hybrid
    assert (saved["config"]["normalization"], saved["config"]["torch_dtype"]) == ("sym", "float32")
    assert len(saved["head_diagnostics"]) == 3
    assert saved["versions"]["transformers"].startswith("5")


@pytest.mark.parametrize("dash", ["_", "-"])
def test_every_graph_flag_reaches_the_result_in_both_spellings(
    dash, run, tiny_model, tiny_tokenizer, tmp_path
):
    flags = (
        "--head_aggregation=attention_weighted --symmetrization=col_norm --normalization=rw "
        "--hfer_cutoff=0.5 --remove_self_loops --directed --calc_velocity "
        "--subgraph_indices=0,2-6 --ablate_heads=0:1,1:3 --json"
    )
    split = [flag.partition("=") for flag in flags.split()]
    done = run("analyze", "--text", TEXT, *(a.replace("_", dash) + b + c for a, b, c in split))
    config = GSPConfig(
        head_aggregation="attention_weighted",
        symmetrization="col_norm",
        normalization="rw",
        hfer_cutoff_ratio=0.5,
        remove_self_loops=True,
        directed=True,
        calc_velocity=True,
    )
    framework = GSPDiagnosticsFramework(config, tiny_model, tiny_tokenizer)
    framework.ablate_head(0, 1)
    framework.ablate_head(1, 3)
    expected = framework.analyze_text(TEXT, subgraph_indices=[0, 2, 3, 4, 5, 6])
    printed = json.loads(done.stdout)
    assert printed["layer_diagnostics"] == [x.to_dict() for x in expected["layer_diagnostics"]]
    assert printed["velocity_metrics"] == expected["velocity_metrics"] != {}
    assert printed == json.loads((tmp_path / "out" / "analysis.json").read_text("utf-8"))


@pytest.mark.parametrize(
    "flags",
    [
        "--subgraph_indices 2 3 4 --ablate_heads 0:1 1:3 --plot hfer fiedler",
        "--plot=HFER, fiedler --ablate-heads '0:1; 1:3' --subgraph-indices '[2, 3 - 4]'",
        "--ablate_heads 0:1 --token_span 2,5 --ablate_heads 1:3 --plot 'hfer fiedler'",
        "--plot hfer --plot fiedler --token-span 2 5 --ablate_heads=0:1,1:3",
    ],
)
def test_lists_take_spaces_commas_and_repeated_flags(flags, run):
    found = json.loads(run("analyze", *shlex.split(flags), "--text", "--plot", "--json").stdout)
    assert (found["text"], found["nodes"]) == ("--plot", [2, 3, 4])
    assert found["ablated_heads"] == [[0, 1], [1, 3]]
    assert found["config"]["plot_metrics"] == ["hfer", "fiedler"]


def test_runs_print_mean_and_spread_and_their_texts(run, tmp_path):
    flags = ("--runs", 3, "--temperature", 0.7, "--max_new_tokens", 4, "--emit_text", "--latex")
    done = run("analyze", "--text", TEXT, *flags)
    summary = load_analysis(tmp_path / "out" / "analysis.json")["run_summary"]["fiedler_value"]
    assert f"{summary['mean'][0]:.4f} ± {summary['std'][0]:.2g}" in done.stdout
    assert "Run 3: " in done.stdout
    header, first, *_ = map(
        str.split, (tmp_path / "out" / "metrics_latex.dat").read_text().splitlines()
    )
    assert float(first[header.index("FiedlerRunsStd")]) == pytest.approx(summary["std"][0])
    assert summary["std"][0] > 0


def test_a_temperature_alone_samples_one_continuation(run):
    done = run("analyze", "--text", TEXT, "--temperature", 0.7, "--max-new-tokens", 2, "--json")
    assert [len(x["tokens"]) for x in json.loads(done.stdout)["runs"]] == [len(TEXT) + 2]


def test_a_file_as_windows_saves_it_gives_the_same_tokens(run, tmp_path):
    path = tmp_path / "my notes.txt"
    path.write_bytes("\ufeffDéjà vu\r\n東京\r\n".encode())
    assert (
        json.loads(run("analyze", "--text_file", path, "--json").stdout)["text"] == "Déjà vu\n東京"
    )
    for encoding in ("utf-16", "utf-16-le", "cp1252"):
        path.write_bytes("Déjà vu".encode(encoding))
        assert "save it as UTF-8" in run("analyze", "--text_file", path).stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "exactly one of"),
        (["--text", ""], "the text is empty"),
        (["--text", "a"], "at least 2 tokens"),
        (["--text", "a" * 3000], "3000 tokens, past the model's limit of 2048"),
        (["--text", "a" * 2048, "--runs", 2], "no room to continue"),
        (["--text", "two", "words"], "in quotes"),
        (["--text", TEXT, "--token_span", 5, 2], "does not fit 14 tokens"),
        (["--text", TEXT, "--token_span", 2, 50], "does not fit 14 tokens"),
        (["--text", TEXT, "--token_span", 2, -1], "a start and an end"),
        (["--text", TEXT, "--device", "meta"], "not available"),
        (["--text", TEXT, "--subgraph_indices", "5-2"], "reversed"),
        (["--text", TEXT, "--subgraph_indices", "1,99"], "99 is outside 0 to 13"),
        (["--text", TEXT, "--subgraph_indices", "1,1,2"], "more than once"),
        (["--text", TEXT, "--ablate_heads", "0:9"], "no head 0:9"),
        (["--text", TEXT, "--ablate_heads", "3"], "expected layer:head"),
        (["--text", TEXT, "--normalization", "unit"], "expected sym, rw or none"),
        (["--text", TEXT, "--plot", "hfer", "speed"], "'speed' is not a layer metric"),
        (["--text", TEXT, "--runs", 0], "1 or more"),
        (["--text", TEXT, "--response", "Yes"], "need a prompt"),
        (["--text", TEXT, "--output_dir", __file__], "is a file"),
        (["--text_file", "absent.txt"], "absent.txt: No such file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_gets_one_line_a_failing_status_and_no_files(flags, message, run, tmp_path):
    done = run("analyze", *flags)
    (line,) = [line for line in done.stderr.splitlines() if line and "Loading weights" not in line]
    assert (done.exit_code, done.stdout) == (1, "")
    assert message in line
    assert not list(tmp_path.iterdir())


def test_the_input_is_never_overwritten(run, tmp_path):
    (tmp_path / "out").mkdir()
    (path := tmp_path / "out" / "report.html").write_text(TEXT)
    assert run("analyze", "--text_file", path, plots=True).exit_code == 1
    assert path.read_text() == TEXT


def test_a_link_is_written_through_and_a_pipe_is_never_replaced(run, tmp_path):
    (tmp_path / "out").mkdir()
    (result := tmp_path / "out" / "analysis.json").symlink_to(kept := tmp_path / "kept.json")
    run("analyze", "--text", TEXT)
    assert result.is_symlink()
    assert load_analysis(kept)["text"] == TEXT
    assert "name of a result" in run("analyze", "--text_file", kept).stderr
    kept.unlink()
    os.mkfifo(kept)
    assert "not a regular file" in run("analyze", "--text", TEXT).stderr
    assert kept.is_fifo()


def test_a_full_disk_leaves_the_earlier_result_whole(run, tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    run("analyze", "--text", TEXT)
    monkeypatch.setattr("os.fsync", full)
    done = run("analyze", "--text", "Another text")
    assert "analysis.json: No space left" in done.stderr
    (saved,) = (path for path in (tmp_path / "out").iterdir() if path.name != ".results.lock")
    assert load_analysis(saved)["text"] == TEXT


def test_a_file_that_cannot_be_written_keeps_the_others_as_they_were(run, tmp_path):
    run("analyze", "--text", TEXT)
    (tmp_path / "out" / "metrics_latex.dat").mkdir()
    assert run("analyze", "--text", "Another text", "--latex").exit_code == 1
    assert load_analysis(tmp_path / "out" / "analysis.json")["text"] == TEXT


def test_two_saves_at_once_leave_the_files_of_one(
    tiny_model, tiny_tokenizer, tmp_path, monkeypatch
):
    config = GSPConfig(output_dir=tmp_path, save_plots=False, latex_export=True)
    framework = GSPDiagnosticsFramework(config, tiny_model, tiny_tokenizer)
    first, second = framework.analyze_batch([TEXT, "Another text"])
    expected = {path: path.read_bytes() for path in framework.save_results(second)}
    rival, fsync, synced = Thread(target=framework.save_results, args=[second]), os.fsync, count(1)

    def let_the_rival_in_between_two_files(file):
        if next(synced) == 2:
            rival.start()
            rival.join(1)
        fsync(file)

    monkeypatch.setattr("os.fsync", let_the_rival_in_between_two_files)
    framework.save_results(first)
    rival.join()
    assert {path: path.read_bytes() for path in expected} == expected


def test_compare_takes_two_texts(run, tmp_path):
    done = run("compare", "--text1", TEXT, "--text2", "Snow is black.", "--latex")
    _, second = load_comparison(tmp_path / "out" / "comparison.json")
    assert "B: Snow is black." in done.stdout
    header, first, *_ = (tmp_path / "out" / "comparison_latex.dat").read_text().splitlines()
    row = dict(zip(header.split(), map(float, first.split()), strict=True))
    assert row["Energy2"] == pytest.approx(second["layer_diagnostics"][0].energy)


def test_compare_takes_two_models_of_different_shapes(run, build_model, tiny_tokenizer, tmp_path):
    build_model("lfm2").save_pretrained(tmp_path / "other")
    tiny_tokenizer.save_pretrained(tmp_path / "other")
    flags = ("--model2", tmp_path / "other", "--plot", "fiedler", "hfer")
    assert run("compare", "--text1", TEXT, *flags, plots=True).exit_code == 0
    results = load_comparison(tmp_path / "out" / "comparison.json")
    assert [[x.layer for x in r["layer_diagnostics"]] for r in results] == [[0, 1, 2], [1, 3]]
    difference = json.loads((tmp_path / "out" / "comparison.json").read_text("utf-8"))["difference"]
    assert difference["layers"] == [[1, 1], [2, 3]]  # depths 1/2 and 1/3, then 1 and 1
    a, b = (result["layer_diagnostics"][-1].hfer for result in results)
    assert difference["hfer"][-1] == pytest.approx(b - a)
    assert (tmp_path / "out" / "comparison_layers.png").read_bytes().startswith(b"\x89PNG")


def test_no_output_names_a_local_models_folder(run, tiny_model_dir, tmp_path):
    flags = ("--latex", "--json", "--plot", "fiedler", "--no-per-head")
    done = run("analyze", "--text", TEXT, "--runs", 2, "--max_new_tokens", 2, *flags, plots=True)
    other = run("compare", "--text1", TEXT, "--model2", tiny_model_dir, "--latex")
    assert json.loads(done.stdout)["config"]["model_name"] == "local model"
    outputs = [path.read_bytes() for path in (tmp_path / "out").iterdir()]
    assert len(outputs) >= 7
    for content in (*outputs, done.stdout.encode(), other.stdout.encode()):
        for folder in (tiny_model_dir, tmp_path):
            assert folder.name.encode() not in content


def test_new_data_leaves_no_old_page_or_figure_and_loses_no_edited_one(run, tmp_path):
    def names():
        return {path.name for path in (tmp_path / "out").iterdir()} - {".results.lock"}

    flags = ("--plot", "fiedler", "--latex", "--calc_velocity")
    run("analyze", "--text", TEXT, *flags, plots=True)
    assert {"heads.pdf", "velocity.svg", "metrics_latex.dat"} < names()
    run("analyze", "--text", "Another", "--plot", "fiedler", "--no-per-head", plots=True)
    assert names() == {"analysis.json", "report.html", "layers.svg", "layers.png"}
    (tmp_path / "out" / "layers.svg").write_text("my edit")
    run("analyze", "--text", "A third")
    assert names() == {"analysis.json", "layers.1.svg"}
    assert (tmp_path / "out" / "layers.1.svg").read_text() == "my edit"


@pytest.mark.parametrize("command", [("analyze", "--text"), ("compare", "--text2=Hi", "--text1")])
def test_a_device_map_reaches_the_loader(command, run):
    assert '"device_map": "cpu"' in run(*command, TEXT, "--device_map", "cpu", "--json").stdout


def test_a_templated_prompt_needs_its_flag(run):
    flags = ("--prompt", "<|start|>user\nHi<|end|>\n<|start|>assistant\n", "--response", "Yes")
    assert "set raw_prompt" in run("analyze", *flags).stderr
    raw = json.loads(run("analyze", *flags, "--raw_prompt", "--json").stdout)
    plain = json.loads(run("analyze", "--prompt", "Hi", "--response", "Yes", "--json").stdout)
    assert raw["layer_diagnostics"] == plain["layer_diagnostics"]


def test_only_an_analysis_of_several_steps_shows_the_time_left(run, monkeypatch):
    assert "left" not in run("analyze", "--text", TEXT).stderr
    monkeypatch.setattr("spectral_trust.metrics.heads._CPU_BATCH_BYTES", 1)
    done = run("analyze", "--text", TEXT, "--no-per-head")
    assert re.search(r"Analysing: 33%, about \d+ s left", done.stderr)


def test_diagnose_passes_and_fails_when_the_solver_is_wrong(gsp_cli, monkeypatch):
    found = json.loads(gsp_cli("diagnose", "--json").stdout)
    assert found["passed"]
    assert all(found["kernels"].values())
    monkeypatch.setattr("spectral_trust.selftest.laplacian_eigvalsh", lambda rings: rings[:, 0])
    done = gsp_cli("diagnose")
    assert (done.exit_code, "FAILED" in done.stdout) == (1, True)


def test_diagnose_tries_a_model(gsp_cli, tiny_model_dir, tmp_path):
    found = json.loads(gsp_cli("diagnose", "--model", tiny_model_dir, "--json").stdout)["model"]
    assert found["layers with attention"] == [0, 1, 2]
    assert (found["heads"], found["context"]) == (4, 2048)
    assert gsp_cli("diagnose", "--model", tmp_path).exit_code == 1


def test_version_is_the_installed_one(gsp_cli):
    assert gsp_cli("--version").stdout.strip() == metadata.version("spectral-trust")


def test_text_that_the_terminal_cannot_encode_is_escaped(tiny_model_dir, tmp_path, monkeypatch):
    flags = ["--text1", "東京", "--text2", TEXT, "--no-plots", "--output_dir", str(tmp_path)]
    monkeypatch.setattr(sys, "argv", ["gsp-cli", "compare", "--model", str(tiny_model_dir), *flags])
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(printed := io.BytesIO(), "cp1252"))
    monkeypatch.setattr(os, "environ", os.environ.copy())
    with pytest.raises(SystemExit, match="0"):
        main()
    assert rb"A: \u6771\u4eac" in printed.getvalue()


def test_list_models_gives_full_names(gsp_cli):
    assert "meta-llama/Llama-3.2-1B" in gsp_cli("list-models").stdout


def test_help_and_import_load_no_heavy_library():
    program = (
        "import sys, spectral_trust.cli as cli\n"
        "cli.app(['analyze', '--help'], standalone_mode=False)\n"
        "sys.exit(' '.join({'torch', 'numpy', 'scipy', 'matplotlib'} & set(sys.modules)) or 0)"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.slow
def test_a_sentence_waits_for_no_compiler(tiny_model_dir, tmp_path):
    program = (
        "import sys, spectral_trust.cli as cli\n"
        "cli.app(standalone_mode=False)\n"
        "sys.exit('numba' in sys.modules)"
    )
    flags = ["analyze", "--text", "Paris is the capital of France.", "--model", tiny_model_dir]
    subprocess.run([sys.executable, "-c", program, *flags], cwd=tmp_path, check=True)
    assert (tmp_path / "gsp_results" / "analysis.json").exists()


@pytest.mark.slow
def test_offline_analyses_a_cached_model_without_a_connection(real_model, tmp_path):
    real_model("gpt2")
    program = (
        "import os, sys, spectral_trust.cli as cli\n"
        "network = ('socket.connect', 'socket.getaddrinfo')\n"
        "sys.addaudithook(lambda event, _: os._exit(9) if event in network else None)\n"
        "cli.main()"
    )
    flags = ["analyze", "--text", "The capital of France is Paris.", "--offline", "--json"]
    done = subprocess.run(
        [sys.executable, "-c", program, *flags], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert len(json.loads(done.stdout)["layer_diagnostics"]) == 12
    assert (tmp_path / "gsp_results" / "report.html").exists()
