import json
from xml.etree import ElementTree

import pytest

from graph_skel.errors import OptionError
from graph_skel.pages import render_page


@pytest.fixture
def source(texas, tmp_path):
    path = tmp_path / "my graph v1.2.json"
    path.write_text(json.dumps(texas))
    return path


def test_view_writes_the_same_page_beside_the_graph_each_time(cli, source):
    page = source.with_name("my graph v1.2_skeleton.html")
    assert cli("view", source).stdout == f"{page}\n"
    first = page.read_bytes()
    page.unlink()
    cli("view", source)
    assert page.read_bytes() == first
    assert b"Fort Worth" in first


def test_the_page_of_a_skeleton_file_takes_its_name(cli, source):
    cli("view", source.rename(source.with_name("a_skeleton.json")))
    assert [path.name for path in source.parent.glob("*.html")] == ["a_skeleton.html"]


def test_view_writes_the_figure_to_a_name_that_ends_in_svg(cli, source):
    cli("view", source, "--output", figure := source.with_name("figure.svg"))
    assert {"Dallas", "Texas", "doubt"} < set(ElementTree.parse(figure).getroot().itertext())


def test_view_never_overwrites_a_graph(cli, source):
    before = source.read_bytes()
    disguised = source.with_suffix(".html")
    disguised.write_bytes(before)
    (picture := source.with_suffix(".svg")).write_bytes(before)
    for file, output in [
        (source, source),
        (disguised, disguised),
        (disguised, source),
        (picture, picture),
    ]:
        result = cli("view", file, "--output", output)
        assert (result.exit_code, output.read_bytes()) == (1, before)


def test_a_graph_without_pins_gets_one_line_and_no_page(cli, texas, source):
    source.write_text(json.dumps(texas | {"qParams": {}}))
    result = cli("view", source)
    assert result.exit_code == 1
    assert result.stderr.count("\n") == 1
    assert "pins no nodes" in result.stderr
    assert list(source.parent.iterdir()) == [source]


def test_too_many_pins_to_lay_out_are_refused(skeleton_of, graph_json):
    features = [f"F{i}" for i in range(301)]
    document = graph_json([(name, "L0", 1) for name in features], qParams={"pinnedIds": features})
    with pytest.raises(OptionError, match="301 nodes are pinned"):
        render_page(skeleton_of(document))


def test_effects_and_sizes_of_another_skeleton_are_refused(texas, skeleton_of, graph_json):
    other = skeleton_of(graph_json([("E0", "L0", 1)], qParams={"pinnedIds": ["L0"]}))
    with pytest.raises(OptionError, match="same graph"):
        render_page(skeleton_of(texas), sizes=[other])
    with pytest.raises(OptionError, match="no such supernode"):
        render_page(other, effects={"Dallas": (1, 1)})
