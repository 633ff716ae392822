"""``analysis.json`` and ``comparison.json``: every version opens, and none names a folder."""

import json
from pathlib import Path

import pytest

from spectral_trust import (
    GSPConfig,
    GSPDiagnosticsFramework,
    InputError,
    load_analysis,
    load_comparison,
)
from spectral_trust.analysis.stored import analysis_document

FIXTURES = Path(__file__).parent / "fixtures"


def holds(whole, part):
    """Whether ``whole`` has every value of ``part``, at any depth."""
    if isinstance(part, dict):
        return all(key in whole and holds(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


def test_a_saved_analysis_opens_with_the_same_values(tiny_model, tiny_tokenizer, tmp_path):
    settings = {"per_head": True, "runs": 2, "max_new_tokens": 3, "calc_velocity": True}
    config = GSPConfig(**settings, output_dir=tmp_path, save_plots=False)
    result = GSPDiagnosticsFramework(config, tiny_model, tiny_tokenizer).analyze_text("Déjà", True)
    assert {path.name for path in tmp_path.iterdir()} - {".results.lock"} == {"analysis.json"}
    assert analysis_document(load_analysis(tmp_path / "analysis.json")) == analysis_document(result)


@pytest.mark.parametrize("version", [1, 2])
def test_each_format_version_opens_whole(version):
    path = FIXTURES / f"analysis_v{version}.json"
    result, stored = load_analysis(path), json.loads(path.read_text("utf-8"))
    assert result["config"] == stored["config"]
    assert result["head_diagnostics"][0].metric("hfer").shape == (12,)
    assert result["model_layers"] == {1: 2, 2: 6}[version]
    assert (result["layer_diagnostics"][0].first_token_share is None) == (version == 1)
    for each in (stored, *stored["runs"]):
        each["config"].pop("output_dir", None)
    assert holds(analysis_document(result), stored | {"format_version": 2})
    first, second = load_comparison(FIXTURES / f"comparison_v{version}.json")
    assert (first["text"], second["text"]) == ("Snow is white", "Snow is black")


def test_a_folder_in_a_version_1_file_is_not_written_again(tmp_path):
    old = (FIXTURES / "analysis_v1.json").read_text("utf-8")
    (tmp_path / "old.json").write_text(old.replace("distilbert/", "/home/acme-client/"), "utf-8")
    framework = GSPDiagnosticsFramework(
        GSPConfig(output_dir=tmp_path / "new", plot_metrics="fiedler")
    )
    for path in framework.save_results(load_analysis(tmp_path / "old.json")):
        assert b"acme-client" not in path.read_bytes()
    assert framework.instrumenter.model is None


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"format": "spectral-trust analysis", "format_version": 99}', "version 99; upgrade"),
        ('{"format": "spectral-trust analysis", "format_ver', "not a whole"),
        ("[]", "not a whole"),
    ],
)
def test_a_newer_or_damaged_analysis_is_refused(content, message, tmp_path):
    (tmp_path / "a.json").write_text(content)
    with pytest.raises(InputError, match=message):
        load_analysis(tmp_path / "a.json")
