import copy
import re
from dataclasses import replace

import numpy as np
import pytest

from graph_skel import HEADS_SAMPLE, Evidence, as_graph, as_skeleton, compare
from graph_skel.columns import Example
from graph_skel.faithfulness import Faithfulness, Shares, TaskResult
from graph_skel.findings import Findings, Mark
from graph_skel.formats.numbering import Feature
from graph_skel.labels.names import name_groups
from graph_skel.pages import render_comparison, render_page
from graph_skel.viewer import editor_data


def select(page, label):
    page.locator(".supernode", has_text=label).click()


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def figures(page):
    """The header's figures, after the size."""
    return page.locator(".figure b").all_text_contents()[1:]


def node(document, name):
    return next(node for node in document["nodes"] if node["node_id"] == name)


def test_a_member_shows_its_evidence_first_and_its_score_last(show, texas):
    texas["metadata"] |= {"scan": "gemma-2-2b", "info": {"neuronpedia_source_set": "clt-hp"}}
    node(texas, "F1").update(feature=100_007, activation=2.5)
    found = Evidence((Example("born in", " Waco", ","),), (" Texas",), suppresses=(" <b>Ohio",))
    page = show(render_page(texas, feature_store=lambda *_: {Feature(1, 7): found}))
    select(page, "Dallas")
    member = page.locator(".members li", has_text="Fort Worth")
    member.locator("summary").click()
    score = as_skeleton(texas).scores.total[texas["nodes"].index(node(texas, "F1"))]
    parts = ["activation 2.5", "born in Waco,", "Promotes\nTexas", "Suppresses\n<b>Ohio"]
    parts += ["Neuronpedia", f"Score {score:.3f}", "importance: its paths"]
    places = [member.inner_text().index(part) for part in parts]
    assert places == sorted(places)
    link = member.locator("a").get_attribute("href")
    assert link == "https://www.neuronpedia.org/gemma-2-2b/1-clt-hp/7"


@pytest.mark.parametrize(("query", "count"), [("fort wo", 1), ("f4", 1), ("capital", 2), ("?!", 0)])
def test_search_finds_pinned_and_unpinned_nodes_by_label_id_and_token(page, query, count):
    page.fill("#search", query)
    assert page.locator(".results li").count() == count


def test_search_finds_heads_and_groups_as_they_are_typed(show):
    skeleton = as_skeleton(HEADS_SAMPLE)
    page = show(render_page(skeleton))
    page.fill("#search", "9.6")
    assert page.locator(".results .place").first.text_content().startswith("head 9.6 ")
    label = next(label for label, members in skeleton.groups if len(members) > 1 and "“" in label)
    for marks in ("“”", '""', "''", ("", "")):
        page.fill("#search", label.replace("“", marks[0]).replace("”", marks[1]).upper())
        assert label in page.locator(".groups button").all_text_contents()


def test_a_result_can_be_added_or_moved_to_the_selected_group(page, saved_groups):
    select(page, "Texas")
    for query, action in [("F4", "Add F4"), ("fort", "Move Fort Worth")]:
        page.fill("#search", query)
        press(page, action)
    assert saved_groups(page) == {"Dallas": ["F0"], "Texas": ["F1", "F2", "F4"], "doubt": ["F3"]}


def test_pinning_and_unpinning_move_the_figures_and_keep_the_focus(page, saved_groups):
    page.fill("#search", "F4")
    page.get_by_label("Pin F4").press("Enter")
    assert figures(page)[0] == "100%"
    assert saved_groups(page)["F4"] == ["F4"]
    page.get_by_label("Unpin F4").press("Enter")
    assert figures(page)[0] == "50%"
    assert page.evaluate("document.activeElement.ariaLabel") == "Pin F4"


def test_a_groups_unpinned_neighbours_can_join_it(show, texas, saved_groups):
    texas["qParams"] = {"supernodes": [["Texas", "F2"]]}
    texas["links"][4]["weight"] = -3
    page = show(render_page(texas))
    select(page, "Texas")
    assert page.locator(".unpinned-inputs .remark").all_text_contents() == ["\u22123.00", "+2.00"]
    assert "Austin" in page.text_content(".unpinned-outputs")
    press(page, "Add Fort Worth")
    assert saved_groups(page) == {"Texas": ["F1", "F2"]}


