"""Many texts at once, long ones, and a model that other threads use meanwhile."""

import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from spectral_trust import (
    GSPConfig,
    GSPDiagnosticsFramework,
    InputError,
    per_head_metrics_all_layers,
    stack_feature_vector,
)
from spectral_trust.metrics import heads

PROMPTS, RESPONSES = ["Sure?", "Why?", "And?", "Where?"], ["Y", "Because so", " ", "In Paris"]


@pytest.fixture
def framework(tiny_model, tiny_tokenizer, tmp_path):
    config = GSPConfig(per_head=True, output_dir=tmp_path)
    return GSPDiagnosticsFramework(config, tiny_model, tiny_tokenizer)


def test_a_table_has_a_column_for_each_head_and_metric(framework):
    table = framework.analyze_dataset(["Snow is white.", "Rain"], [0, 1])
    alone = framework.analyze_text("Rain")["head_diagnostics"][2]
    row = table.query("text_id == 1 and layer == 2").iloc[0]
    columns = [f"head{head}_{name}" for head in range(4) for name in alone.metric_names]
    assert_allclose(row[columns].astype(float), alone.values.ravel(), atol=1e-5)
    families = table.attrs["families"]
    assert (families["head3_hfer"], families["hfer"]) == ("attention", "hybrid")


def test_short_answers_get_nan_and_leave_the_others_as_they_are(framework):
    framework.config.calc_velocity = True
    given = {"prompts": PROMPTS, "responses": RESPONSES}
    with pytest.warns(UserWarning, match="2 of 4 items are too short") as caught:
        found, results, table = (
            framework.analyze_heads(**given),
            framework.analyze_batch(**given),
            framework.analyze_dataset(**given, labels=["a", "b", "c", "d"]),
        )
    assert [warning.filename for warning in caught] == [__file__] * 3
    alone = framework.analyze_text(prompt="Where?", response="In Paris")
    features = np.stack([stack_feature_vector(layers) for layers in found])
    assert np.isnan(features).mean(1).tolist() == [1, 0, 1, 0]
    assert_allclose(features[3], stack_feature_vector(alone["head_diagnostics"]), atol=1e-5)
    assert ["skipped" in result for result in results] == [True, False, True, False]
    first = table.query("layer == 0")
    assert first.label.tolist() == list("abcd")
    assert first.hfer.isna().tolist() == first.skipped.notna().tolist() == [1, 0, 1, 0]
    assert first.hfer.iloc[3] == pytest.approx(alone["layer_diagnostics"][0].hfer, abs=1e-4)
    with pytest.raises(InputError, match="no metrics: a graph needs at least 2 tokens"):
        framework.save_results(results[0])


def test_texts_with_one_beginning_keep_their_chosen_tokens(framework):
    framework.config.subgraph_indices = [60, 2, 79, 30]
    texts = ["word " * 15 + ending for ending in ("in Paris", "in Rome too")]
    for text, layers in zip(texts, framework.analyze_heads(texts), strict=True):
        alone = framework.analyze_text(text)["head_diagnostics"]
        assert_allclose(stack_feature_vector(layers), stack_feature_vector(alone), atol=1e-4)


def test_a_batch_of_only_short_texts_still_has_the_usual_shape(framework):
    with pytest.warns(UserWarning, match="too short"):
        assert framework.analyze_dataset(["", "a"]).head0_hfer.isna().tolist() == [True] * 6
    assert framework.analyze_dataset([]).empty


def test_a_long_text_reports_progress_and_holds_one_layer_at_a_time(framework, monkeypatch):
    text, shares, layers, most_alive = "word " * 10, [], [], []
    expected = stack_feature_vector(framework.analyze_text(text)["head_diagnostics"])

    def watched(graphs, *arguments):
        layers.extend(weakref.ref(graph.untyped_storage()) for graph in graphs)
        most_alive.append(sum(layer() is not None for layer in layers))
        return heads.head_spectra(graphs, *arguments)

    monkeypatch.setattr(heads, "_CPU_BATCH_BYTES", 1)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    monkeypatch.setattr("spectral_trust.analysis.measure.head_spectra", watched)
    result = framework.analyze_text(text, on_progress=shares.append)
    assert_allclose(stack_feature_vector(result["head_diagnostics"]), expected, atol=1e-5)
    assert most_alive == [1, 1, 1]
    assert (shares[0], shares[-1], len(shares)) == (0, 1, 1 + 3 * (4 + 1))
    assert (np.diff(shares) > 0).all()


def test_attention_that_you_bring_reaches_the_solver_in_bounded_batches(monkeypatch):
    layers = torch.rand(5, 4, 10, 10, generator=torch.Generator().manual_seed(0))
    layers = [layers[0, :1], layers[1], layers[2, :1], layers[3, :1], layers[4, :1]]
    expected, sizes, solve = per_head_metrics_all_layers(layers), [], heads.graph_spectra

    def counted(graphs, settings):
        sizes.append(sum(map(len, graphs)))
        return solve(graphs, settings)

    monkeypatch.setattr(heads, "_CPU_BATCH_BYTES", 2 * 10 * 10 * 4)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    monkeypatch.setattr(heads, "graph_spectra", counted)
    found = per_head_metrics_all_layers(layers)
    assert sizes == [1, 2, 2, 2, 1]
    assert_allclose(stack_feature_vector(found), stack_feature_vector(expected), atol=1e-5)


@pytest.mark.parametrize("name", ["llama", "gpt2", "bloom"])
def test_ablation_and_kept_states_do_not_cross_threads(name, build_model, tiny_tokenizer):
    model, ids, beside = build_model(name, "eager"), torch.arange(2, 9)[None], []
    framework = GSPDiagnosticsFramework(GSPConfig(), model, tiny_tokenizer)
    expected, intact = model(ids).logits, framework.instrumenter.process_text("Snow")
    framework.ablate_head(0, 1)

    def run_another_thread(*_):
        hook.remove()
        with ThreadPoolExecutor(1) as pool:
            beside.append(pool.submit(model, ids).result().logits)

    hook = model.get_input_embeddings().register_forward_hook(run_another_thread)
    states = framework.instrumenter.process_text("Snow")["hidden_states"]
    assert torch.equal(beside[0], expected)
    assert [state.shape[1] for state in states] == [4] * 4
    assert not torch.allclose(states[1], intact["hidden_states"][1], atol=1e-3)
