"""The figures and sentences show the results' numbers, and never make something of rounding."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from spectral_trust import GSPConfig, GSPDiagnosticsFramework, PerHeadDiagnostics
from spectral_trust.analysis.caveats import caveats
from spectral_trust.analysis.comparing import Comparison
from spectral_trust.analysis.results import Analysis, Curve
from spectral_trust.analysis.standouts import standouts
from spectral_trust.metrics.definitions import choose_layer_metrics
from spectral_trust.report import lettering
from spectral_trust.report.curves import plot_layers
from spectral_trust.report.heatmaps import head_grid, plot_heads, ranked_difference
from spectral_trust.report.style import image

FAMILY = "👨\u200d👩\u200d👧"


@pytest.fixture
def analyse(tiny_model, tiny_tokenizer):
    def run(text="Some text", model=tiny_model, **settings):
        config = GSPConfig(per_head=True, max_new_tokens=4, **settings)
        result = GSPDiagnosticsFramework(config, model, tiny_tokenizer).analyze_text(text)
        return Analysis.from_dict(result)

    return run


def with_head(analysis, layer, head, fiedler_value):
    layers = [PerHeadDiagnostics(x.layer, x.values.copy()) for x in analysis.head_diagnostics]
    layers[layer].values[head, 0] = fiedler_value
    return replace(analysis, head_diagnostics=layers)


def test_families_are_told_apart_and_the_band_is_one_deviation(analyse):
    runs = analyse(runs=3).runs
    metrics = choose_layer_metrics(["fiedler", "hfer"])
    fiedler, hfer = plot_layers([Curve.of_runs(runs)], metrics).figure.axes
    values = [run.layer_diagnostics[1].fiedler_value for run in runs]
    assert fiedler.lines[0].get_ydata()[1] == pytest.approx(np.mean(values))
    band = fiedler.collections[0].get_paths()[0].vertices
    assert band[band[:, 0] == 1, 1].max() == pytest.approx(np.mean(values) + np.std(values, ddof=1))
    assert fiedler.lines[0].get_color() != hfer.lines[0].get_color()


def test_a_heat_map_has_layers_down_and_heads_across(analyse):
    heads = analyse().head_diagnostics
    maps = plot_heads(head_grid(heads), [1, 3, 5]).figure.axes[::2]
    assert maps[3].images[0].get_array()[2, 1] == heads[2].metric("hfer")[1]
    assert [label.get_text() for label in maps[0].get_yticklabels()] == ["1", "3", "5"]


def test_rounding_fills_neither_an_axis_nor_the_colours():
    noise, metrics = np.array([0, 2e-7, -1e-7]), choose_layer_metrics(["eig_energy"])
    for values in (1 + noise, np.array([1e-12, 1e-9, 1e-15])):
        (axes,) = plot_layers([Curve("", [0, 1, 2], {"eig_energy": values})], metrics).figure.axes
        assert axes.get_yscale() == "linear"
        assert np.ptp(values) < 0.01 * np.ptp(axes.get_ylim())
    grid = np.broadcast_to(noise[:, None, None], (3, 2, 5))
    assert (
        np.ptp(plot_heads(grid, [0, 1, 2], signed=True).figure.axes[0].images[0].get_clim()) > 1e-4
    )


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_label_with_dollars_and_any_letters_draws_the_same_bytes_twice(analyse):
    curves, metrics = (
        [Curve.of(analyse(), f"$\\frac$ 東京 {FAMILY}")],
        choose_layer_metrics(["hfer"]),
    )
    first, second = (image(plot_layers(curves, metrics).figure, "svg") for _ in range(2))
    assert first == second


def test_a_legend_keeps_what_follows_a_letter_that_the_base_font_lacks(monkeypatch):
    assert lettering.legend_label("A: \N{MATHEMATICAL SCRIPT CAPITAL A} b")[0].startswith("A: 𝒜 b")  # noqa: RUF001
    monkeypatch.setattr(lettering, "_installed_fonts", list)
    assert lettering.legend_label("A: 東京 is far") == ("A: □□ is far", ["DejaVu Sans"])


def test_joined_emoji_stay_in_one_piece(analyse):
    pieces = lettering.whole_pieces(analyse(f"a{FAMILY}🇯🇵東").token_texts)
    assert [(piece.text, piece.stop) for piece in pieces] == [
        ("a", 1),
        (FAMILY, 19),
        ("🇯🇵", 27),
        ("東", 30),
    ]


def test_the_first_sentence_names_the_head_that_is_unusual_or_differs_most(analyse):
    plain = analyse()
    odd = with_head(plain, 2, 1, 1.9)
    assert str(standouts(odd)[0]).startswith("Head 2:1 has the highest fiedler_value, 1.90 ")
    (only,) = standouts(Comparison(plain, odd))
    assert (only.head, "1.90 in B" in only.predicate) == ((2, 1), True)
    nudged = with_head(plain, 2, 1, plain.head_diagnostics[2].values[1, 0] + 1e-6)
    assert "but for rounding" in str(*standouts(Comparison(plain, nudged)))


def test_two_depths_are_paired_by_relative_depth_and_heads_by_rank(analyse, build_model):
    deep = analyse(model=build_model("llama", num_hidden_layers=5, num_attention_heads=2))
    comparison = Comparison(shallow := analyse(), deep)
    assert comparison.pair_names == ["A 0, B 0", "A 1, B 2", "A 2, B 4"]
    change = deep.values["hfer"][::2] - shallow.values["hfer"]
    assert_allclose(comparison.difference.values["hfer"], change)
    highest = deep.head_diagnostics[2].values.max(0) - shallow.head_diagnostics[1].values.max(0)
    assert_allclose(ranked_difference(comparison)[1, -1], highest, atol=1e-6)
    assert "relative depth" in caveats(comparison)[0]


def test_labels_of_long_texts_start_near_their_first_difference(analyse):
    a, b = Comparison(analyse("so " * 30 + "white"), analyse("so " * 30 + "black")).labels
    assert (a, b) == ("A: …" + " so" * 14 + " white", "B: …" + " so" * 14 + " black")


def test_unequal_lengths_are_pointed_out_and_equal_ones_are_not(analyse):
    snow, rain, sleet = map(analyse, ("Snow", "Rain", "Sleet"))
    assert "A's graph has 4 tokens and B's has 5" in caveats(Comparison(snow, sleet))[0]
    assert not any("Length" in caveat for caveat in caveats(Comparison(snow, rain)))
