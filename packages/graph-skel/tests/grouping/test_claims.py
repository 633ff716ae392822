"""A name is given only where what it says is true."""

import json
import re

import numpy as np
import pytest

from graph_skel import CircuitPipeline, as_graph
from graph_skel.cli.summary import outline
from graph_skel.comparing.joint_names import joint_name
from graph_skel.labels.asking import vetted_names
from graph_skel.labels.meanings import fitting_phrase
from graph_skel.labels.names import name_groups
from graph_skel.skeleton import pinned_skeleton

TOKENS = ["<bos>", "The", " capital", " France", " is"]


@pytest.fixture
def late_group(make_graph):
    """Nodes 0 to 3 read "France" at the end, and have these weights on the named outputs."""

    def build(pulls, labels=("",) * 4, others=0.0):
        nodes = {f"F{k}": {"ctx_idx": 4, "clerp": label} for k, label in enumerate(labels)}
        links = [("E", name, 1) for name in nodes]
        links += [(name, f"L{word}", pull / 4) for name in nodes for word, pull in pulls.items()]
        for rank, word in enumerate(pulls):
            links.append(("E", f"L{word}", others))
            nodes[f"L{word}"] = {"clerp": f'Output " {word}"', "token_prob": 0.4 / (rank + 1)}
        return make_graph(links, nodes | {"E": {"ctx_idx": 3}}, metadata={"prompt_tokens": TOKENS})

    return build


def name_of(graph):
    return name_groups(graph, [range(4)])[0]


@pytest.mark.parametrize(
    ("pulls", "others", "expected"),
    [
        ({"Paris": 4, "Lyon": 1, "Nice": 1}, 5, "say “Paris”"),
        ({"Paris": -4, "Lyon": -1, "Nice": 1}, 5, "suppress “Paris”"),
        ({"Paris": 4, "paris": 4, "Nice": 1}, 5, "say “Paris”"),
        ({"Paris": 4, "Lyon": 3.5, "Nice": 1}, 5, "say “Paris”, “Lyon”"),
        ({"Paris": 4, "Lyon": 4, "Nice": 3.5}, 5, "raise all outputs from “France”"),
        (
            {"Pau": 3, "Agen": 3, "Nice": 4, "Metz": 3, "a": 1},
            5,
            "raise “Pau”, “Nice”, … from “France”",
        ),
        ({"Paris": -0.16}, 10, "carry “France” to “is”"),
    ],
)
def test_an_output_is_named_only_if_it_is_singled_out(late_group, pulls, others, expected):
    assert name_of(late_group(pulls, others=others)) == expected


@pytest.mark.parametrize(
    ("tokens", "expected"),
    [
        (["Le", " contr", "aire", " est"], "carry “contraire” to “est”"),
        (["的", "反", "义", "是"], "carry “反义” to “是”"),
        (["the", "big", "dog", "is"], "combine “big” + “dog”"),
    ],
)
def test_a_word_of_several_tokens_is_named_whole(make_graph, tokens, expected):
    links = [("E1", "F", 1), ("E2", "F", 1), ("F", "L", 1), ("E1", "L", 99)]
    nodes = {"F": {"ctx_idx": 3}, "E1": {"ctx_idx": 1}, "E2": {"ctx_idx": 2}}
    graph = make_graph(links, nodes, metadata={"prompt_tokens": tokens})
    assert name_groups(graph, [[0], [1], [2]])[0] == expected


def test_a_function_word_is_no_part_of_a_combination(make_graph):
    links = [("E2", "F", 1), ("E4", "F", 1), ("F", "L", 1), ("E2", "L", 99)]
    nodes = {"F": {"ctx_idx": 4}, "E2": {"ctx_idx": 2}, "E4": {"ctx_idx": 4}}
    graph = make_graph(links, nodes, metadata={"prompt_tokens": TOKENS})
    assert name_groups(graph, [[0], [1], [2]])[0] == "carry “capital” to “is”"


@pytest.fixture
def combining(make_graph):
    """Node 0 draws on "capital" directly and on "France" through node 1, but mostly on an error."""
    nodes = {"F": {"ctx_idx": 4, "layer": "5"}, "Fvia": {"ctx_idx": 3}}
    nodes |= {"E2": {"ctx_idx": 2}, "E3": {"ctx_idx": 3}, "L": {"ctx_idx": 4}}
    links = [("E2", "F", 1.1), ("E3", "Fvia", 1), ("Fvia", "F", 1), ("R", "F", 200)]
    links += [("F", "L", 1), ("E2", "L", 99), ("Fvia", "L", 9)]
    return make_graph(links, nodes, metadata={"prompt_tokens": TOKENS})


def test_a_combination_is_claimed_only_if_each_part_has_an_edge(combining):
    assert name_groups(combining, [[0], [1], [2], [3]])[0] == "combine “capital” + “France”"
    assert name_groups(combining, [[0], [2], [3]])[0] == "at “is” from “capital”"


def test_every_drawing_has_the_edges_of_a_combination_however_faint(combining):
    skeleton = pinned_skeleton(combining.with_pins(range(5)))
    place = {label: number for number, (label, _) in enumerate(skeleton.groups)}
    name, parts = "combine “capital” + “France”", ["Emb: “capital”", "read “France”"]
    (row,) = (line for line in outline(skeleton) if line.startswith(f"  {name}"))
    titles = re.findall(r"<title>(.*?)</title>", skeleton.to_svg(), re.DOTALL)
    for part in parts:
        assert part in row
        assert f"  {place[part]} -> {place[name]} " in skeleton.to_dot()
        assert any(part in title and name in title for title in titles)


