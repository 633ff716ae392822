"""``report.html`` in a browser."""

import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from spectral_core import fiedler_vector
from spectral_trust import (
    GSPConfig,
    GSPDiagnosticsFramework,
    PerHeadDiagnostics,
    evaluate,
    load_analysis,
    write_evaluation_report,
)
from spectral_trust.analysis.comparing import Comparison
from spectral_trust.analysis.measure import _EDGES
from spectral_trust.analysis.results import Analysis
from spectral_trust.metrics.head_graphs import HeadGraphs
from spectral_trust.report.page import render_report

HOSTILE = '</script><img src=x onerror="window.ran=1"> $x_1$ $\\frac$ {{ 7*7 }} 東京'
# Each text's contrast with what lies behind it, by WCAG 2's formula.
LOWEST_CONTRAST = """() => {
  const rgba = (css) => [...css.match(/[\\d.]+/g).map(Number), 1].slice(0, 4);
  const behind = (element) => {
    if (!element) return [255, 255, 255];
    const own = rgba(getComputedStyle(element).backgroundColor);
    return behind(element.parentElement).map((c, i) => c * (1 - own[3]) + own[i] * own[3]);
  };
  const light = (colour) => [0.2126, 0.7152, 0.0722].reduce((sum, share, i) => {
    const c = colour[i] / 255;
    return sum + share * (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4);
  }, 0.05);
  const texts = [...document.body.querySelectorAll(":not(script)")].filter((e) => e.textContent);
  return Math.min(...texts.map((element) => {
    const ink = getComputedStyle(element)[element.tagName === "text" ? "fill" : "color"];
    return light(behind(element)) / light(rgba(ink));
  }));
}"""

pytestmark = pytest.mark.slow


@pytest.fixture
def framework(tiny_model, tiny_tokenizer, tmp_path):
    config = GSPConfig(per_head=True, max_new_tokens=4, output_dir=str(tmp_path))
    config.plot_metrics = ["fiedler", "spectral_radius"]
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


@pytest.mark.parametrize("fine_entries", [0, 10**6])
def test_a_click_shows_that_heads_numbers_graph_and_split(
    fine_entries, framework, open_report, monkeypatch
):
    monkeypatch.setattr("spectral_trust.report.head_data._FINE_ENTRIES", fine_entries)
    framework.ablate_head(0, 2)
    result = framework.analyze_text(HOSTILE)
    attention = framework.instrumenter.process_text(HOSTILE)["attentions"][1][0, 3]
    framework.reset_ablations()  # the page still shows the model as the result had it
    result["token_texts"][:2] = ["</script>", "$x_1$"]
    page = open_report(framework.create_visualizations(result)[0])
    for texts in (".tokens", ".split"):
        assert page.locator(texts).text_content() == "</script>$x_1$" + HOSTILE[2:]
    assert page.evaluate("window.ran") is None
    values = np.stack([layer.metric("fiedler_value") for layer in result["head_diagnostics"]])
    first = np.unravel_index(np.abs(values - np.median(values)).argmax(), values.shape)
    assert page.locator("#head h3").text_content() == "Layer {}, head {}".format(*first)

    heat_map = page.locator(".map").nth(2)
    box = heat_map.bounding_box()
    heat_map.click(position={"x": box["width"] * 3.5 / 4, "y": box["height"] * 1.5 / 3})
    assert page.locator("#head h3").text_content() == "Layer 1, head 3"
    layer = result["head_diagnostics"][1]
    shown = [float(cell) for cell in page.locator("#head td").all_text_contents()]
    assert_allclose(shown, layer.values[3], rtol=1e-3)
    points = page.locator("#head polyline").get_attribute("points").split()
    heights = np.array([float(point.split(",")[1]) for point in points])
    spectrum = layer.eigenvalues[3]
    assert_allclose((heights[0] - heights) / np.ptp(heights), spectrum / spectrum[-1], atol=1e-4)

    fills = page.locator(".arcs rect").evaluate_all("bars => bars.map(b => b.getAttribute('fill'))")
    sides = (fiedler_vector(attention) > 0).tolist()
    assert len(set(zip(fills, sides, strict=True))) == len(set(fills)) == 2
    page.locator(".split .token").nth(30).hover()
    strongest = re.search(r" (\d\.\d\d),", page.locator(".links").text_content())[1]
    assert float(strongest) == pytest.approx(float(attention[30].max()), abs=0.01)
    attended = page.locator(".attended, .chosen").evaluate_all("all => all.map(t => t.title)")
    assert f"token {attention[30].argmax()}" in attended
    assert page.evaluate(LOWEST_CONTRAST) >= 4.5


