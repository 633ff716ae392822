import json

import pytest

from graph_skel import read_graph

EDITS = {"pinnedIds": ["F1", "F2", "L"], "supernodes": [["mine é", "F1", "F2"], ["out", "L"]]}


@pytest.fixture
def skeleton(graph_json, tmp_path):
    document = graph_json([("E", "F1", 1), ("F1", "F2", 1), ("F2", "L", 1)], qParams={"own": 1})
    (path := tmp_path / "a b_skeleton.json").write_text(json.dumps(document))
    return path


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_apply_changes_only_the_params_and_keeps_its_input(cli, skeleton, encoding):
    before = skeleton.read_bytes()
    params = skeleton.with_name("a b_qParams.json")
    params.write_text(json.dumps(EDITS, ensure_ascii=False), encoding=encoding)
    edited = skeleton.with_name("a b_edited_skeleton.json")
    assert cli("apply", skeleton, params).stdout == f"{edited}\n"
    written = json.loads(edited.read_bytes())
    assert written["qParams"].items() >= (EDITS | {"own": 1}).items()
    assert written | {"qParams": {"own": 1}} == json.loads(before)
    assert skeleton.read_bytes() == before


def test_a_second_apply_keeps_the_first_edits(cli, skeleton):
    params = skeleton.with_name("q.json")
    for edits in (EDITS, {"pinnedIds": ["F1"], "clerps": [["F1", "mine"]]}):
        params.write_text(json.dumps(edits))
        result = cli("apply", skeleton, params)
    assert "kept as a b_edited_skeleton.1.json" in result.stderr
    first, second = (read_graph(path) for path in sorted(skeleton.parent.glob("*edited*")))
    assert (first.supernodes[0].label, second.labels[1]) == ("mine é", "mine")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"pinnedIds": ["F1", "F9"]}', "1 of the pinned ids name no node"),
        ('{"nodes": []}', 'no "pinnedIds"'),
        ('{"pinnedIds": [', "truncated"),
        ("[]", "Expected `object"),
        ("", 'no "pinnedIds"'),
    ],
)
def test_params_of_another_graph_or_none_get_one_line(cli, skeleton, text, cause):
    (params := skeleton.with_name("q.json")).write_text(text)
    result = cli("apply", skeleton, params)
    assert (result.exit_code, result.stderr.count("\n")) == (1, 1)
    assert f"{params}: " in result.stderr
    assert cause in result.stderr
    assert not list(skeleton.parent.glob("*edited*"))
