import gzip
import hashlib
import json
import zlib

import pytest

from graph_skel.columns import Evidence, Example
from graph_skel.errors import GraphSkelError
from graph_skel.evidence.stores import HubStore, open_store
from graph_skel.formats.numbering import Feature, feature_of
from graph_skel.graph import read_graph

WEAK = {"tokens": ["▁near", "▁Waco"], "tokens_acts_list": [0, 1.0]}
STRONG = {"tokens": ["▁in", "▁Dallas", "."], "tokens_acts_list": [0, 9.0, 2]}
SILENT = {"tokens": ["▁the"], "tokens_acts_list": [0]}
EXPECTED = Evidence((Example(" in", " Dallas", "."), Example(" near", " Waco", "")), (" Texas",))
# Present, without a record, past the layer's end, and in a layer that the store lacks.
WANTED = [Feature(3, 2), Feature(3, 1), Feature(3, 3), Feature(4, 0)]


def store_files(compress=gzip.compress):
    def record(top_logit):
        quantiles = [{"examples": [WEAK, STRONG]}, {"examples": [STRONG, SILENT]}]
        fields = {"examples_quantiles": quantiles, "top_logits": [top_logit]}
        packed = compress(json.dumps(fields).encode())
        return len(packed).to_bytes(4, "little") + packed

    first, third = record("other"), record("▁Texas")
    offsets = [0, len(first), len(first), len(first + third)]
    index = {"version": "1.0", "3": {"filename": "layer_3.bin", "offsets": offsets}}
    return {
        "index.json.gz": gzip.compress(json.dumps(index).encode()),
        "layer_3.bin": first + third,
    }


def save(folder, files):
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)


def present(found):
    return {feature: evidence for feature, evidence in found.items() if evidence}


@pytest.fixture
def graph_with(make_graph):
    def build(node=None, **metadata):
        return make_graph([("E", "F", 1), ("F", "L", 1)], {"F": node or {}}, metadata=metadata)

    return build


@pytest.mark.parametrize(
    ("metadata", "node", "expected"),
    [
        ({"schema_version": 1}, {"layer": "25", "feature": 49429}, (25, 288)),
        ({"scan": "gemma-3-27b-it"}, {"layer": "25", "feature": 49429}, (25, 288)),
        ({"scan": "gemma-2-2b"}, {"layer": "25", "feature": 2515920}, (25, 15920)),
        ({"scan": "qwen3-4b"}, {"layer": "1", "feature": 100005}, (1, 100005)),
        ({"scan": "gemma-2-2b"}, {"layer": "10", "feature": 14516370}, None),
        ({}, {"layer": "0", "feature": 7, "feature_type": "lorsa"}, None),
        ({}, {"layer": "0", "feature": None}, None),
    ],
)
def test_feature_numbers_are_unpacked_or_not_trusted(graph_with, metadata, node, expected):
    assert feature_of(graph_with(node, **metadata), 0) == expected


def test_unpacked_features_agree_with_the_node_ids_of_real_graphs(shared_graphs):
    for name in ("dollar", "meow-clt", "dallas-austin"):
        graph = read_graph(shared_graphs / "plain" / f"{name}.json")
        for node in graph.is_feature.nonzero()[0]:
            assert feature_of(graph, node) == tuple(map(int, graph.ids[node].split("_")[:2]))


@pytest.mark.parametrize("compress", [gzip.compress, zlib.compress])
def test_a_folder_gives_the_strongest_distinct_examples(graph_with, tmp_path, compress):
    save(tmp_path / "features", store_files(compress))
    assert present(open_store(str(tmp_path))(graph_with(), WANTED)) == {Feature(3, 2): EXPECTED}


@pytest.mark.parametrize("name", ["index.json.gz", "layer_3.bin"])
def test_a_cut_off_store_is_called_damaged(graph_with, tmp_path, name):
    files = store_files()
    save(tmp_path, files | {name: files[name][:-30]})
    with pytest.raises(GraphSkelError, match="damaged"):
        open_store(tmp_path)(graph_with(), WANTED)


def test_a_source_that_is_nothing_is_refused():
    with pytest.raises(GraphSkelError, match="not a folder"):
        open_store("./no such folder")


