"""The figures show the results' numbers, and the page works in a browser."""

import shutil

import pytest
from numpy.testing import assert_allclose

from spectral_trust import GSPConfig, GSPDiagnosticsFramework, load_analysis
from spectral_trust.report.heatmaps import head_grid, plot_heads
from spectral_trust.report.style import image
from spectral_trust.report.trajectories import Series, plot_layers

HOSTILE = '</script><img src=x onerror="window.ran=1"> $x_1$ $\\frac$ {{ 7*7 }} 東京'


@pytest.fixture
def framework(tiny_model, tiny_tokenizer, tmp_path):
    config = GSPConfig(per_head=True, max_new_tokens=4, output_dir=str(tmp_path))
    return GSPDiagnosticsFramework(config, tiny_model, tiny_tokenizer)


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("needs chromium")
    with playwright.sync_playwright() as session:
        yield session.chromium.launch(executable_path=chromium)


@pytest.fixture
def open_report(browser):
    problems, page = [], browser.new_page()
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: problems.append(message.text))
    page.on("request", lambda r: r.url.startswith(("file:", "data:")) or problems.append(r.url))
    yield lambda path: (page.goto(path.as_uri()), page)[1]
    page.close()
    assert problems == []


def test_families_are_told_apart_and_the_band_is_one_deviation(framework):
    framework.config.runs = 3
    result = framework.analyze_text("Some text")
    fiedler, hfer = plot_layers([Series.of_runs(result["runs"])], ["fiedler", "hfer"]).axes
    summary = result["run_summary"]["fiedler_value"]
    assert_allclose(fiedler.lines[0].get_ydata(), summary["mean"])
    band = fiedler.collections[0].get_paths()[0].vertices
    assert band[band[:, 0] == 1, 1].max() == pytest.approx(summary["mean"][1] + summary["std"][1])
    assert fiedler.lines[0].get_color() != hfer.lines[0].get_color()


def test_a_heat_map_has_layers_down_and_heads_across(framework):
    heads = framework.analyze_text("Some text")["head_diagnostics"]
    maps = plot_heads(head_grid(heads), [1, 3, 5]).axes
    assert maps[3].images[0].get_array()[2, 1] == heads[2].metric("hfer")[1]
    assert [label.get_text() for label in maps[0].get_yticklabels()] == ["1", "3", "5"]


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_label_with_dollars_and_missing_letters_draws_the_same_bytes_twice(framework):
    series = [Series.of(framework.analyze_text("Some text"), HOSTILE)]
    assert image(plot_layers(series, ["hfer"]), "svg") == image(
        plot_layers(series, ["hfer"]), "svg"
    )


@pytest.mark.slow
def test_a_click_shows_that_heads_spectrum_and_text_stays_text(framework, open_report):
    result = framework.analyze_text(HOSTILE)
    result["token_texts"][:2] = ["</script>", "$x_1$"]
    page = open_report(framework.create_visualizations(result)[0])
    assert page.locator(".tokens").text_content() == "</script>$x_1$" + HOSTILE[2:]
    assert page.evaluate("window.ran") is None
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 2

    heat_map = page.locator(".map").nth(2)
    box = heat_map.bounding_box()
    heat_map.click(position={"x": box["width"] * 3.5 / 4, "y": box["height"] * 1.5 / 3})
    assert page.locator("#spectrum h2").text_content() == "Layer 1, head 3"
    layer = result["head_diagnostics"][1]
    shown = [float(cell) for cell in page.locator("#spectrum td").all_text_contents()]
    assert_allclose(shown, layer.values[3], rtol=1e-3)
    points = page.locator("#spectrum polyline").get_attribute("points").split()
    heights = [180 - float(point.split(",")[1]) for point in points]
    spectrum = layer.eigenvalues[3]
    assert_allclose([h / heights[-1] for h in heights], spectrum / spectrum[-1], atol=1e-5)
    page.keyboard.press("ArrowDown")
    assert page.locator("#spectrum h2").text_content() == "Layer 2, head 3"


@pytest.mark.slow
def test_a_comparison_shows_both_spectra(framework, open_report):
    first, second = framework.analyze_batch([HOSTILE, "word " * 60])
    page = open_report(framework.visualize_comparison(first, second)[0])
    page.locator(".map").last.click()
    assert page.locator("#spectrum polyline").count() == 2


@pytest.mark.slow
def test_a_stored_analysis_can_be_drawn_again(framework, open_report, request):
    stored = load_analysis(request.path.parents[1] / "analysis" / "fixtures" / "analysis_v1.json")
    page = open_report(framework.create_visualizations(stored)[0])
    shown = float(page.locator("#spectrum td").first.text_content())
    assert shown == pytest.approx(stored["head_diagnostics"][0].values[0, 0], rel=1e-3)
