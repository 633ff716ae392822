import json

import pytest

from graph_skel.viewer import editor_data, render_page


def select(page, label, **options):
    page.locator(".supernode", has_text=label).click(**options)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def rename(page, old, new):
    select(page, old)
    page.fill("form input", new)
    press(page, "Rename")


def test_a_name_is_saved_as_typed_and_stays_unique(page, saved_groups):
    rename(page, "doubt", '<b>"得州"</b> \\')
    rename(page, "Dallas", "Texas")
    assert page.locator(".supernode", has_text="Texas #2").count() == 1
    assert saved_groups(page) == {
        "Texas #2": ["F0", "F1"],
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
    page.keyboard.press("Escape")
    assert page.inner_html("#diagram") == before


def test_merge_from_the_menu_then_split_and_ungroup(page, saved_groups):
    select(page, "Texas")
    page.select_option("select", label="Dallas")
    press(page, "Merge")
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
    monkeypatch.setattr(editor_data, "MAX_EMBEDDED_BYTES", 100)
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


def test_a_name_typed_without_enter_is_kept_and_is_one_step_to_undo(page, saved_groups):
    select(page, "doubt")
    page.get_by_label("Name").press_sequentially("so ")
    select(page, "Texas")
    assert page.input_value("form input") == "Texas"
    assert "so doubt" in saved_groups(page)
    page.keyboard.press("Control+z")
    assert page.is_disabled("#undo")
    assert "doubt" in saved_groups(page)
    page.keyboard.press("Control+Shift+z")
    assert "so doubt" in saved_groups(page)


def test_an_arrow_key_on_the_merge_menu_merges_nothing(page):
    select(page, "doubt")
    page.locator("select").press("ArrowDown")
    assert page.is_disabled("#undo")


def test_edits_come_back_from_the_draft_even_after_a_download(page, saved_groups):
    rename(page, "doubt", "mine")
    saved_groups(page)
    page.reload()
    assert "mine" in saved_groups(page)
    press(page, "Discard them")
    page.reload()
    assert "doubt" in saved_groups(page)
    assert page.is_hidden("#restored")


def test_edits_survive_a_change_of_size(show, texas, skeleton_of, saved_groups):
    skeleton = skeleton_of(texas)
    larger = [["a", "F0", "F1", "F2"], ["b", "F3", "F4"]]
    others = [{"supernodes": groups} for groups in ([["c", "F4"]], larger)]
    page = show(render_page(skeleton, sizes=[texas | {"qParams": each} for each in others]))
    rename(page, "doubt", "kept")
    select(page, "Dallas")
    press(page, "Unpin Fort Worth")
    edited = {"Dallas": ["F0"], "Texas": ["F2"], "kept": ["F3"]}
    for key, groups in [
        ("Home", {"c": ["F4"], "kept": ["F3"]}),
        ("End", {"a": ["F0", "F2"], "kept": ["F3", "F4"]}),
        ("ArrowLeft", edited),
    ]:
        page.locator("#size").press(key)
        assert saved_groups(page) == groups
        assert page.text_content("#size-count") == str(sum(map(len, groups.values())))


def test_an_effect_stays_only_with_the_members_it_was_measured_on(
    show, texas, skeleton_of, overlaps
):
    page = show(render_page(skeleton_of(texas), effects={"Dallas": (1.5, -0.25)}))
    rename(page, "Dallas", "city")
    effects = page.locator(".supernode", has_text="city").locator(".effect")
    assert effects.all_text_contents() == ["predicted +1.50", "measured -0.25"]
    assert overlaps(page) == []
    page.select_option("select", label="Texas")
    press(page, "Merge")
    assert page.locator(".effect").count() == 0
