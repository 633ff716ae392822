import re
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from graph_skel import HEADS_SAMPLE, as_skeleton, compare
from graph_skel.columns import Supernode
from graph_skel.findings import Findings, Mark
from graph_skel.graph import read_graph
from graph_skel.pages import render_comparison, render_comparison_svgs, render_page
from graph_skel.pipelines import CircuitPipeline
from graph_skel.skeleton import pinned_skeleton

MARKUP = [
    "</script><script>document.title='ran'</script>",
    "<img src=x onerror=\"document.title='ran'\">",
    "<!-- ]]> &amp; {{ 7 * 7 }} \x01\u2028 <b>",
]


def centre(page, kind, text):
    box = page.locator(f"svg .{kind}", has_text=text).bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def edge_titles(page):
    return page.locator(".edge title").all_text_contents()


def test_tokens_lie_in_order_along_the_bottom_and_the_logit_on_top(show, texas, skeleton_of):
    page = show(render_page(skeleton_of(texas)))
    tokens = [("token", "Dallas"), ("token", "capital"), ("context", "is")]
    xs, ys = zip(*(centre(page, *token) for token in tokens), strict=True)
    assert list(xs) == sorted(xs)
    assert max(ys) - min(ys) < 2
    path = [tokens[0], ("supernode", "Dallas"), ("supernode", "Texas"), ("logit", "Austin")]
    heights = [centre(page, *box)[1] for box in path]
    assert heights == sorted(set(heights), reverse=True)


def test_a_late_group_that_feeds_only_the_logit_stands_in_the_last_row(show, texas, skeleton_of):
    texas["nodes"][3]["layer"] = "9"  # "doubt", one step from its token
    page = show(render_page(skeleton_of(texas)))
    doubt, second_hop = (centre(page, "supernode", name)[1] for name in ("doubt", "Texas"))
    assert doubt == pytest.approx(second_hop, abs=2)


def test_edges_show_sign_and_strength(show, texas, skeleton_of):
    page = show(render_page(skeleton_of(texas)))
    # The logit's inputs have a magnitude of 4 + 1 + 5 + 2.
    strong = page.locator(".excites", has_text="+4.00, 33% of input").locator("path[stroke]")
    weak = page.locator(".inhibits", has_text="1.00, 8% of input").locator("path[stroke]")
    assert page.locator(".inhibits").count() == 1
    assert float(strong.get_attribute("stroke-width")) > float(weak.get_attribute("stroke-width"))
    assert strong.get_attribute("stroke") != weak.get_attribute("stroke")


def test_the_page_and_its_picture_say_how_much_is_left_out(page, caption):
    # F4 carries 5 of the 10 that are not error, and the error node 2 of all 12.
    figures = ["4 features", "50%", "17%"]
    assert page.locator(".figure b").all_text_contents() == figures
    assert all(figure in caption(page) for figure in figures)


def test_a_token_whose_flow_is_lost_is_named(show, texas, skeleton_of, caption):
    texas["qParams"] = {"pinnedIds": ["E1", "F4", "L0"]}
    page = show(render_page(skeleton_of(texas)))
    for text in (page.inner_text("#panel"), caption(page)):
        assert "“Dallas” starts 40% of the flow; this skeleton loses nearly all" in text


def test_a_graph_without_error_nodes_does_not_claim_to_have_no_error(show, texas, skeleton_of):
    texas["nodes"] = [node for node in texas["nodes"] if node["node_id"] != "R0"]
    texas["links"] = [link for link in texas["links"] if link["source"] != "R0"]
    assert "error" not in show(render_page(skeleton_of(texas))).text_content("header")


def test_groups_are_joined_to_tokens_and_a_logit_that_nobody_pinned(show, texas, skeleton_of):
    texas["qParams"]["pinnedIds"] = []
    texas["qParams"]["supernodes"][2].append("E1")
    page = show(render_page(skeleton_of(texas)))
    assert page.locator("[stroke-dasharray] .label").all_text_contents() == ["Dallas", "Austin"]
    assert any("→ Dallas: +5.00" in title for title in edge_titles(page))
    assert page.text_content(".tie").endswith("“capital” is part of doubt")


