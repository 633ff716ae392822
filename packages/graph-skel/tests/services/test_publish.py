import base64
import copy
import json
import os
import re
import zlib
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest

from graph_skel import HEADS_SAMPLE, SAMPLE, as_skeleton
from graph_skel.graph import parse_graph, read_graph
from graph_skel.neuronpedia import client, uploading
from graph_skel.neuronpedia.addresses import circuit_tracer_url

PINS = ["E", "F1", "F2", "L"]
GROUPS = [["100% A&B + día #1", "F1", "F2"]]


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(client, "RETRY_WAITS", (0, 0))


@pytest.fixture
def document(graph_json):
    metadata = {"slug": "mine", "scan": "gemma-2-2b", "prompt": "ab", "prompt_tokens": ["a", "b"]}
    return graph_json(
        [("E", "F1", 1), ("F1", "F2", 2), ("F2", "L", -3)],
        {"F1": {"clerp": "Texas", "feature": 100_007, "ctx_idx": 1, "note": "kept"}},
        metadata=metadata | {"node_threshold": None},
        qParams={"pinnedIds": "E,F1,F2,L,gone", "supernodes": json.dumps(GROUPS)},
    )


@pytest.fixture
def publish(cli, document, tmp_path):
    def run(*flags):
        path = tmp_path / "mine_skeleton.json"
        path.write_text(json.dumps(document))
        result = cli("publish", path, *flags)
        assert "5ecret" not in result.output
        return result

    return run


def error_of(result):
    assert result.exit_code == 1
    return result.stderr.splitlines()[-1]


def viewer_values(url):
    """As circuit-tracer's viewer reads them: URLSearchParams, then decodeURIComponent."""
    once = dict(parse_qsl(urlsplit(url).query))
    assert all("%" not in value.replace("%25", "") for value in once.values())
    return {key: unquote(value) for key, value in once.items()}


def test_a_new_graph_is_uploaded_and_then_its_skeleton_saved(publish, document, site):
    result = publish()
    assert result.exit_code == 0
    assert f"{site.api.url}/gemma-2-2b/graph?slug=mine&subgraph=sub0" in result.stdout
    (saved,) = site.subgraphs
    assert (saved["pinnedIds"], saved["supernodes"]) == (PINS, GROUPS)
    (uploaded,) = map(json.loads, site.files.values())
    assert uploaded["links"] == document["links"]
    for before, after in zip(document["nodes"], uploaded["nodes"], strict=True):
        assert before.items() <= after.items()
    assert not any("x-api-key" in request.headers for request in site.storage.requests)


@pytest.mark.parametrize("model", ["/srv/private/tuned/", r"C:\private\tuned", "private/tuned"])
def test_nothing_sent_or_written_gives_away_the_traced_models_folder(
    cli, publish, document, site, tmp_path, model
):
    document["metadata"] |= {"scan": "tuned", "neuron_trace": {"model": model, "token_ids": [1]}}
    shown = publish("--links_only").stdout + publish().stdout
    assert publish("--model_id", "gemma-2-2b").exit_code == 0
    requests = site.api.requests + site.storage.requests
    texts = [shown, *(request.path + request.content.decode() for request in requests)]

    cli("run", "--graph", tmp_path / "mine_skeleton.json", "--output_dir", out := tmp_path / "out")
    page, saved = (path.read_text() for path in sorted(out.iterdir()))
    packed = json.loads(re.search(r'"file":(\[.*?\])', page)[1])
    texts += [page, saved, *(zlib.decompress(base64.b64decode(part)).decode() for part in packed)]
    assert not re.search("private|tuned", "".join(texts))


def test_publishing_again_adds_nothing_and_a_change_overwrites_nothing(publish, document, site):
    assert publish().stdout == publish().stdout
    assert len(site.puts) == len(site.subgraphs) == 1
    document["qParams"]["supernodes"] = [["renamed", "F1", "F2"]]
    assert "subgraph=sub1" in publish().stdout
    assert len(site.puts) == 1
    assert site.subgraphs[0]["supernodes"] == GROUPS


