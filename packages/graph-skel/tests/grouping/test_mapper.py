import itertools
import json

import numpy as np
import pytest

from graph_skel.errors import GraphSkelError, OptionError
from graph_skel.graph import parse_graph
from graph_skel.grouping.methods.embedding import (
    FiedlerLens,
    MapperGrouping,
    SupernodeLens,
    cluster_1d_dict,
)
from graph_skel.similarity import embeddings


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPH_SKEL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def encoded(monkeypatch):
    """Puts a model in place that embeds a label by its length, and lists what it is asked."""
    asked = []

    class Model:
        def encode(self, labels, **_):
            asked.extend(labels)
            return np.array([[np.cos(len(label)), np.sin(len(label))] for label in labels])

    monkeypatch.setattr(embeddings, "_model", lambda name: Model())
    return asked


def star(make_graph, labels):
    nodes = {f"F{k}": {"clerp": label} for k, label in enumerate(labels)}
    return make_graph([link for n in nodes for link in [("E0", n, 1), (n, "L0", 1)]], nodes)


@pytest.mark.parametrize("count", [0, 1, 2, 40])
def test_clusters_are_narrow_and_no_two_could_merge(count):
    values = dict(enumerate(np.random.default_rng(count).normal(size=count)))
    clusters = cluster_1d_dict(values, 0.3)
    assert [key for cluster in clusters for key in cluster] == sorted(values, key=values.get)
    assert all(values[cluster[-1]] - values[cluster[0]] <= 0.3 for cluster in clusters)
    assert all(values[b[-1]] - values[a[0]] > 0.3 for a, b in itertools.pairwise(clusters))


@pytest.mark.parametrize(
    ("overlap", "expected"), [(0, {"F0 F1", "F2 F3"}), (0.2, {"F0 F1 F2", "F3"})]
)
def test_a_score_in_two_intervals_goes_to_the_first(make_graph, grouped, overlap, expected):
    graph = star(make_graph, "abcd")
    method = MapperGrouping(lambda _, nodes: np.zeros(len(nodes)), n_intervals=2, overlap=overlap)
    scores = np.array([0, 4, 5.5, 10, 99, 99])
    assert grouped(method, graph, scores) == expected | {"E0", "L0"}


def test_features_are_not_grouped_for_being_unlabelled(make_graph, grouped, encoded):
    groups = grouped(MapperGrouping(), star(make_graph, ["cat", "", "cat", ""]))
    assert groups == {"F0 F2", "F1", "F3", "E0", "L0"}


def test_a_graph_without_labels_loads_no_model(make_graph, grouped, encoded):
    assert grouped(MapperGrouping(), star(make_graph, ["", ""])) == {"F0", "F1", "E0", "L0"}
    assert not encoded


def test_the_label_lens_is_the_first_principal_component(make_graph, encoded):
    from sklearn.decomposition import PCA

    labels = ["a", "bb", "ccc", "ddddddd"]
    values = SupernodeLens()(star(make_graph, labels), np.arange(4))
    expected = PCA(1).fit_transform(embeddings.embed_labels(labels))[:, 0]
    np.testing.assert_allclose(values * np.sign(values @ expected), expected, atol=1e-9)


def test_the_fiedler_lens_of_a_path_is_a_half_cosine(make_graph):
    names = ["E0", "F1", "F2", "F3", "L0"]
    graph = make_graph([(a, b, 1) for a, b in itertools.pairwise(names)])
    values = FiedlerLens()(graph, np.arange(5))
    expected = (1 - np.cos(np.pi * np.arange(5) / 4)) / 2
    np.testing.assert_allclose(values if values[0] < 0.5 else values[::-1], expected, atol=1e-5)


def test_the_fiedler_lens_never_joins_separate_pieces(planted_json, grouped):
    graph = parse_graph(json.dumps(planted_json(size=2)).encode())
    groups = grouped(MapperGrouping(FiedlerLens(), threshold=0.99), graph)
    assert groups >= {"Fa0 Fa1 Fc0 Fc1", "Fb0 Fb1 Fd0 Fd1"}


@pytest.mark.parametrize("option", [{"n_intervals": 0}, {"overlap": 1}, {"threshold": np.nan}])
def test_options_out_of_range_are_refused(option):
    with pytest.raises(OptionError, match=next(iter(option))):
        MapperGrouping(**option)


def test_each_label_is_embedded_once_for_each_model(encoded):
    first = embeddings.embed_labels(["a", "bb", "a"])
    assert np.array_equal(embeddings.embed_labels(["bb", "ccc", "a"])[[2, 0]], first[:2])
    embeddings.embed_labels(["a"], "another/model")
    assert encoded == ["a", "bb", "ccc", "a"]


def test_a_damaged_cache_entry_is_made_again(encoded, cache):
    expected = embeddings.embed_labels(["a"])
    (entry,) = cache.rglob("*.safetensors")
    entry.write_bytes(entry.read_bytes()[:-3])
    assert np.array_equal(embeddings.embed_labels(["a"]), expected)
    assert encoded == ["a", "a"]


def test_a_cache_that_cannot_be_written_costs_only_a_warning(encoded, cache, caplog):
    cache.write_text("a file in the folder's place")
    assert embeddings.embed_labels(["a"]).shape == (1, 2)
    assert "not being cached" in caplog.text


@pytest.mark.slow
def test_real_embeddings_group_labels_with_no_word_in_common(make_graph):
    graph = star(make_graph, ["dog", "puppy", "money", "currency"])
    values = SupernodeLens()(graph, np.arange(4))
    clusters = cluster_1d_dict(dict(enumerate(values)))
    assert sorted(map(sorted, clusters)) == [[0, 1], [2, 3]]


@pytest.mark.slow
def test_a_folder_without_a_model_is_reported_in_one_line(tmp_path):
    with pytest.raises(GraphSkelError, match="cannot load the embedding model") as error:
        embeddings.embed_labels(["a"], str(tmp_path))
    assert "\n" not in str(error.value)
