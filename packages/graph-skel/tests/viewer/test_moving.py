"""Getting around a page, by mouse and by keyboard."""

import pytest

from graph_skel import HEADS_SAMPLE, as_skeleton, compare
from graph_skel.findings import Findings, Mark
from graph_skel.pages import render_comparison, render_page

LAPTOP, PHONE = {"width": 1440, "height": 900}, {"width": 400, "height": 600}


@pytest.fixture(scope="module")
def verified():
    """The page of the heads sample with a finding on every card, which makes it tallest."""
    skeleton = as_skeleton(HEADS_SAMPLE)
    graph = skeleton.graph
    labels = [label for label, members in skeleton.groups if graph.is_feature[members[0]]]
    marks = dict.fromkeys(labels, Mark("68% → 12%, -4.42", -1))
    return render_page(skeleton, findings=Findings("It explains.", ("A line.",), "Bars.", marks))


@pytest.fixture
def show_in(tab, show):
    def show_in(window, html):
        tab[0].set_viewport_size(window)
        return show(html)

    return show_in


def box(page, selector):
    return page.locator(selector).first.bounding_box()


def is_in_view(page, selector):
    inner, outer = box(page, selector), box(page, ".diagram")
    return all(
        outer[start] - 1 <= inner[start] <= outer[start] + outer[side] - inner[side] + 1
        for start, side in [("x", "width"), ("y", "height")]
    )


def has_focus(locator):
    return locator.evaluate("element => element === document.activeElement")


def test_on_a_laptop_the_whole_diagram_is_legible_and_fills_its_room(show_in, verified, overlaps):
    page = show_in(LAPTOP, verified)
    sizes = "all => all.map(text => text.getAttribute('font-size') * text.getScreenCTM().a)"
    assert min(page.locator("svg text").evaluate_all(sizes)) >= 10
    assert is_in_view(page, "svg")
    assert box(page, "svg")["height"] > 0.95 * box(page, ".diagram")["height"]  # it has nine rows
    assert box(page, "svg")["width"] > 0.6 * box(page, ".diagram")["width"]
    assert page.evaluate("document.documentElement.scrollHeight") == LAPTOP["height"]
    assert overlaps(page) == []


def test_the_wheel_zooms_about_the_pointer_and_a_drag_pans_without_choosing(show_in, verified):
    page = show_in(LAPTOP, verified)
    for _ in range(3):
        page.get_by_label("Zoom in").click()
    before = box(page, "svg")
    page.mouse.move(500, 400)
    page.keyboard.down("Control")
    page.mouse.wheel(0, -100)
    page.keyboard.up("Control")
    page.wait_for_function(
        "width => document.querySelector('svg').clientWidth > 1.1 * width", arg=before["width"]
    )
    zoomed = box(page, "svg")
    under_pointer = [(500 - each["x"]) / each["width"] for each in (before, zoomed)]
    assert under_pointer[0] == pytest.approx(under_pointer[1], abs=0.002)

    page.locator(".supernode", has_text="moves “John” to the end").click()
    start = box(page, "svg")
    page.mouse.move(500, 400)
    page.mouse.down()
    page.mouse.move(560, 440, steps=3)
    page.mouse.up()
    end = box(page, "svg")
    assert (end["x"] - start["x"], end["y"] - start["y"]) == pytest.approx((60, 40), abs=1)
    assert page.locator(".chosen").count() == 1
    page.get_by_role("button", name="Fit", exact=True).click()
    assert is_in_view(page, "svg")


def test_keys_zoom_and_pan_and_choosing_a_group_scrolls_to_it(show_in, verified):
    page = show_in(LAPTOP, verified)
    for _ in range(5):
        page.locator(".diagram").press("+")
    assert not is_in_view(page, ".logit")
    page.locator(".groups button").first.click()
    assert is_in_view(page, ".logit.chosen")
    top = box(page, "svg")["y"]
    page.locator(".logit").press("ArrowDown")
    page.wait_for_function(
        "y => document.querySelector('svg').getBoundingClientRect().y < y", arg=top
    )
    page.locator(".diagram").press("0")
    assert is_in_view(page, "svg")


def test_in_a_narrow_window_the_panel_comes_out_for_a_card_and_can_be_put_away(show_in, verified):
    page = show_in(PHONE, verified)
    assert page.is_hidden("aside")
    page.locator(".supernode").first.click()
    assert is_in_view(page, ".chosen")
    assert 0 < box(page, "form input")["y"] < PHONE["height"] - 30
    page.get_by_role("button", name="Hide panel").click()
    assert page.is_hidden("aside")
    assert page.is_visible("#findings")
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]


def test_the_panel_starts_at_its_top_and_leads_back(show_in, texas):
    page = show_in(PHONE, render_page(texas))
    page.locator(".supernode", has_text="Texas").click()
    link = page.locator(".inputs").get_by_role("button", name="Dallas")
    link.focus()
    assert page.evaluate("panel.scrollTop") > 0
    link.press("Enter")
    assert page.evaluate("[panel.scrollTop, document.activeElement.id]") == [0, "panel"]
    assert page.input_value("form input") == "Dallas"
    page.get_by_role("button", name="← Back").click()
    assert page.input_value("form input") == "Texas"
    page.get_by_role("button", name="← Back").click()
    assert page.text_content("#panel h2") == "Supernodes"


@pytest.mark.parametrize("render", [render_page, lambda one: render_comparison(compare(one, one))])
def test_keys_lead_from_a_card_to_its_panel_and_back_and_away(show, texas, render):
    page = show(render(texas))
    card = page.locator(".supernode", has_text="Dallas").first
    card.press("Enter")
    assert has_focus(page.locator("#panel"))
    assert "Fort Worth" in page.text_content("#panel")
    page.keyboard.press("Escape")
    assert has_focus(card)
    for key in ("Tab", "Shift+Tab", "Escape"):
        card.press(key)
        assert not has_focus(card), key


def test_a_skeleton_can_be_edited_with_keys_alone(page, saved_groups):
    def tab_to(locator, key="Tab"):
        for _ in range(40):
            page.keyboard.press(key)
            if has_focus(locator):
                return
        pytest.fail(f"{key} does not reach {locator}")

    tab_to(page.locator(".supernode", has_text="doubt"))
    page.keyboard.press("Enter")
    tab_to(page.get_by_label("Name"))
    page.keyboard.type("mine\n")
    tab_to(page.locator("#search"), "Shift+Tab")
    page.keyboard.type("F4")
    tab_to(page.get_by_label("Add F4"))
    page.keyboard.press("Enter")
    page.keyboard.press("Escape")
    assert page.input_value("form input") == "mine"
    assert saved_groups(page)["mine"] == ["F3", "F4"]