@pytest.mark.parametrize("pieces", [[r" \xe2\x89", r"\x88"], ["<0xE2>", "<0x89>", "<0x88>"]])
def test_the_bytes_of_one_character_are_shown_as_that_character(graph_json, pieces):
    tokens, last = ["x", *pieces, " 0"], len(pieces)
    nodes = {"F": {"ctx_idx": last}, "E1": {"ctx_idx": 1}, "E": {"ctx_idx": last}}
    links = [("E1", "F", 1), ("E", "F", 1), ("F", "L", 1), ("E", "L", 99)]
    document = graph_json(links, nodes, metadata={"prompt_tokens": tokens})
    skeleton = CircuitPipeline(through="≈").skeletonize(document)
    assert "read “≈”" in dict(skeleton.groups)
    assert "≈" in skeleton.to_svg()
    assert "89" not in "".join(re.findall(r">([^<]*)<", skeleton.to_svg()))
    assert json.loads(skeleton.to_json())["metadata"]["prompt_tokens"] == tokens


def test_a_source_counts_even_if_its_route_is_not_kept(make_graph):
    links = [("E1", "F", 1), ("E2", "F", 1), ("E3", "Fgone", 1), ("Fgone", "F", 8), ("F", "L", 1)]
    nodes = {"F": {"ctx_idx": 4}, **{f"E{p}": {"ctx_idx": p} for p in (1, 2, 3)}}
    graph = make_graph([*links, ("E1", "L", 99)], nodes, metadata={"prompt_tokens": TOKENS})
    assert name_groups(graph, [[0]]) == ["carry “France” to “is”"]


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["code snippets", "Code snippets", "code snippets", "verbs"], "carry “France” to “is”"),
        (["Tonga", "ble", "verbs", "snow"], "carry “France” to “is”"),
        (["Numbers and dates", "ordinal numbers", "numbers in lists", "snow"], "Numbers"),
        (["legal", "legal", "capitals", "state capital"], "capitals"),
    ],
)
def test_an_automatic_label_must_fit_and_one_on_the_topic_wins(late_group, labels, expected):
    assert name_of(late_group({"Paris": 0.1}, labels, others=99)) == expected


@pytest.mark.parametrize(
    ("labels", "pull", "proposed", "expected"),
    [
        (["x", "y", "z", "w"], 50, "geography", None),
        (["x", "y", "z", "w"], 0.1, "geography", "geography"),
        (["x", "y", "z", "w"], 0.1, "related words", None),
        (["x", "y", "z", "w"], 0.1, "say Paris", None),
        (["French cities"] * 4, 0.1, "cities", None),
        (["capital cities"] * 4, 0.1, "places", None),
        (["capital cities"] * 4, 0.1, "European capitals", "European capitals"),
        (["towns"] * 4, 50, "French towns", "French towns → say “Paris”"),
    ],
)
def test_a_models_name_is_taken_only_if_it_says_more(late_group, labels, pull, proposed, expected):
    graph = late_group({"Paris": pull}, labels, others=50)
    assert vetted_names(graph, [range(4)], [proposed]) == [expected]


def test_a_shared_step_has_one_name_that_holds_in_each_graph(late_group):
    paris, rome = (late_group({word: 4}) for word in ("Paris", "Rome"))
    assert joint_name([(paris, range(4)), (paris, range(2))]) == "say “Paris”"
    assert joint_name([(paris, range(4)), (rome, range(4))]) == "say “Paris” / “Rome”"


def test_automatic_labels_must_fit_beside_an_unlabelled_graph_too(late_group):
    labelled, bare = (
        late_group({"Paris": 0.1}, labels, others=99)
        for labels in (["Tonga", "ble", "verbs", "snow"], [""] * 4)
    )
    assert fitting_phrase([(labelled, np.arange(2)), (bare, np.arange(2))]) == ""


def test_a_persons_label_names_its_group_and_is_printed(cli, graph_json, tmp_path):
    links = [link for name in ("F0", "F1", "F2") for link in [("E", name, 1), (name, "L", 1)]]
    document = graph_json(
        links,
        {name: {"clerp": "automatic"} for name in ("F0", "F1", "F2")},
        qParams={"clerps": [["F1", "my own label"]]},
    )
    (path := tmp_path / "g.json").write_text(json.dumps(document))
    printed = cli("run", "--graph", path, "--output_dir", tmp_path, "--no_html").stdout
    assert "your label: my own label (F1)" in printed
    assert "my own label" in dict(as_graph(tmp_path / "g_skeleton.json").supernodes)


@pytest.mark.parametrize(("stated", "shown"), [(0, " (p=0.000)"), (None, "")])
def test_a_logit_shows_only_the_probability_that_its_file_states(make_graph, stated, shown):
    graph = make_graph([("E", "L", 1)], {"L": {"token_prob": stated, "clerp": 'Output "x"'}})
    assert CircuitPipeline().skeletonize(graph).groups[-1].label == f"Output “x”{shown}"
