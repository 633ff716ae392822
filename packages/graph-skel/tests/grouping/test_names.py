import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graph_skel.labels.meanings import MAX_LENGTH, common_phrase
from graph_skel.labels.names import name_groups
from graph_skel.pipelines import CircuitPipeline


@pytest.fixture(scope="module")
def graph(make_graph):
    nodes = {
        "E0": {"ctx_idx": 0},
        "E1": {"ctx_idx": 1},
        "E2": {"ctx_idx": 2},
        "Fcapital": {"ctx_idx": 1},
        "Fdallas": {"ctx_idx": 2},
        "Fcarry": {"ctx_idx": 3, "layer": "6"},
        "Fboth": {"ctx_idx": 3, "layer": "8"},
        "Fsay": {"ctx_idx": 3, "layer": "15"},
        "Fagainst": {"ctx_idx": 3, "layer": "16"},
        "L0": {"ctx_idx": 3, "clerp": 'Output " Austin" (p=0.900)'},
    }
    chain = ["E2", "Fdallas", "Fcarry", "Fboth", "Fsay", "L0"]
    links = [(chain[k], chain[k + 1], 1) for k in range(5)]
    links += [("E1", "Fcapital", 1), ("Fcapital", "Fboth", 1), ("E0", "Fcarry", 5)]
    links += [("E1", "Fboth", -4), ("Fcarry", "Fboth", 4), ("E2", "Fagainst", 1)]
    links += [("Fagainst", "L0", -1)]
    metadata = {"prompt_tokens": ["<bos>", " capital", " Dallas", " is"]}
    return make_graph(links, nodes, metadata=metadata)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["Texas cities", "Texas law", "Austin/Texas", "(say) Texas"], "Texas"),
        (["say a capital", "say a capital city", ""], "say a capital"),
        (["say 8", "say 9"], "say 8; say 9"),
        (['say "Paris"', 'suppress "Paris"'], "say “Paris”; suppress “Paris”"),
        (["big, not small", "large, not small"], "big, not small"),
        (["4 / 5 -> 8", "4 / 5 -> 8"], "4 / 5 → 8"),
        (["add 7 (width 10)", "sum ~9200 (width 10)"], "add 7 (width 10)"),
        ([":", ":", "colon"], "“:”"),
        (["小", "小"], "小"),
        (["cats", "law", "verbs", "Ohio", "snow"], None),
        (["division", *[""] * 9], None),
        (["", ""], None),
    ],
)
def test_the_phrase_is_what_the_labels_share(labels, expected):
    assert common_phrase(labels) == expected


def test_a_long_label_is_cut_between_words():
    phrase = common_phrase(["words and phrases related to the law of the sea " * 500])
    assert phrase == "words and phrases…"


def test_groups_without_labels_are_named_by_token_and_role(graph):
    assert name_groups(graph, [[node] for node in range(len(graph))]) == [
        "Emb: “‹bos›”",  # noqa: RUF001
        "Emb: “capital”",
        "Emb: “Dallas”",
        "read “capital”",
        "read “Dallas”",
        "carry “Dallas” to “is”",
        "combine “capital” + “Dallas”",
        "say “Austin”",
        "suppress “Austin”",
        "Output “Austin” (p=0.900)",
    ]


def test_namesakes_are_told_apart_by_their_token_or_their_source(graph):
    labelled = graph.with_labels({3: "city", 4: "City", 5: "Texas", 6: "Texas", 7: "Texas"})
    assert name_groups(labelled, [[3], [4], [5], [6]]) == [
        "city at “capital”",
        "City at “Dallas”",
        "Texas from “Dallas”",
        "Texas",
    ]


def test_namesakes_on_one_token_take_the_narrower_phrases_of_their_labels(make_graph):
    labels = ["ordinal numbers"] * 2 + ["numbers", "Numbers", "a number"]
    labels += ["Numbers in the tens"] * 2 + ["Numbers"] * 3
    nodes = {f"F{k}": {"clerp": label} for k, label in enumerate(labels)}
    links = [link for name in nodes for link in [("E", name, 1), (name, "L", 1)]]
    graph = make_graph([*links, ("E", "L", 999)], nodes)
    assert name_groups(graph, [range(5)]) == ["numbers"]
    assert name_groups(graph, [range(5), range(5, 10)]) == [
        "ordinal numbers",
        "Numbers in the tens",
    ]