def test_a_hosted_graph_is_not_uploaded_and_gets_our_labels_under_its_own_numbers(
    publish, document, site
):
    hosted = copy.deepcopy(document)
    hosted["nodes"][0] |= {"clerp": "the site's label", "feature": 43}
    site.host(hosted)
    assert publish().exit_code == 0
    assert not site.puts
    assert site.subgraphs[0]["clerps"] == [["1_43_1", "Texas"]]


def test_a_persons_labels_are_sent_with_an_upload_pinned_or_not(publish, document, site):
    document["qParams"] = {"pinnedIds": ["F1", "L"], "clerps": [["F2", "mine"]]}
    publish()
    assert site.subgraphs[0]["clerps"] == [["1_100007_1", "Texas"], ["1_2_0", "mine"]]
    links = publish("--links_only").stdout.splitlines()[1]
    assert json.loads(dict(parse_qsl(links))["clerps"]) == [["1_2_0", "mine"]]


def test_a_haiku_graph_is_never_uploaded_and_can_be_published_twice(publish, document, site):
    document["metadata"]["scan"] = "jackl-circuits-runs-1-4-sofa-v3_0"
    first, second = publish(), publish()
    assert (first.exit_code, second.exit_code, first.stdout) == (0, 0, second.stdout)
    document["qParams"]["supernodes"] = [["renamed", "F1", "F2"]]
    assert "subgraph=sub1" in publish().stdout
    assert not site.puts


@pytest.mark.parametrize(
    ("info", "flags"),
    [
        ({"neuronpedia_source_set": "clt-hp"}, []),
        ({"source_urls": ["https://neuronpedia.org/gemma-2-2b/clt-hp"]}, []),
        ({}, ["--source_set", "clt-hp"]),
    ],
)
def test_an_upload_names_its_source_set_and_numbers_features_as_the_site_then_reads_them(
    publish, document, site, info, flags
):
    document["metadata"]["info"] = info
    document["nodes"][2]["feature"] = 100_002
    assert "dashboards" not in publish(*flags).stderr
    (uploaded,) = map(json.loads, site.files.values())
    assert uploaded["metadata"]["feature_details"] == {"neuronpedia_source_set": "clt-hp"}
    # Cantor's pairs of layer 1 with 7 and with 2.
    assert [uploaded["nodes"][node]["feature"] for node in (0, 2)] == [43, 8]
    assert site.subgraphs[0]["clerps"] == [["1_43_1", "Texas"]]
    publish(*flags)
    assert len(site.subgraphs) == 1


def test_a_graph_with_heads_is_valid_for_the_site(publish, document, site):
    head = {"feature_type": "attention_head", "head": 6, "feature": -7, "attention": [0.5, 0.5]}
    document["nodes"][0] |= head
    assert publish().exit_code == 0
    (uploaded,) = map(json.loads, site.files.values())
    assert head.items() <= uploaded["nodes"][0].items()
    assert site.subgraphs[0]["clerps"] == [["1_-7_1", "Texas"]]


def test_an_upload_without_a_source_set_says_so(publish):
    assert "no dashboards for mine_skeleton: --source_set is needed" in publish().stderr


@pytest.mark.parametrize(("old", "new"), [('"ab"', '"cd"'), ("F2", "F9")])
def test_another_graph_of_the_same_slug_is_left_alone(publish, document, site, old, new):
    site.host(json.loads(json.dumps(document).replace(old, new)))
    assert "--slug" in error_of(publish())
    assert not site.puts + site.subgraphs
    assert publish("--slug", "fresh").exit_code == 0
    assert site.subgraphs[0]["slug"] == "fresh"


def test_a_scan_that_is_no_model_id_needs_one(publish, document, site):
    document["metadata"]["scan"] = "mntss/gemma-scope-transcoders"
    assert "--model_id" in error_of(publish())
    assert not site.api.requests
    assert 'no model "gemma"' in error_of(publish("--model_id", "gemma"))
    assert publish("--model-id", "gemma-2-2b").exit_code == 0