@pytest.fixture
def hub(serve, monkeypatch, tmp_path):
    from huggingface_hub import constants

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    files = {f"/lab/set/resolve/v2/16k/features/{k}": v for k, v in store_files().items()}

    def respond(request):
        if (content := files.get(request.path)) is None:
            return 404, {"error": "Entry not found"}, {"x-error-code": "EntryNotFound"}
        if (span := request.headers["range"]) and server.honours_ranges:
            start, last = map(int, span.removeprefix("bytes=").split("-"))
            return 206, content[start : last + 1]
        return 200, content, {"etag": hashlib.sha1(content).hexdigest(), "x-repo-commit": "a" * 40}

    server = serve(respond)
    server.honours_ranges = True
    return server


@pytest.mark.parametrize(
    "metadata",
    [
        {"scan": "lab/set//16k@v2"},
        {"scan": "gemma-2-2b", "info": {"transcoder_set": "lab/set/16k@v2"}},
    ],
)
def test_only_the_needed_bytes_come_from_the_repository_that_a_graph_names(
    graph_with, hub, metadata
):
    found = HubStore(endpoint=hub.url)(graph_with(**metadata), WANTED)
    assert present(found) == {Feature(3, 2): EXPECTED}
    (part,) = [request for request in hub.requests if request.path.endswith(".bin")]
    assert not part.headers["range"].startswith("bytes=0-")


def test_circuit_tracers_alias_leads_to_its_repository(graph_with, hub):
    with pytest.raises(GraphSkelError, match="features of mwhanna/gemma-scope-transcoders"):
        HubStore(endpoint=hub.url)(graph_with(info={"transcoder_set": "gemma"}), WANTED)
    assert open_store("gemma") == HubStore("gemma")


def test_failures_of_the_hub_are_one_line(graph_with, hub):
    with pytest.raises(GraphSkelError, match="names no repository"):
        HubStore(endpoint=hub.url)(graph_with(scan="gemma-2-2b"), WANTED)
    with pytest.raises(GraphSkelError, match=r"^cannot read the features of lab/other: .*$"):
        HubStore("lab/other", hub.url)(graph_with(), WANTED)
    hub.honours_ranges = False
    with pytest.raises(GraphSkelError, match="status 200"):
        HubStore("lab/set//16k@v2", hub.url)(graph_with(), WANTED)


@pytest.mark.parametrize(
    "metadata",
    [
        {"scan": "gemma-2-2b", "info": {"neuronpedia_source_set": "clt-hp"}},
        {"info": {"source_urls": ["https://neuronpedia.org/gemma-2-2b/clt-hp"]}},
        {"scan": "mntss/clt-gemma-2-2b-2.5M"},
    ],
)
def test_neuronpedia_features_are_matched_by_layer_and_index(
    graph_with, site, monkeypatch, metadata
):
    monkeypatch.delenv("NEURONPEDIA_API_KEY")
    texts = [{"tokens": t["tokens"], "values": t["tokens_acts_list"]} for t in (WEAK, STRONG)]
    feature = {"modelId": "gemma-2-2b", "index": "2", "activations": [], "explanations": []}
    site.features = [
        feature | {"layer": "9-clt-hp", "explanations": [{"description": "cities "}]},
        feature | {"layer": "3-clt-hp", "activations": texts, "pos_str": ["▁Texas"]},
    ]
    graph = graph_with(**metadata)
    wanted = [*WANTED, *(Feature(9, number) for number in range(100))]
    assert open_store("neuronpedia")(graph, wanted) == {
        Feature(3, 2): EXPECTED,
        Feature(9, 2): Evidence(explanation="cities"),
    }


def test_a_source_set_is_never_guessed(graph_with, site):
    with pytest.raises(GraphSkelError, match="neuronpedia_source_set"):
        open_store("neuronpedia")(graph_with(scan="gemma-2-2b"), WANTED)
    assert not site.api.requests


def test_run_labels_from_a_store_and_asks_a_model_only_when_told(
    cli, graph_json, tmp_path, openai_server
):
    save(tmp_path / "store", store_files())
    document = graph_json([("E", "F", 1), ("F", "L", 1)], {"F": {"layer": 3, "feature": 300_002}})
    (tmp_path / "g.json").write_text(json.dumps(document))

    def label(*flags):
        files = "--graph", tmp_path / "g.json", "--output_dir", tmp_path, "--no_html"
        assert cli("run", *files, *flags).exit_code == 0
        return read_graph(tmp_path / "g_skeleton.json").labels[0]

    assert label() == ""
    assert label("--features", tmp_path / "store") == "promotes Texas"
    assert not openai_server.requests
    assert label("--features", tmp_path / "store", "--labeling", "openai") == "name label"