def test_a_plural_does_not_tell_two_groups_apart(graph):
    labelled = graph.with_labels({3: "currency", 4: "Currencies"})
    assert name_groups(labelled, [[3], [4]]) == ["currency at “capital”", "Currencies at “Dallas”"]


def test_only_the_namesakes_that_nothing_else_tells_apart_get_their_layers(graph):
    labelled = graph.with_labels({3: "city", 5: "city", 7: "city"})
    assert name_groups(labelled, [[3], [5]]) == ["city at “capital”", "city at “is”"]
    assert name_groups(labelled, [[3], [5], [7]])[0] == "city at “capital”"


def test_a_given_name_is_kept_and_its_namesake_gives_way(graph):
    names = name_groups(graph.with_labels({3: "Texas"}), [[3], [4]], [None, "Texas"])
    assert names == ["Texas at “capital”", "Texas"]


_TEXT = st.text("abA  <>&\"“”'#2/(),;-\n\0\u202eé小", max_size=40)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(_TEXT, min_size=6, max_size=6), st.lists(st.none() | _TEXT, min_size=5, max_size=5))
def test_names_are_distinct_and_plain_whatever_the_labels(graph, labels, chosen):
    labelled = graph.with_labels(dict(enumerate(labels, start=3)))
    names = name_groups(labelled, [[0], [3, 4], [5], [6, 7, 8], [9]], chosen)
    assert len(set(names)) == 5
    assert all(name.strip() and name.isprintable() for name in names)
    assert not re.search('[<>&"]', "".join(names))


def test_a_graph_without_tokens_is_named_by_position(make_graph):
    graph = make_graph([("E0", "F0", 1), ("F0", "F1", 1), ("F1", "L0", 1)], metadata={})
    assert name_groups(graph, [[0], [1]]) == ["Emb: token 0", "read token 0"]


@pytest.mark.slow
def test_names_on_real_graphs_are_short_and_need_no_numbering(shared_graphs):
    paths = sorted(shared_graphs.glob("*/*.json"))
    assert len(paths) >= 30
    for path in paths:
        names = [group.label for group in CircuitPipeline().skeletonize(path).groups]
        assert max(map(len, names)) <= MAX_LENGTH + 20, path.name
        assert not [name for name in names if re.search(r" #\d+$|\\x", name)], path.name
        assert len({re.sub(r"\d+ more", "", name) for name in names}) == len(names), path.name


def test_members_that_each_read_their_own_token_are_not_said_to_combine_them(graph):
    assert name_groups(graph, [[3, 4]]) == ["read “capital”, “Dallas”"]


def test_a_name_that_gives_its_tokens_is_not_qualified_by_one_of_them(graph):
    names = name_groups(graph, [[3], [4, 5]], ["on “capital”, “Dallas”, “is”"] * 2)
    assert [name.partition(" (")[2] for name in names] == ["L1)", "L1\N{EN DASH}6)"]


def test_members_that_pull_a_logit_both_ways_neither_say_nor_suppress_it(make_graph):
    def name(weights):
        links = [x for i, w in enumerate(weights) for x in [("E", f"F{i}", 1), (f"F{i}", "L", w)]]
        graph = make_graph(links)
        return name_groups(graph, [graph.is_feature.nonzero()[0]])

    assert name([-10, 5, 4]) == ["read “a”"]
    assert name([-10, -5, 4]) == ["suppress “L”"]


def test_logits_that_differ_by_a_leading_space_show_it(make_graph):
    tokens = {" euro": 0.5, "euro": 0.3, " Euro": 0.1}
    nodes = {f"L{p}": {"clerp": f'Output "{t}"', "token_prob": p} for t, p in tokens.items()}
    graph = make_graph([("E", logit, 1) for logit in nodes], nodes)
    expected = ["Output “␣euro” (p=0.500)", "Output “euro” (p=0.300)", "Output “Euro” (p=0.100)"]
    assert name_groups(graph, [[0], [1], [2]]) == expected