def test_no_pins_no_key_and_links_only_send_nothing(publish, document, site, monkeypatch):
    tracer, hosted = publish("--links_only").stdout.splitlines()
    assert tracer.startswith("circuit-tracer: http://localhost:8041/index.html?slug=mine&")
    assert json.loads(dict(parse_qsl(hosted.partition("?")[2]))["supernodes"]) == GROUPS
    monkeypatch.delenv("NEURONPEDIA_API_KEY")
    assert "NEURONPEDIA_API_KEY is not set" in error_of(publish())
    document["qParams"] = {}
    assert "no pinned nodes" in error_of(publish())
    assert not site.api.requests


def test_a_wrong_key_stops_before_any_upload(publish, site, monkeypatch):
    monkeypatch.setenv("NEURONPEDIA_API_KEY", "wrong-5ecret")
    assert "401" in error_of(publish())
    assert len(site.api.requests) == 1


def test_a_rate_limit_is_reported_and_not_hammered(publish, site):
    site.api.script = [(429, {"error": f"Rate limit for {os.environ['NEURONPEDIA_API_KEY']}"})]
    assert error_of(publish()).endswith("error 429: Rate limit for [key]")
    assert len(site.api.requests) == 1


def test_passing_faults_are_retried(publish, site):
    site.api.script = [None, (502, b"<html>Bad gateway</html>")]
    site.storage.script = [(503, b"")]
    assert publish().exit_code == 0


def test_a_save_whose_reply_is_lost_is_not_doubled_by_a_rerun(publish, site):
    site.on_save = lambda body, save=site.on_save: save(body) and None
    assert "cannot connect" in error_of(publish())
    assert "subgraph=sub0" in publish().stdout
    assert len(site.subgraphs) == 1


def test_a_refused_upload_shows_no_signature_and_registers_nothing(publish, site):
    site.storage.script = [(403, b"<Error>signature=5ecret</Error>")]
    assert "graph storage: error 403" in error_of(publish())
    assert not site.graphs


def test_the_key_does_not_follow_a_redirect(publish, site):
    site.api.script = [(307, b"", {"location": site.storage.url})]
    assert "307" in error_of(publish())
    assert not site.storage.requests


def test_an_empty_reply_is_named(publish, site):
    site.api.script = [(200, b"")]
    assert "unexpected reply" in error_of(publish())


def test_a_graph_past_the_size_limit_is_not_offered(publish, site, monkeypatch):
    monkeypatch.setattr(uploading, "MAX_UPLOAD_BYTES", 200)
    assert "takes at most" in error_of(publish())
    assert not site.puts


def test_the_viewer_url_survives_two_decodings_and_holds_no_markup(document):
    document["qParams"]["supernodes"] = [*GROUPS, ["<img src=x>%41", "E"]]
    values = viewer_values(circuit_tracer_url(parse_graph(json.dumps(document).encode())))
    assert values["pinnedIds"].split(",") == PINS
    assert json.loads(values["supernodes"]) == [*GROUPS, ["\u2039img src=x\u203a%41", "E"]]


def test_haiku_graphs_are_linked_by_the_ids_that_researchers_saved(shared_graphs):
    path = shared_graphs / "curated" / "capital-state-dallas.json"
    values = viewer_values(circuit_tracer_url(read_graph(path)))
    assert json.loads(values["supernodes"]) == json.loads(path.read_text())["qParams"]["supernodes"]


def test_a_haiku_graph_published_under_another_model_is_pinned_by_node_id(publish, document, site):
    document["metadata"]["scan"] = "jackl-circuits-runs-1-4-sofa-v3_0"
    for node in document["nodes"]:
        node["jsNodeId"] = node["node_id"] + "-0"
    assert "F1-0" in publish("--model_id", "gemma-2-2b").stdout
    assert site.subgraphs[0]["pinnedIds"] == PINS


@pytest.mark.parametrize("sample", [SAMPLE, HEADS_SAMPLE])
def test_neurons_are_not_given_the_dashboards_of_a_transcoder(cli, site, tmp_path, sample):
    path = as_skeleton(sample).save(tmp_path / "neurons.json")
    assert "unrelated features" in error_of(cli("publish", path, "--source_set", "clt-hp"))
    assert not site.puts
    assert cli("publish", path).exit_code == 0
    (uploaded,) = map(json.loads, site.files.values())
    assert "feature_details" not in uploaded["metadata"]