def test_edges_that_need_not_cross_do_not(show, graph_json, skeleton_of):
    # The features' own positions, from which the search starts, are the wrong way round.
    links = [(f"E{i}", f"F{i}", 1) for i in range(5)] + [(f"F{i}", "L0", 1) for i in range(5)]
    nodes = {f"E{i}": {"ctx_idx": i} for i in range(5)}
    nodes |= {f"F{i}": {"ctx_idx": 4 - i, "clerp": name} for i, name in enumerate("VWXYZ")}
    document = graph_json(links, nodes, metadata={"prompt_tokens": list("abcde")})
    document["qParams"] = {"pinnedIds": [*nodes, "L0"]}
    page = show(render_page(skeleton_of(document)))
    xs = [centre(page, "supernode", re.compile(f"^{name}"))[0] for name in "VWXYZ"]
    assert xs == sorted(xs)


def test_a_long_prompt_keeps_the_tokens_in_the_circuit(show, texas, skeleton_of, overlaps):
    texas["metadata"]["prompt_tokens"] = [f" word{i}" for i in range(500)]
    next(node for node in texas["nodes"] if node["node_id"] == "E1")["ctx_idx"] = 250
    page = show(render_page(skeleton_of(texas)))
    assert page.locator(".token text").all_text_contents() == ["word0", "word250"]
    assert page.locator(".context").all_text_contents().count("…") == 2
    assert int(page.get_attribute("svg", "width")) < 1200
    assert overlaps(page) == []


def test_logits_that_differ_by_a_space_can_be_told_apart(show, graph_json, skeleton_of):
    nodes = {"L0": {"clerp": 'Output "euro" (p=0.9)'}, "L1": {"clerp": 'Output " euro" (p=0.9)'}}
    document = graph_json([("E0", "L0", 1), ("E0", "L1", 1)], nodes)
    document["qParams"] = {"pinnedIds": ["E0", "L0", "L1"]}
    page = show(render_page(skeleton_of(document)))
    assert sorted(page.locator(".logit .label").all_text_contents()) == ["euro", "␣euro"]


@pytest.mark.parametrize(
    ("pins", "tokens"),
    [(["L0"], ["a"]), (["E0"], ["a"]), (["F2"], []), (["F0", "F3"], ["a"]), (["E1", "R0"], [])],
)
def test_any_pins_can_be_drawn(show, texas, skeleton_of, overlaps, pins, tokens):
    texas |= {"metadata": {"prompt_tokens": tokens}, "qParams": {"pinnedIds": pins}}
    page = show(render_page(skeleton_of(texas)))
    pinned = page.locator(":is(.supernode, .logit, .token):not([stroke-dasharray])")
    assert pinned.count() == len(pins)
    assert overlaps(page) == []


@pytest.mark.parametrize("seed", range(2))
def test_with_all_edges_the_page_agrees_with_python(show, random_json, skeleton_of, overlaps, seed):
    document = random_json(seed, features=12)
    labels = ["一个很长很长很长很长很长的中文标签", "W" * 60, "many words " * 30, "é"]
    # Members from all depths, so that the groups feed each other in loops.
    groups = [[label, *(f"F{i}" for i in range(k, 12, 4))] for k, label in enumerate(labels)]
    document["qParams"] = {"pinnedIds": ["E0", "E1", "E2", "L0", "L1"], "supernodes": groups}
    skeleton = skeleton_of(document)
    page = show(render_page(skeleton))
    page.locator("#edges").press("End")
    names = [group.label for group in skeleton.groups]
    expected = [
        f"{names[source]} → {names[target]}: {weight:+.2f}".replace(": -", ": \N{MINUS SIGN}")
        for source, target, weight, _ in skeleton.edges
    ]
    assert sorted(re.sub(", [^,]*$", "", title) for title in edge_titles(page)) == sorted(expected)
    assert overlaps(page) == []