def test_words_are_chosen_by_keyboard_under_maps_that_keep_their_titles(framework, open_report):
    page = open_report(framework.create_visualizations(framework.analyze_text("Some text"))[0])
    page.set_viewport_size({"width": 1440, "height": 600})
    page.locator(".map").first.focus()
    page.keyboard.press("ArrowRight")
    assert min(title.bounding_box()["y"] for title in page.locator("#heads .card code").all()) >= 0
    page.keyboard.press("Tab")
    for keys, word in [(["ArrowRight"] * 3, "m"), (["End", "ArrowLeft"], "x"), (["Home"], "S")]:
        for key in keys:
            page.keyboard.press(key)
        assert page.locator(".chosen").text_content() == word
        assert page.locator(".links").text_content().startswith(f"“{word}” →")
    page.keyboard.press("Escape")
    assert page.locator(".chosen").count() == 0


def test_picking_a_method_shows_the_command_that_fits_it(open_report, request, tmp_path):
    found = evaluate(request.path.parents[1] / "detection" / "stored" / "version-2" / "features")
    page = open_report(write_evaluation_report(found, tmp_path / "a.html"))
    assert "--family" not in page.locator(".command:visible").inner_text()
    page.get_by_text("Lookback *").click()
    assert "--family lookback --out" in page.locator(".command:visible").inner_text()
    page.keyboard.press("ArrowDown")
    assert "lookback" not in page.locator(".command:visible").inner_text()


def test_a_narrow_window_wraps_and_keeps_the_chosen_head_on_screen(framework, open_report):
    first, second = framework.analyze_batch([HOSTILE, "word " * 60])
    page = open_report(framework.visualize_comparison(first, second)[0])
    page.set_viewport_size({"width": 360, "height": 640})
    page.locator(".map").nth(1).focus()
    page.keyboard.press("ArrowRight")
    for part in (".card:has(:focus) code", ":focus .cursor", "#head h3", "#head table"):
        box = page.locator(part).bounding_box()
        assert 0 <= box["y"] <= 640 - box["height"], part
    assert page.locator("#head polyline").count() == page.locator(".arcs").count() == 2
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.locator(".card").last.bounding_box()["width"] > 190
    assert page.evaluate(LOWEST_CONTRAST) >= 4.5


def test_runs_velocity_direction_and_a_long_prompt_all_show(framework, open_report):
    framework.config = replace(framework.config, runs=3, calc_velocity=True, directed=True)
    result = framework.analyze_text(prompt="A long prompt. " * 120)
    page = open_report(framework.create_visualizations(result)[0])
    mean, std = (result["run_summary"]["fiedler_value"][key] for key in ("mean", "std"))
    assert page.locator("#layers td").nth(1).text_content() == f"{mean[0]:#.4g} ± {std[0]:.2g}"
    assert page.locator("#velocity td").nth(1).text_content() == f"{mean[1] - mean[0]:#.4g}"
    assert "spectral_radius (directed)" in page.locator("#layers code").all_text_contents()
    assert "spectral_radius" in page.locator("#heads code").all_text_contents()
    text, marked = (page.locator(part).first.bounding_box() for part in (".tokens", ".node"))
    assert marked["y"] + marked["height"] <= text["y"] + text["height"]
    page.locator(".unfold").click()
    assert page.locator(".folded").last.is_visible()


def test_another_models_result_is_drawn_without_this_models_graphs(framework, open_report, request):
    stored = load_analysis(request.path.parents[1] / "analysis" / "fixtures" / "analysis_v1.json")
    page = open_report(framework.create_visualizations(stored)[0])
    assert "does not hold the heads' graphs" in page.locator("#head").text_content()
    result = framework.analyze_text("Some text")
    result["head_diagnostics"][1].values[2] += 0.1
    assert '"vectors":' not in framework.create_visualizations(result)[0].read_text("utf-8")


@pytest.mark.parametrize(("layers", "heads", "sides"), [(32, 32, 2), (40, 40, 2), (80, 64, 1)])
def test_600_tokens_leave_room_for_the_figures_within_5_mb(layers, heads, sides, framework):
    """Sizes alone matter here, so the heads are made up."""
    edges = _EDGES // (layers * heads)
    graphs = HeadGraphs(np.ones((heads, 600)), np.zeros((heads, edges, 2)), np.ones((heads, edges)))
    arrays = {"values": np.zeros((heads, 5)), "eigenvalues": np.zeros((heads, 600))}
    analysis = replace(
        Analysis.from_dict(framework.analyze_text("Some text")),
        nodes=list(range(600)),
        token_texts=[" word"] * 600,
        head_diagnostics=[PerHeadDiagnostics(n, **arrays, graphs=graphs) for n in range(layers)],
    )
    page = render_report(Comparison(analysis, analysis) if sides == 2 else analysis, [])
    assert 3e6 < len(page.encode()) < 4.1e6