def test_inputs_add_up_with_the_inside_the_unpinned_and_the_errors(show, graph_json):
    sources = {"E0": 7, "F0": 3, "F1": -1, "F2": 4, "F3": -3, "R0": 2}
    links = [(source, "F4", weight) for source, weight in sources.items()] + [("F4", "L0", 1)]
    groups = [["pair", "F0", "F1"], ["sink", "F2", "F4"], ["in", "E0"]]
    page = show(render_page(graph_json(links, qParams={"supernodes": groups})))
    select(page, "sink")
    rows = [
        re.sub(r"\n.*?(\d+%)$", r" \1", row) for row in page.locator(".inputs li").all_inner_texts()
    ]
    assert rows == [
        "in 35%",
        "pair 10%",
        "inside this group 20%",
        "unpinned nodes 15%",
        "error nodes 10%",
        "links of opposite sign that cancel 10%",
    ]


@pytest.mark.parametrize("max_links", [10**6, 40])
def test_the_page_recomputes_what_python_computes(show, random_json, monkeypatch, max_links):
    monkeypatch.setattr(editor_data, "MAX_PAGE_LINKS", max_links)
    document = random_json(3, features=16)
    document["links"] += [link | {"weight": -link["weight"] / 2} for link in document["links"][::5]]
    page = show(render_page(document | {"qParams": {"pinnedIds": ["F3", "L0"]}}))
    pinnable = page.evaluate("graph.nodes.filter(n => n.inputs !== undefined).map(n => n.id)")
    assert (len(pinnable) == 24) == (max_links > 40)
    rng, lost_somewhere = np.random.default_rng(0), False
    for count in (1, 3, 6, 9, len(pinnable)):
        ids = rng.permutation(pinnable)[:count].tolist()
        groups = [[f"g{i}", *ids[i::3]] for i in range(3)]
        skeleton = as_skeleton(document | {"qParams": {"supernodes": groups}})
        found = page.evaluate(
            """sent => {
              const groups = readGroups(graph, sent), place = (group) => groups.indexOf(group);
              const { kept, lostTokens } = flowOf(graph, DATA.flow, new Set(membersOf(groups)));
              const edges = edgesBetween(groups).map(
                (edge) => [place(edge.source), place(edge.target), edge.weight, edge.share]);
              return { kept, lost: lostTokens.map((token) => token.index), edges };
            }""",
            [{"members": list(group.members)} for group in skeleton.groups],
        )
        assert found["kept"] == pytest.approx(skeleton.figures.flow, abs=1e-6)
        assert found["lost"] == list(skeleton.figures.lost_tokens)
        assert np.allclose(sorted(found["edges"]), sorted(skeleton.edges), atol=1e-5)
        lost_somewhere |= bool(found["lost"])
    assert lost_somewhere


def test_the_page_numbers_a_name_that_is_taken_as_python_does(page, make_graph):
    labels = ["“Straße”", "strasse", "STRASSE", "other"]
    graph = make_graph([(f"F{i}", "L", 1) for i in range(4)])
    twins = [[graph.ids.index(f"F{i}")] for i in range(4)]
    script = "all => all.reduce((made, x) => [...made, { label: distinct(x, made) }], [])"
    numbered = [group["label"] for group in page.evaluate(script, labels)]
    assert numbered == name_groups(graph, twins, labels) != labels


def test_findings_are_shown_and_are_called_outdated_once_the_pins_change(
    show, texas, overlaps, caption
):
    marks = {
        "doubt": Mark("p 0.9 → 0.95", -0.5, True, ("Then: “Houston”",)),
        "Texas": Mark("ok", 1),
    }
    findings = Findings(
        "It does <b>not</b> explain.", ("Removed 10%.",), "Bars: change in p.", marks
    )
    page = show(render_page(texas, findings=findings))
    shown = page.inner_text("body")
    assert all(text in shown for text in (findings.verdict, *findings.lines, findings.scale))
    assert findings.verdict in caption(page)
    assert page.locator("svg .flagged").all_text_contents() == ["⚠ p 0.9 → 0.95"]
    assert overlaps(page) == []
    select(page, "doubt")
    assert "Houston" in page.text_content("#panel .flagged")
    assert page.is_hidden("#outdated")
    press(page, "Unpin not a capital")
    assert page.is_visible("#outdated")
    assert findings.verdict not in caption(page)


def test_a_probability_is_drawn_as_the_file_states_it(show, texas):
    node(texas, "L0").update(token_prob=0, clerp='Output "a-b" (p=0.000)')
    assert show(render_page(texas)).text_content(".logit .note") == "p = 0.000"
    node(texas, "L0").update(token_prob=None, clerp="a-b")
    assert show(render_page(texas)).locator(".logit .note").count() == 0


def test_the_page_works_inside_a_notebooks_frame(show, texas):
    frame = show(f'<meta charset="utf-8">{as_skeleton(texas)._repr_html_()}').frames[1]
    assert frame.locator(".supernode").count() == 3


