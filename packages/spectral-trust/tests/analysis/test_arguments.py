"""Arguments in the forms that programs really pass: arrays, tensors, tables and slips."""

import numpy as np
import pandas as pd
import pytest
import torch

from spectral_trust import (
    GSPConfig,
    GSPDiagnosticsFramework,
    InputError,
    calculate_spectral_velocity,
    load_analysis,
    per_head_metrics,
    stack_feature_vector,
)


@pytest.fixture
def framework(tiny_model, tiny_tokenizer):
    return GSPDiagnosticsFramework(GSPConfig(), tiny_model, tiny_tokenizer)


def test_positional_settings_have_their_published_order():
    config = GSPConfig("name", 64, "cpu", "uniform", "row_norm", "rw", 0.2, 50, "dense", 9, 3)
    assert (config.max_length, config.device, config.normalization) == (64, "cpu", "rw")
    assert (config.hfer_cutoff_ratio, config.batch_size) == (0.2, 3)


def test_settings_from_a_numpy_sweep_are_saved(tiny_model_dir, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    config = GSPConfig(
        tiny_model_dir,
        max_length=np.int64(9),
        hfer_cutoff_ratio=np.float32(0.5),
        model_kwargs=None,
        plot_metrics="hfer",
        save_plots=False,
        output_dir="~/out",
    )
    GSPDiagnosticsFramework(config).analyze_text("Snow", True)
    saved = load_analysis(tmp_path / "out" / "analysis.json")["config"]
    assert (saved["max_length"], saved["hfer_cutoff_ratio"]) == (9, 0.5)
    assert saved["plot_metrics"] == ["hfer"]


@pytest.mark.parametrize(
    "settings",
    [
        {"torch_dtype": "bf16"},
        {"model_kwargs": {"torch_dtype": torch.bfloat16}},
        {"model_kwargs": {"dtype": "bfloat16"}},
    ],
)
def test_each_way_to_name_a_precision_is_obeyed(settings, tiny_model_dir):
    framework = GSPDiagnosticsFramework(GSPConfig(tiny_model_dir, **settings))
    assert framework.instrumenter.loaded()[0].dtype == torch.bfloat16


def test_a_newly_loaded_model_has_no_ablated_head(framework, tiny_model_dir):
    framework.ablate_head(0, 1)
    framework.instrumenter.load_model(tiny_model_dir)
    assert framework.analyze_text("Snow")["ablated_heads"] == []


def test_tensors_serve_as_ids_and_labels(framework, tiny_tokenizer):
    ids = tiny_tokenizer("Snow", return_tensors="pt")["input_ids"]
    assert framework.analyze_text(ids)["text"] == "Snow"
    table = framework.analyze_dataset(pd.Series(["Snow", "Rain"], [5, 6]), torch.tensor([0, 1]))
    assert table.groupby("label")["text"].first().to_dict() == {0: "Snow", 1: "Rain"}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f: f.analyze_text(["12", "34"]), "a string or token ids"),
        (lambda f: f.analyze_text(b"Snow"), "a string or token ids"),
        (lambda f: f.analyze_dataset(["Snow", float("nan")]), "item 1: the text is nan"),
        (lambda f: f.analyze_heads(prompts=["Hi"], responses=[np.nan]), "the response is nan"),
        (lambda f: f.analyze_heads(prompts=[np.nan], responses=["Hi"]), "the prompt is nan"),
        (lambda f: f.analyze_text("Snow", token_span=(1, None)), "whole numbers"),
        (lambda f: f.analyze_text("Snow", token_span=range(3)), "has 3 numbers"),
        (lambda f: f.analyze_text("Hi", False, torch.tensor([True, False])), "whole numbers"),
        (lambda _: GSPConfig(runs=2.5), "a whole number"),
        (lambda _: per_head_metrics(None), "SDPA"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_slip_is_named_and_never_read_as_something_else(call, message, framework):
    with pytest.raises(InputError, match=message):
        call(framework)


def test_velocity_takes_a_column_or_a_reversed_array():
    for values in (pd.Series([1.0, 4.0, 3.0], [7, 8, 9]), np.array([3.0, 4.0, 1.0])[::-1]):
        assert calculate_spectral_velocity(values)[1:] == (3.0, 1)


def test_one_metric_can_be_stacked_by_its_name():
    uniform = per_head_metrics(torch.full((2, 4, 4), 0.25))
    assert stack_feature_vector([uniform], "fiedler_value") == pytest.approx([1, 1])


def test_a_chat_that_already_holds_the_response_is_refused(framework):
    chat = [{"role": "user", "content": "Why?"}, {"role": "assistant", "content": "Because.\n"}]
    with pytest.raises(InputError, match="ends with the response itself"):
        framework.analyze_text(prompt=chat, response="Because.")


@pytest.mark.parametrize("tools", [{"name": "area"}, [len]])
def test_tools_must_be_a_list_of_descriptions(tools, framework):
    with pytest.raises(InputError, match="tools must be a list of objects"):
        framework.analyze_text(prompt="Why?", response="Because.", tools=tools)


def test_a_model_in_the_place_of_the_config_is_named_as_such(tiny_model, tiny_tokenizer):
    with pytest.raises(InputError, match="pass a loaded model as model="):
        GSPDiagnosticsFramework(tiny_model, tiny_tokenizer)
