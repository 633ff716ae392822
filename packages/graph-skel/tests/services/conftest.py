"""Stand-ins on loopback. Every test here has both services' addresses pointed at them."""

import json
import re
import threading
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

OPENAI_KEY = "sk-test-5ecret-openai"
NEURONPEDIA_KEY = "np-test-5ecret"
HAIKU = "jackl-circuits-runs-1-4-sofa-v3_0"


@dataclass
class Request:
    method: str
    path: str
    headers: Message
    content: bytes

    @property
    def json(self):
        return json.loads(self.content)


class Server:
    """Records requests. ``respond`` gives ``(status, body[, headers])``, or None to hang up.

    Responses in ``script`` are used up first.
    """

    def __init__(self, respond):
        self.respond, self.script, self.requests = respond, [], []
        server = self

        class Handler(BaseHTTPRequestHandler):
            def answer(self):
                content = self.rfile.read(int(self.headers.get("content-length", 0)))
                request = Request(self.command, self.path, self.headers, content)
                server.requests.append(request)
                response = server.script.pop(0) if server.script else server.respond(request)
                if response is None:
                    return
                status, body, *headers = response
                body = body if isinstance(body, bytes) else json.dumps(body).encode()
                self.send_response(status)
                fields = {"content-type": "application/json", "content-length": len(body)}
                for name, value in fields.items() | dict(*headers).items():
                    self.send_header(name, str(value))
                self.end_headers()
                if self.command != "HEAD":
                    self.wfile.write(body)

            do_GET = do_HEAD = do_POST = do_PUT = answer

            def log_message(self, *args):
                pass

        self.http = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.http.server_port}"
        threading.Thread(target=self.http.serve_forever, args=(0.01,), daemon=True).start()

    def sent_to(self, path):
        return [request for request in self.requests if request.path.startswith(path)]


@pytest.fixture
def serve():
    servers = []

    def start(respond):
        servers.append(Server(respond))
        return servers[-1]

    yield start
    for server in servers:
        server.http.shutdown()
        server.http.server_close()


def _completion(content, finish_reason="stop", **message):
    message = {"role": "assistant", "content": content, **message}
    return 200, {"choices": [{"index": 0, "message": message, "finish_reason": finish_reason}]}


@pytest.fixture
def completion():
    return _completion


@pytest.fixture(autouse=True)
def openai_server(serve, monkeypatch, tmp_path):
    """Fills each key of the requested schema with ``server.name(key, last message)``."""

    def respond(request):
        body = request.json
        schema = body["response_format"]["json_schema"]["schema"]
        assert schema["required"] == list(schema["properties"])
        assert schema["additionalProperties"] is False
        said = body["messages"][-1]["content"]
        return _completion(json.dumps({key: server.name(key, said) for key in schema["required"]}))

    server = serve(respond)
    server.name = lambda key, said: f"name {key}"
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", OPENAI_KEY)
    monkeypatch.setenv("GRAPH_SKEL_CACHE", str(tmp_path / "cache"))
    return server


