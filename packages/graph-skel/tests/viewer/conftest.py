import itertools
import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

WINDOW = {"width": 1200, "height": 800}
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
]


# For this folder alone: while Playwright runs, it holds the thread's event loop.
@pytest.fixture(scope="package")
def tab():
    """A page of Chromium, and the list of its script errors, complaints and requests."""
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=QUIET)
        context, faults = browser.new_context(viewport=WINDOW), []
        context.on("dialog", lambda dialog: dialog.accept())
        context.on("weberror", lambda error: faults.append(error.error.stack))
        context.on("console", lambda message: faults.append(message.text))
        context.on("request", lambda sent: sent.is_navigation_request() or faults.append(sent.url))
        yield context.new_page(), faults
        browser.close()


@pytest.fixture
def show(tab, tmp_path):
    """``show(html)`` opens a page from a file. A script error or a request fails the test."""
    page, faults = tab
    faults.clear()
    numbers = itertools.count()

    def show(text, suffix=".html"):
        path = tmp_path / f"page{next(numbers)}{suffix}"
        path.write_text(text, encoding="utf-8")
        page.goto(path.as_uri())
        return page

    yield show
    for other in page.context.pages[1:]:
        other.close()
    page.evaluate("localStorage.clear(), sessionStorage.clear()")
    if page.viewport_size != WINDOW:
        page.set_viewport_size(WINDOW)
    assert faults == []


@pytest.fixture(scope="session")
def download():
    """``download(page, button)``: the name and the bytes of the file that the button gives."""

    def download(page, button):
        with page.expect_download() as started:
            page.get_by_role("button", name=button).first.click()
        return started.value.suggested_filename, Path(started.value.path()).read_bytes()

    return download


@pytest.fixture(scope="session")
def caption(download):
    """``caption(page)``: the text below the diagram in the page's first SVG export."""

    def caption(page):
        picture = ElementTree.fromstring(download(page, "Export SVG")[1])
        return " ".join(picture.find("*[@class='caption']").itertext())

    return caption


@pytest.fixture
def page(show, texas, skeleton_of):
    from graph_skel.pages import render_page

    return show(render_page(skeleton_of(texas)))


@pytest.fixture
def saved_groups(download):
    """The downloaded supernodes that hold features, once checked against the rules for qParams."""

    def saved_groups(page):
        params = json.loads(download(page, "Download JSON")[1])["qParams"]
        groups = {label: sorted(ids) for label, *ids in params["supernodes"]}
        members = [name for ids in groups.values() for name in ids]
        assert len(groups) == len(params["supernodes"])
        assert sorted(members) == sorted(set(params["pinnedIds"]))
        return {label: ids for label, ids in groups.items() if "F" in "".join(ids)}

    return saved_groups


@pytest.fixture(scope="session")
def overlaps():
    """``overlaps(page)``: what collides in the diagram, by the browser's own geometry."""
    script = Path(__file__).with_name("overlaps.js").read_text(encoding="utf-8")
    return lambda page: page.evaluate(script)


@pytest.fixture
def texas(graph_json):
    """Two hops from a token to a logit, an inhibitor, an error node and an unpinned feature."""
    links = [
        ("E0", "F0", 3),
        ("E0", "F1", 2),
        ("E1", "F3", 1),
        ("E1", "F4", 1),
        ("F0", "F2", 2),
        ("F1", "F2", 2),
        ("F2", "L0", 4),
        ("F3", "L0", -1),
        ("F4", "L0", 5),
        ("R0", "L0", 2),
    ]
    labels = {"F0": "Dallas city", "F1": "Fort Worth", "F2": "say Austin", "F3": "not a capital"}
    nodes = {name: {"clerp": label} for name, label in labels.items()}
    nodes |= {"E1": {"ctx_idx": 1}, "L0": {"clerp": 'Output " Austin" (p=0.900)', "ctx_idx": 2}}
    groups = [["Dallas", "F0", "F1"], ["Texas", "F2"], ["doubt", "F3"]]
    return graph_json(
        links,
        nodes,
        metadata={"prompt_tokens": ["Dallas", " capital", " is"]},
        qParams={"pinnedIds": ["E0", "E1", "F0", "F1", "F2", "F3", "L0"], "supernodes": groups},
    )


@pytest.fixture(scope="session")
def skeleton_of():
    """``skeleton_of(document)``: the pins and supernodes of a dict, or of JSON text."""
    from graph_skel.graph import parse_graph
    from graph_skel.skeleton import pinned_skeleton

    def skeleton_of(document):
        text = document if isinstance(document, str) else json.dumps(document)
        return pinned_skeleton(parse_graph(text.encode(), "texas"))

    return skeleton_of