def test_a_comparison_shows_a_shared_step_in_every_diagram(show, texas, overlaps, caption):
    other = copy.deepcopy(texas)
    node(other, "F2").update(feature=999, clerp="<i>Ohio")
    other["qParams"]["supernodes"][1][0] = "Ohio"
    page = show(render_comparison(compare(texas, other)))
    assert page.text_content("#count-all") == "3 features in 2 steps"
    assert (
        page.locator("#diagrams .supernode", has_text="only in B").locator(".label").inner_html()
        == "Ohio"
    )
    assert overlaps(page) == []
    page.locator("#table").get_by_role("button", name="Dallas").click()
    assert page.locator("#diagrams .chosen .label").all_text_contents() == ["Dallas", "Dallas"]
    assert "Fort Worth" in page.text_content(".members")
    assert caption(page).startswith("In all prompts In one prompt only A: ")
    assert "Dallas capital is" in caption(page)


def test_a_wide_diagram_in_a_comparison_is_not_cut_off(show, graph_json):
    nodes = {f"{kind}{k}": {"ctx_idx": k} for k in range(8) for kind in "EF"}
    links = [link for k in range(8) for link in [(f"E{k}", f"F{k}", 1), (f"F{k}", "L", 1)]]
    tokens = [f" lengthyword{k}" for k in range(8)]
    wide = graph_json(links, nodes, metadata={"prompt_tokens": tokens})
    page = show(render_comparison(compare(wide, wide)))
    page.wait_for_function("() => document.querySelector('svg').clientWidth > 500")
    frames = page.locator("#diagrams .diagram")
    assert frames.evaluate_all("all => all.map(f => f.scrollWidth - f.clientWidth)") == [0, 0]


def test_heads_show_where_they_look_how_links_enter_and_what_patching_found(show, texas, overlaps):
    record = {"model": "gpt2", "token_ids": [1, 2, 3], "version": 2, "baseline_ids": [4, 2, 3]}
    record |= {
        "baseline_tokens": ["Reno", " capital", " is"],
        "scores": [1, 0],
        "size": 4,
        "removed": 1,
        "alone": 0.9,
    }
    texas["metadata"]["neuron_trace"] = record
    for rank in range(5):
        node(texas, f"F{rank}")["rank"] = rank
    node(texas, "F2").update(feature_type="attention_head", head=6, attention=[0.7, 0.1, 0.2])
    texas["links"][4] |= {"query": 1.5, "value": 0.5}
    texas["links"][5] |= {"query": 1, "key": 1}
    texas["links"][0] |= {"heads": [[0, 3, 2.5]]}
    page = show(render_page(texas))
    assert "Reno capital is" in page.text_content("#baseline")
    assert figures(page) == ["Needed? 100%", "Enough? 90%"]
    assert "error" not in page.text_content("header")
    assert (
        "head 1.6 · looks at “Dallas” 70%"
        in page.locator(".supernode", has_text="Texas").text_content()
    )
    into_head = page.locator(".edge", has_text="by query +2.50, key +1.00, value +0.50")
    assert into_head.locator("[stroke-dasharray]").count() == 1
    assert page.locator(".edge", has_text="by head 0.3 +2.50").count() == 1
    assert overlaps(page) == []
    select(page, "Texas")
    assert "Dallas 70%" in page.locator(".attention").first.text_content()
    press(page, "Unpin say Austin")
    assert figures(page) == ["Not measured"]

    texas["qParams"] = {"supernodes": [["edited", "F0", "F2"]]}
    page = show(render_page(texas, findings=Findings("It explains.", (), "", {}, 0.62, 0.41)))
    assert figures(page) == ["Needed? 62%", "Enough? 41%"]
    assert figures(show(render_page(texas, findings=Findings("Steered.", (), "", {})))) == []


def test_a_tasks_page_shows_its_held_out_figures_and_their_curve(show):
    def point(size, alone):
        return Faithfulness(
            **{"alone": alone, "removed": 0.9, "error": 1 - alone, "size": size, "pairs": 25},
            measure="logit",
            gap=3,
            intervals={"alone": (alone - 0.1, alone + 0.1)},
            random=Shares(alone=0.02, removed=0.1, error=0.98),
        )

    graph, curve = as_graph(HEADS_SAMPLE), (point(20, 0.3), point(320, 0.8), point(640, 0.9))
    task = TaskResult(held_out=curve[1], curve=curve, chosen_on=())
    page = show(render_page(as_skeleton(replace(graph, trace=replace(graph.trace, task=task)))))
    header = page.locator("header").inner_text()
    assert "Enough? 80%" in header
    assert "on 25 held-out pairs, with all 320 nodes" in header
    assert "80% (70% to 90%); random 2%" in page.locator("#curve").inner_text()
    assert "20 nodes: alone 30%" in page.locator("#curve circle title").all_text_contents()