def test_cards_hold_their_text_in_any_script(show, graph_json, overlaps):
    labels = [
        "ЖЩШ широкий шум",
        "ψευδώνυμο",
        "مستشفيات شخصية",
        "שלום עולם",
        "विश्वविद्यालय",
        "한국어 낱말",
    ]
    labels += ["ภาษาไทย", "👩‍🔬🇫🇷🎉🎉", "Ŵömmèn œuvré", "e\u0301" * 30]
    names = [f"F{i}" for i in range(len(labels))]
    groups = [list(group) for group in zip(labels, names, strict=True)]
    document = graph_json([(name, "L0", 1) for name in names], qParams={"supernodes": groups})
    document["metadata"]["prompt_tokens"] = labels[:5]
    assert overlaps(show(render_page(document))) == []


def test_markup_stays_text_in_the_page_and_the_svg(show, texas, skeleton_of, download):
    texas["metadata"]["prompt_tokens"] = MARKUP
    for node, text in zip(texas["nodes"], MARKUP * 4, strict=False):
        node["clerp"] = text
    skeleton = skeleton_of(texas)
    labels = dict(zip(["Dallas", "Texas", "doubt"], MARKUP, strict=True))
    groups = tuple(Supernode(labels.get(old, old), members) for old, members in skeleton.groups)
    graph = replace(skeleton.graph, name=MARKUP[1])
    page = show(render_page(replace(skeleton, graph=graph, groups=groups)))

    page.locator(".supernode", has_text="</script>").click()
    assert page.input_value("form input") == MARKUP[0]
    assert MARKUP[1] in page.text_content(".members")
    assert page.title() == f"{MARKUP[1]} · graph-skel"
    assert page.locator("img, svg script, svg b, #panel b, #subject b").count() == 0
    picture = ElementTree.fromstring(download(page, "Export SVG")[1])
    tags = {element.tag.split("}")[1] for element in picture.iter()}
    assert tags == {"svg", "g", "rect", "path", "text", "title"}
    assert {MARKUP[0], MARKUP[1]} < set(picture.itertext())


def test_the_exported_svg_stands_alone_and_repeats(show, texas, skeleton_of, download, overlaps):
    html = render_page(skeleton_of(texas))
    name, picture = download(show(html), "Export SVG")
    page = show(html)
    page.locator(".supernode", has_text="Texas").click()
    assert download(page, "Export SVG") == ("texas_skeleton.svg", picture) == (name, picture)
    alone = show(picture.decode(), ".svg")
    assert alone.locator(".supernode").count() == 3
    assert overlaps(alone) == []


def test_python_exports_the_same_file_as_the_page(show, texas, download):
    texas["metadata"]["prompt_tokens"] = [*MARKUP[:2], "得州 👩‍🔬"]
    found = Findings("It explains.", (), "Bars.", {"doubt": Mark("1 → 2\nfailed", -0.5, True)})
    for source, findings in [(texas, found), (HEADS_SAMPLE, None)]:
        exported = download(show(render_page(source, findings=findings)), "Export SVG")[1]
        assert as_skeleton(source).to_svg(findings) == exported.decode()
    comparison = compare(texas, texas)
    exported = download(show(render_comparison(comparison)), "Export SVG")[1]
    first, second = render_comparison_svgs(comparison)
    assert first == exported.decode() != second


def test_the_check_for_overlaps_finds_one(show, texas, skeleton_of, overlaps):
    page = show(render_page(skeleton_of(texas)))
    page.locator(".logit .label").evaluate("text => text.setAttribute('font-size', 400)")
    faults = " ".join(overlaps(page))
    assert all(fault in faults for fault in ["meets", "leaves its card", "crosses"])


@pytest.mark.slow
def test_nothing_overlaps_on_real_graphs(show, shared_graphs, overlaps):
    paths = sorted(shared_graphs.glob("*/*.json"))
    assert paths
    for path in paths:
        graph = read_graph(path)
        ours = CircuitPipeline().skeletonize(graph)
        assert overlaps(show(render_page(ours))) == [], path.name
        if graph.pins:
            assert overlaps(show(render_page(pinned_skeleton(graph)))) == [], path.name
