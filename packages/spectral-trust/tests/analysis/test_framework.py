"""Whole analyses, from text, beside eager attention and float64."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.utils._python_dispatch import TorchDispatchMode

from spectral_trust import (
    METRIC_FAMILIES,
    GSPConfig,
    GSPDiagnosticsFramework,
    NonFiniteAttentionError,
    layer_delta_features,
    per_head_metrics_all_layers,
    stack_feature_vector,
)

TEXT = "The capital of France is Paris."


@pytest.fixture
def framework(tiny_model, tiny_tokenizer):
    def build(model=tiny_model, tokenizer=tiny_tokenizer, **settings):
        return GSPDiagnosticsFramework(GSPConfig(**settings), model, tokenizer)

    return build


@pytest.fixture
def check(reference):
    def against_float64(framework, result):
        (model, tokenizer), config = framework.instrumenter.loaded(), framework.config
        attentions, outputs = reference.run(
            model, tokenizer.convert_tokens_to_ids(result["tokens"])
        )
        layers, nodes = result["layer_diagnostics"], result["nodes"]
        for layer, attention in zip(layers, attentions, strict=True):
            expected = reference.layer(attention, outputs[layer.layer], config, nodes)
            for name, value in expected.items():
                assert_allclose(getattr(layer, name), value, atol=1e-4, rtol=1e-4, err_msg=name)
        if config.per_head:
            for heads, attention in zip(result["head_diagnostics"], attentions, strict=True):
                assert_allclose(heads.values, reference.heads(attention, config, nodes), atol=1e-4)

    return against_float64


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"per_head": True},
        {"normalization": "rw", "per_head": True},
        {"normalization": "none", "hfer_cutoff_ratio": 0.4},
        {"remove_self_loops": True, "per_head": True},
        {"symmetrization": "col_norm"},
        {"symmetrization": "row_norm", "subgraph_indices": [9, 2, 3, 20, 21], "per_head": True},
        {"head_aggregation": "attention_weighted", "subgraph_indices": list(range(4, 25))},
        {"subgraph_indices": list(range(1, 25)), "symmetrization": "row_norm"},
        {"subgraph_indices": list(range(1, 25))},
    ],
    ids=str,
)
def test_every_layer_matches_float64_the_last_included(settings, framework, check):
    built = framework(**settings)
    result = built.analyze_text(TEXT)
    check(built, result)
    assert all(layer.energy > 0 and layer.connectivity for layer in result["layer_diagnostics"])


def test_a_thousand_tokens_are_all_analysed_with_the_whole_spectrum(framework, build_model, check):
    built = framework(build_model("llama", num_hidden_layers=1), per_head=True)
    letters = np.random.default_rng(0).choice(list("abcdefghijklmnopqrstuvwxyz "), 1000)
    result = built.analyze_text("".join(letters))
    assert len(result["layer_diagnostics"][0].eigenvalues) == 1000
    check(built, result)


def test_a_hybrid_model_pairs_true_layer_numbers_with_their_own_outputs(
    framework, build_model, check
):
    built = framework(build_model("lfm2"), per_head=True, calc_velocity=True)
    result = built.analyze_text(TEXT)
    assert [layer.layer for layer in result["layer_diagnostics"]] == [1, 3]
    assert result["velocity_metrics"]["max_velocity_layer_index"] == 3
    check(built, result)


@pytest.mark.parametrize("per_head", [False, True])
def test_padded_batches_solved_layer_by_layer_match_float64(
    per_head, framework, check, monkeypatch
):
    monkeypatch.setattr("spectral_trust.metrics.heads._CPU_BATCH_BYTES", 1)
    monkeypatch.setattr("spectral_trust.attention.scores._CPU_CHUNK", 1)
    built, texts = framework(per_head=per_head), [TEXT, "Hi", TEXT + " Or not.", "Hello"]
    results = built.analyze_batch(texts)
    assert [result["text"] for result in results] == texts
    for result in results:
        check(built, result)


def test_a_response_is_analysed_alone_under_the_chat_template(framework, check):
    built = framework(per_head=True)
    result = built.analyze_text(prompt="Capital?", response="Paris")
    assert result["text"] == "<|start|>user\nCapital?<|end|>\n<|start|>assistant\nParis"
    assert [result["tokens"][node] for node in result["nodes"]] == list("Paris")
    check(built, result)
    heads, _ = built.analyze_heads(prompts=["Capital?", "Why so?"], responses=["Paris", "Because"])
    expected = stack_feature_vector(result["head_diagnostics"])
    assert_allclose(stack_feature_vector(heads), expected, atol=1e-5)


def test_an_answer_after_a_long_prompt_never_forms_a_whole_attention_matrix(framework):
    class Largest(TorchDispatchMode):
        size = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            output = function(*args, **kwargs or {})
            self.size = max(self.size, output.numel() if isinstance(output, torch.Tensor) else 0)
            return output

    with Largest() as largest:
        framework().analyze_heads(prompts=["word " * 300], responses=["answer" * 3])
    assert 4 * 18 * 1500 <= largest.size < 1500**2 / 10


def test_directed_metrics_come_from_the_directed_graph(framework, tiny_model, reference):
    built = framework(directed=True)
    attentions, _ = reference.run(tiny_model, built.instrumenter.tokenizer(TEXT).input_ids)
    for layer, heads in zip(built.analyze_text(TEXT)["layer_diagnostics"], attentions, strict=True):
        least_to_itself = float(heads.mean(0).diag().min())
        assert layer.spectral_radius == pytest.approx(1 - least_to_itself, abs=1e-5)
        assert layer.max_imaginary == 0


def test_connectivity_comes_from_the_edges(framework, build_model):
    built = framework(build_model("mistral"))  # its window is 5 tokens
    for indices, connected in (([0, 1, 5, 6], True), ([0, 1, 20, 21], False)):
        layer = built.analyze_text(TEXT, subgraph_indices=indices)["layer_diagnostics"][0]
        assert (layer.connectivity, layer.fiedler_value > 0) == (connected, connected)


def test_the_first_tokens_share_is_of_the_squared_hidden_states(framework, tiny_model, reference):
    built = framework()
    outputs = reference.run(tiny_model, built.instrumenter.tokenizer(TEXT).input_ids)[1]
    sizes = outputs[1].square().sum(1)
    for nodes, share in (([4, 0, 9], sizes[0] / sizes[[4, 0, 9]].sum()), ([1, 2, 3], 0)):
        layer = built.analyze_text(TEXT, subgraph_indices=nodes)["layer_diagnostics"][1]
        assert layer.first_token_share == pytest.approx(float(share), rel=1e-4)


def test_nothing_is_computed_or_written_unless_asked(framework, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = framework().analyze_text(TEXT)
    last = result["layer_diagnostics"][-1]
    assert (last.eigenvectors, last.max_imaginary) == (None, None)
    assert (result["head_diagnostics"], result["velocity_metrics"]) == ([], {})
    assert "model_outputs" not in result
    assert not list(tmp_path.iterdir())


def test_eigenvectors_attention_and_activations_come_when_asked(framework):
    asked = framework(eigenvectors=True, save_attention=True, save_activations=True)
    result = asked.analyze_text(TEXT)
    last, outputs = result["layer_diagnostics"][-1], result["model_outputs"]
    assert [len(outputs[key]) for key in ("attentions", "hidden_states")] == [3, 4]
    masses = ((last.eigenvectors.T @ outputs["hidden_states"][-1][0].numpy()) ** 2).sum(1)
    assert_allclose(masses, last.spectral_masses, rtol=1e-3)
    assert len(framework(num_layers_analyze=2).analyze_text(TEXT)["layer_diagnostics"]) == 2


def test_ablation_changes_later_layers_until_it_is_reset(framework):
    def fiedler():
        return [layer.fiedler_value for layer in built.analyze_text(TEXT)["layer_diagnostics"]]

    built = framework()
    before = fiedler()
    built.instrumenter.ablate_head(0, 1)
    assert [a == b for a, b in zip(before, fiedler(), strict=True)] == [True, False, False]
    built.instrumenter.reset_ablations()
    assert fiedler() == before


def test_runs_are_seeded_differ_from_each_other_and_are_summarised(framework):
    def runs(**settings):
        result = framework(runs=3, max_new_tokens=5, **settings).analyze_text(TEXT)
        return result, [run["tokens"] for run in result["runs"]]

    state = torch.get_rng_state()
    result, tokens = runs(temperature=0.7)
    assert torch.equal(state, torch.get_rng_state())
    assert len(set(map(tuple, tokens))) == 3
    assert runs(temperature=0.7, batch_size=2)[1] == tokens
    assert not set(map(tuple, runs(temperature=0.7, seed=1)[1])) & set(map(tuple, tokens))
    assert len(set(map(tuple, runs(temperature=0)[1]))) == 1
    values = [run["layer_diagnostics"][1].hfer for run in result["runs"]]
    summary = result["run_summary"]["hfer"]
    assert (summary["mean"][1], summary["std"][1], summary["family"]) == pytest.approx(
        (np.mean(values), np.std(values, ddof=1), "hybrid")
    )


def test_a_dataset_gives_a_row_for_each_text_and_layer(framework):
    built = framework()
    table = built.analyze_dataset([TEXT, "Other"], ["true", "false"])
    assert table[["text_id", "layer", "label"]].to_numpy().tolist()[2:4] == [
        [0, 2, "true"],
        [1, 0, "false"],
    ]
    alone = built.analyze_text("Other")["layer_diagnostics"][0]
    assert table.fiedler_value[3] == pytest.approx(alone.fiedler_value, abs=1e-5)
    assert table.attrs["families"]["hfer"] == "hybrid"


@pytest.mark.parametrize("per_head", [False, True])
def test_a_model_that_overflows_names_layer_head_and_dtype(per_head, framework, build_model):
    model = build_model("llama")
    model.model.layers[1].self_attn.q_proj.weight.data[16:24] = torch.nan
    with pytest.raises(NonFiniteAttentionError, match=r"layer 1, head 2 \(float32\)"):
        framework(model, per_head=per_head).analyze_text(TEXT)


def test_an_overflow_in_the_last_block_is_an_error_too(framework, build_model):
    model = build_model("llama")
    model.model.layers[2].mlp.down_proj.weight.data[0] = torch.inf
    with pytest.raises(NonFiniteAttentionError, match="output of layer 2"):
        framework(model).analyze_text(TEXT)


def test_the_published_programs_run_unchanged(tiny_model_dir, build_model):
    name = str(tiny_model_dir)
    with GSPDiagnosticsFramework(GSPConfig(model_name=name, device="cpu")) as framework:
        framework.instrumenter.load_model(name)
        result = framework.analyze_text(TEXT)
    assert {"text", "tokens", "layer_diagnostics", "velocity_metrics", "config"} <= set(result)
    assert result["layer_diagnostics"][-1].families == METRIC_FAMILIES

    out = build_model("llama", "eager")(torch.arange(2, 14)[None], output_attentions=True)
    config = GSPConfig(normalization="sym", eigen_solver="dense")
    diags = per_head_metrics_all_layers(out.attentions, config=config, token_span=(5, 12))
    assert diags[2].metric("fiedler_value").shape == (4,)
    assert layer_delta_features(diags, metric="spectral_radius").shape == (8,)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_real_models_match_float64(name, real_model, framework, check):
    built = framework(*real_model(name), per_head=True)
    check(built, built.analyze_text(TEXT))
    result = built.analyze_text(prompt="Where is the Louvre?", response="It is in Paris, France.")
    answer = "".join(result["token_texts"][node] for node in result["nodes"])
    assert answer.strip() == "It is in Paris, France."
    check(built, result)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_cuda_gives_the_cpus_results(framework, build_model):
    settings = {"per_head": True, "directed": True, "runs": 2, "max_new_tokens": 3}
    settings["head_graphs"] = True
    on_cpu = framework(**settings).analyze_text(TEXT)
    on_gpu = framework(build_model("llama").cuda(), **settings).analyze_text(TEXT)
    assert_allclose(
        *(stack_feature_vector(r["head_diagnostics"]) for r in (on_gpu, on_cpu)), atol=1e-3
    )
    assert_allclose(
        *([x.energy for x in r["layer_diagnostics"]] for r in (on_gpu, on_cpu)), rtol=1e-3
    )
    vectors = (r["head_diagnostics"][1].graphs.fiedler_vectors for r in (on_gpu, on_cpu))
    assert_allclose(np.abs(np.vecdot(*vectors)), 1, atol=1e-3)
