import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from graph_skel import HEADS_SAMPLE, SAMPLE, CircuitPipeline, other_sizes
from graph_skel.findings import Findings
from graph_skel.pages import render_page
from graph_skel.viewer import editor_data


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
    assert saved_groups(page) == {"Dallas": ["F0", "F1"], "Texas + doubt": ["F2", "F3"]}
    assert page.locator(".edge", has_text="(p=0.900): +3.00").count() == 1
    assert page.locator(".figure").first.inner_text() == "4 features\nin 2 groups"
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
    assert saved_groups(page) == {
        "Texas + Dallas": ["F0", "F2"],
        "Fort Worth": ["F1"],
        "doubt": ["F3"],
    }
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


@pytest.fixture
def sized(show, texas, skeleton_of):
    """The page of a skeleton that is not its file's own, with a smaller and a larger size."""
    larger = [["a", "F0", "F1", "F2"], ["b", "F3", "F4"]]
    others = [texas | {"qParams": {"supernodes": groups}} for groups in ([["c", "F4"]], larger)]
    skeleton = skeleton_of(texas)
    return show(render_page(replace(skeleton, graph=skeleton.graph.with_pins(())), sizes=others))


def test_edits_survive_a_change_of_size(sized, saved_groups):
    rename(sized, "doubt", "kept")
    select(sized, "Dallas")
    press(sized, "Unpin Fort Worth")
    edited = {"Dallas": ["F0"], "kept": ["F3"]}
    for key, others in [
        ("Home", {"c": ["F4"]}),
        ("End", {"a": ["F2"], "b": ["F4"]}),
        ("ArrowLeft", {"Texas": ["F2"]}),
    ]:
        sized.locator("#size").press(key)
        assert saved_groups(sized) == edited | others
        assert sized.text_content("#size-count") == str(len(edited | others))


def test_a_rename_at_a_larger_size_changes_no_other_group(sized, saved_groups):
    rename(sized, "doubt", "kept")
    sized.locator("#size").press("End")
    rename(sized, "3 features", "mine")
    rename(sized, "kept", "still kept")
    sized.locator("#size").press("ArrowLeft")
    assert saved_groups(sized) == {"mine": ["F0", "F1", "F2"], "still kept": ["F3"]}


def test_no_run_of_edits_and_sizes_changes_what_a_person_did_not_touch(show):
    skeleton = CircuitPipeline().skeletonize(HEADS_SAMPLE)
    page = show(render_page(skeleton, sizes=other_sizes(skeleton, sizes=[5, 20, 60])))
    choices = np.random.default_rng(0).integers(1000, size=(150, 4)).tolist()
    steps = page.evaluate(
        """choices => choices.map(([kind, a, b, size]) => {
          const plain = (groups) => groups.map((g) => [g.label, keyOf(g.members), !!g.isOwn]);
          const pick = (items, at) => items[at % items.length];
          const shown = edits.groups, [one, other] = [pick(shown, a), pick(shown, b)];
          const node = pick(graph.nodes.filter((n) => !one.members.includes(n)), a + b);
          const { groups } = pick([
            () => rename(shown, one, other.label),
            () => merge(shown, [...new Set([one, other])]),
            () => ungroup(shown, one),
            () => pin(shown, node, one),
            () => unpin(shown, pick(one.members, b)),
          ], kind)();
          edits.record(groups);
          const [asked, got] = [groups, edits.groups].map(plain);
          edits.size = size % edits.sizes.length;
          const reloaded = Object.assign(new History(graph, DATA), { size: edits.size });
          return { asked, got, resized: plain(edits.groups), reloaded: plain(reloaded.groups) };
        })""",
        choices,
    )
    for step in steps:
        assert {group[1] for group in step["got"]} == {group[1] for group in step["asked"]}
        own = [group for group in step["asked"] if group[2]]
        assert all(group in step["got"] and group in step["resized"] for group in own)
        assert step["reloaded"] == step["resized"]
        labels, members, _ = zip(*step["resized"], strict=True)
        nodes = ",".join(members).split(",")
        assert (len(set(labels)), len(set(nodes))) == (len(labels), len(nodes))


def test_a_reload_keeps_the_sliders(sized):
    sized.locator("#size").press("End")
    sized.locator("#edges").press("End")
    before = sized.inner_html("#diagram")
    sized.reload()
    assert (sized.input_value("#size"), sized.inner_html("#diagram")) == ("2", before)


