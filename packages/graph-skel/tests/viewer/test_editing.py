import json

import pytest

from graph_skel.formats.reader import parse_graph
from graph_skel.pipelines import other_sizes
from graph_skel.viewer import data, render_page


@pytest.fixture
def page(show, texas, skeleton_of):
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


def select(page, label, **options):
    page.locator(".supernode", has_text=label).click(**options)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def rename(page, old, new):
    select(page, old)
    page.fill("form input", new)
    press(page, "Rename")


def test_a_click_opens_members_and_scores(show, texas, skeleton_of):
    skeleton = skeleton_of(texas)
    page = show(render_page(skeleton))
    select(page, "Dallas")
    assert page.locator(".members li").count() == 2
    member = page.locator(".members li", has_text="Fort Worth")
    score = skeleton.scores.total[skeleton.graph.ids.index("F1")]
    assert member.locator(".remark").text_content() == f"{score:.3f}"
    member.locator("summary").click()
    assert member.get_by_text("importance").is_visible()


def test_a_name_is_saved_as_typed_and_stays_unique(page, saved_groups):
    rename(page, "doubt", '<b>"得州"</b> \\')
    rename(page, "Dallas", "Texas")
    assert page.locator(".supernode", has_text="Texas (2)").count() == 1
    assert saved_groups(page) == {
        "Texas (2)": ["F0", "F1"],
        "Texas": ["F2"],
        '<b>"得州"</b> \\': ["F3"],
    }


def test_merging_sums_the_edges_and_can_be_undone(page, saved_groups, overlaps):
    before = page.inner_html("#diagram")
    select(page, "Texas")
    select(page, "doubt", modifiers=["Shift"])
    press(page, "Merge")
    assert saved_groups(page) == {"Dallas": ["F0", "F1"], "Texas": ["F2", "F3"]}
    assert page.locator(".edge", has_text="(p=0.900): +3.00").count() == 1
    assert page.text_content("#figure-size") == "4 features in 2 groups"
    assert overlaps(page) == []
    press(page, "Undo")
    assert page.inner_html("#diagram") == before


def test_merge_from_the_menu_then_split_and_ungroup(page, saved_groups):
    select(page, "Texas")
    page.select_option("select", label="Dallas")
    assert page.get_by_role("button", name="Split off").is_disabled()
    page.get_by_label("Tick Fort Worth").check()
    press(page, "Split off ticked")
    assert saved_groups(page) == {"Texas": ["F0", "F2"], "Fort Worth": ["F1"], "doubt": ["F3"]}
    select(page, "Texas")
    press(page, "Ungroup")
    assert sorted(saved_groups(page).values()) == [["F0"], ["F1"], ["F2"], ["F3"]]


def test_a_download_keeps_every_other_field_and_can_be_scored(
    show, texas, skeleton_of, download, cli, tmp_path
):
    texas["extra"] = {"big": 2**70 + 1, "whole": 1.0, "zero": -0.0, "9": "SPELT", "1": "\U0001f600"}
    texas["nodes"][0]["feature"] = 2**53 + 1
    texas["qParams"] |= {"seed": 2**63 + 1, "cut": 1.0, "clerps": [["F0", "x"]], "sg_pos": "1,2"}
    text = json.dumps(texas).replace('"SPELT"', "0.100000000000000000001E+400")
    skeleton = skeleton_of(text)
    page = show(render_page(skeleton))
    assert download(page, "Download JSON")[1] == skeleton.to_json()

    rename(page, "doubt", "no")
    name, content = download(page, "Download JSON")
    before, after = (json.loads(each, parse_float=str) for each in (text, content))
    params = after.pop("qParams")
    del before["qParams"]
    assert after == before
    assert (params["seed"], params["cut"], params["sg_pos"]) == (2**63 + 1, "1.0", "")
    assert json.loads(params["clerps"]) == [["F0", "x"]]
    (tmp_path / name).write_bytes(content)
    figures = json.loads(cli("score", tmp_path / name, "--json").stdout)
    assert (figures["groups"], figures["flow"]) == (3, pytest.approx(0.5))


def test_haiku_graphs_are_saved_under_their_own_ids(show, texas, skeleton_of, saved_groups):
    texas["metadata"]["scan"] = "jackl-circuits-runs-1-4-sofa-v3_0"
    for node in texas["nodes"]:
        node["jsNodeId"] = node["node_id"] + "_-0"
    texas["qParams"] = {"supernodes": [["Texas", "F2_-0"]]}
    assert saved_groups(show(render_page(skeleton_of(texas)))) == {"Texas": ["F2_-0"]}


def test_a_large_graph_offers_its_params_alone(show, texas, skeleton_of, download, monkeypatch):
    monkeypatch.setattr(data, "MAX_EMBEDDED_BYTES", 100)
    skeleton = skeleton_of(texas)
    name, content = download(show(render_page(skeleton)), "Download qParams")
    assert (name, json.loads(content)) == ("texas_qParams.json", skeleton.query_params())


def test_more_pins_than_a_file_may_hold_are_drawn_but_not_saved(show, graph_json, skeleton_of):
    features = [f"F{i}" for i in range(201)]
    document = graph_json([(name, "L0", 1) for name in features])
    document["qParams"] = {"supernodes": [["all", *features]]}
    page = show(render_page(skeleton_of(document)))
    assert page.locator(".supernode", has_text="201 features").count() == 1
    assert page.is_disabled("#download")


def test_the_slider_moves_through_sizes_and_keeps_edits(show, texas, skeleton_of, download):
    skeleton = skeleton_of(texas)
    page = show(render_page(skeleton, sizes=other_sizes(skeleton, sizes=[1, 5])))
    rename(page, "doubt", "kept")
    for key, features, flow in [("Home", 1, "50%"), ("End", 5, "100%"), ("ArrowLeft", 4, "50%")]:
        page.locator("#size").press(key)
        graph = parse_graph(download(page, "Download JSON")[1])
        assert graph.is_feature[list(graph.pins)].sum() == features
        assert page.text_content("#size-count") == str(features)
        assert page.text_content("#figure-flow") == flow
    assert page.locator(".supernode", has_text="kept").count() == 1


def test_an_effect_stays_only_with_the_members_it_was_measured_on(
    show, texas, skeleton_of, overlaps
):
    page = show(render_page(skeleton_of(texas), effects={"Dallas": (1.5, -0.25)}))
    rename(page, "Dallas", "city")
    effects = page.locator(".supernode", has_text="city").locator(".effect")
    assert effects.all_text_contents() == ["predicted +1.50", "measured \N{MINUS SIGN}0.25"]
    assert overlaps(page) == []
    page.select_option("select", label="Texas")
    assert page.locator(".effect").count() == 0