class Site:
    """The behaviour of the routes under apps/webapp/app/api in hijohnnylin/neuronpedia."""

    def __init__(self, serve):
        self.api, self.storage = serve(self.route), serve(self.store)
        self.files, self.puts, self.graphs, self.subgraphs, self.features = {}, [], {}, [], []

    def host(self, document):
        path = f"/hosted-{len(self.files)}.json"
        self.files[path] = json.dumps(document).encode()
        self.register(path)

    def register(self, path):
        metadata = json.loads(self.files[path])["metadata"]
        record = {"url": self.storage.url + path, "prompt": metadata["prompt"]}
        self.graphs[metadata["scan"], metadata["slug"]] = record

    def store(self, request):
        path = request.path.partition("?")[0]
        if request.method == "GET":
            return (200, self.files[path]) if path in self.files else (404, b"")
        signed = (request.path, len(request.content)) in self.puts
        if not signed or request.headers["content-type"] != "application/json":
            return 403, b"<Error><Code>SignatureDoesNotMatch</Code></Error>"
        self.files[path] = request.content
        return 200, b""

    def route(self, request):
        if request.method == "GET":
            graph = self.graphs.get(tuple(request.path.split("/")[3:]))
            return (200, graph) if graph else (404, {"error": "Graph not found"})
        if request.path != "/api/features" and request.headers["x-api-key"] != NEURONPEDIA_KEY:
            return 401, {"error": "This endpoint requires authorization."}
        return getattr(self, "on_" + request.path.split("/")[-1].replace("-", "_"))(request.json)

    def on_features(self, body):
        if not all(isinstance(item["index"], int) for item in body):
            return 400, {"message": "index must be a number"}
        wanted = {(item["modelId"], item["layer"], str(item["index"])) for item in body}
        return 200, [f for f in self.features if (f["modelId"], f["layer"], f["index"]) in wanted]

    def on_signed_put(self, body):
        if not 1024 <= body["contentLength"] <= 100 * 2**20:
            return 500, {"error": "Failed to generate signed URL"}
        if not body["filename"].endswith(".json"):
            return 400, {"error": "Invalid file extension - must be .json"}
        self.puts.append((f"/{len(self.puts)}.json?signature=5ecret", body["contentLength"]))
        url = self.storage.url + self.puts[-1][0]
        return 200, {"url": url, "putRequestId": str(len(self.puts) - 1)}

    def on_save_to_db(self, body):
        path = self.puts[int(body["putRequestId"])][0].partition("?")[0]
        graph = json.loads(self.files[path])
        if not _valid_graph(graph):
            return 400, {"error": "Invalid graph format.", "details": ["root: invalid"]}
        if re.search(r"[^\w.-]", graph["metadata"]["scan"] + graph["metadata"]["slug"], re.ASCII):
            return 400, {"error": "Invalid scan or slug."}
        if graph["metadata"]["scan"] not in ("gemma-2-2b", "gpt2-small"):
            return 400, {"error": "ERR_MODEL_DOES_NOT_EXIST"}
        self.register(path)
        return 200, {"message": "Graph saved to database"}

    def on_list(self, body):
        mine = [saved for saved in self.subgraphs if body.items() <= saved.items()]
        return 200, {"success": True, "subgraphs": mine}

    def on_save(self, body):
        rows = [body.get("pinnedIds"), *body.get("supernodes", [0]), *body.get("clerps", [0])]
        valid = (
            all(isinstance(row, list) and all(isinstance(x, str) for x in row) for row in rows)
            and {"pruningThreshold", "densityThreshold"} <= body.keys()
        )
        place = body["modelId"], body["slug"]
        if valid and body["modelId"] == HAIKU:
            # The site serves these graphs from their authors' bucket, and records only a stub.
            self.graphs[place] = {"url": "", "prompt": ""}
        if not valid or place not in self.graphs:
            return 500, {"error": "Failed to save subgraph"}
        self.subgraphs.append({**body, "id": f"sub{len(self.subgraphs)}"})
        return 200, {"success": True, "subgraphId": self.subgraphs[-1]["id"]}


def _valid_graph(graph):
    def fits(record, **types):
        return all(key in record and isinstance(record[key], kind) for key, kind in types.items())

    texts = dict.fromkeys(["node_id", "feature_type", "jsNodeId", "clerp"], str)
    return (
        fits(graph, metadata=dict, qParams=dict, nodes=list, links=list)
        and fits(graph["metadata"], slug=str, scan=str, prompt=str, prompt_tokens=list)
        and isinstance(graph["metadata"].get("node_threshold", 0), int | float)
        and isinstance(graph["qParams"].get("pinnedIds", []), list)
        and all(
            fits(node, **texts, feature=int | None, layer=str | int, ctx_idx=int)
            for node in graph["nodes"]
        )
    )


@pytest.fixture(autouse=True)
def site(serve, monkeypatch):
    site = Site(serve)
    monkeypatch.setenv("NEURONPEDIA_BASE_URL", site.api.url)
    monkeypatch.setenv("NEURONPEDIA_API_KEY", NEURONPEDIA_KEY)
    return site