@pytest.mark.parametrize("button", ["Download JSON", "Download qParams"])
def test_a_reopened_download_keeps_its_edits_at_every_size(
    show, cli, download, tmp_path, monkeypatch, button
):
    if button == "Download qParams":
        monkeypatch.setattr(editor_data, "MAX_EMBEDDED_BYTES", 100)
    cli("run", "--sample", "--output_dir", tmp_path)
    (source,) = tmp_path.glob("*_skeleton.json")
    page = show(source.with_suffix(".html").read_text(encoding="utf-8"))

    def groups():
        params = json.loads(download(page, button)[1])
        return {label: set(ids) for label, *ids in params.get("qParams", params)["supernodes"]}

    given = groups()
    first, second = [label for label, ids in given.items() if len(ids) > 1][:2]
    page.locator(".groups").get_by_role("button", name=first, exact=True).click()
    page.fill("form input", typed := "my <b>own</b>  name")
    press(page, "← Back")
    page.locator(".groups").get_by_role("button", name=second, exact=True).click()
    page.locator(".members").get_by_role("button", name="Unpin").first.click()
    edited = groups()
    (unpinned,) = given[second] - edited[second]
    name, content = download(page, button)
    (saved := tmp_path / name).write_bytes(content)
    if button == "Download qParams":
        saved = cli("apply", source, saved).stdout.strip()

    show(Path(cli("view", saved).stdout.strip()).read_text(encoding="utf-8"))
    assert groups() == edited
    sizes = set()
    for key in ("ArrowLeft", "End", "Home"):
        page.locator("#size").press(key)
        found = groups()
        assert (found[typed], found[second]) == (given[first], edited[second])
        assert unpinned not in set().union(*found.values())
        sizes.add(page.text_content("#size-count"))
    assert len(sizes) > 1


def test_the_groups_of_an_unedited_file_give_way_to_a_smaller_size(show, tmp_path):
    saved = CircuitPipeline().skeletonize(SAMPLE).save(tmp_path / "sample.json")
    page = show(render_page(saved, sizes=other_sizes(saved, sizes=[5])))
    page.locator("#size").press("Home")
    assert page.text_content("#size-count") == "5"


def test_after_a_reload_undo_takes_back_one_edit_and_redo_brings_it_back(page, saved_groups):
    rename(page, "doubt", "first")
    rename(page, "Texas", "second")
    page.reload()
    press(page, "Undo")
    assert set(saved_groups(page)) == {"Dallas", "Texas", "first"}
    press(page, "Undo")
    page.reload()
    press(page, "Redo")
    press(page, "Redo")
    page.reload()
    press(page, "Discard them")
    press(page, "Undo")
    assert set(saved_groups(page)) == {"Dallas", "second", "first"}


def test_two_tabs_keep_each_others_edits(page, saved_groups):
    other = page.context.new_page()
    other.goto(page.url)
    rename(page, "doubt", "here")
    other.locator(".supernode", has_text="here").wait_for()
    assert other.is_visible("#restored")
    rename(other, "Texas", "there")
    page.locator(".supernode", has_text="there").wait_for()
    page.reload()
    assert set(saved_groups(page)) == {"Dallas", "here", "there"}


def test_the_pages_of_verify_and_steer_have_drafts_of_their_own(show, texas, saved_groups):
    scales = "Ablated.", "Steered."
    pages = [render_page(texas, findings=Findings("", (), scale, {})) for scale in scales]
    for html, scale in zip(pages, scales, strict=True):
        rename(show(html), "doubt", scale)
    for html, scale in zip(pages, scales, strict=True):
        assert saved_groups(show(html))[scale] == ["F3"]


def test_a_browser_that_keeps_no_draft_says_so(page):
    page.evaluate("() => { Storage.prototype.setItem = () => { throw new Error('full') } }")
    assert page.is_hidden("#unstored")
    rename(page, "doubt", "mine")
    assert page.is_visible("#unstored")


def test_merging_keeps_every_typed_name(sized, saved_groups):
    rename(sized, "doubt", "mine")
    sized.fill("#search", "F4")
    press(sized, "Pin F4")
    for first, partner in [("F4", "mine"), ("Texas", "mine")]:
        select(sized, first)
        sized.select_option("select", label=partner)
        press(sized, "Merge")
    assert saved_groups(sized) == {"Dallas": ["F0", "F1"], "mine": ["F2", "F3", "F4"]}
    rename(sized, "Dallas", "city")
    sized.select_option("select", label="mine")
    press(sized, "Merge")
    assert list(saved_groups(sized)) == ["city + mine"]


def test_a_typed_name_of_logits_outlasts_a_member(show, graph_json):
    document = graph_json([("E0", f"L{i}", 1) for i in range(3)])
    page = show(render_page(document | {"qParams": {"supernodes": [["mine", "L0", "L1", "L2"]]}}))
    page.locator(".logit").click()
    page.locator(".members").get_by_role("button", name="Unpin").first.click()
    assert page.text_content(".logit .label") == "mine"


def test_a_double_click_on_unpin_removes_one_member(page, saved_groups):
    select(page, "Dallas")
    page.locator(".members").get_by_role("button", name="Unpin").first.dblclick()
    assert len(saved_groups(page)["Dallas"]) == 1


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
