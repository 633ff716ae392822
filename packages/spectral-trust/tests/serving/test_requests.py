"""The server's rules, on a loopback port, with a detector that the test can hold up."""

import http.client
import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from spectral_trust.errors import InputError
from spectral_trust.serving.access import KEY_VARIABLE, Limits, read_key, reserve_port
from spectral_trust.tables.columns import Columns

pytest.importorskip("fastapi")
pytest.importorskip("uvicorn")

JSON = {"Content-Type": "application/json"}


def row(response="Yes.", context="It is so."):
    return {"context": context, "response": response}


def until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


class Served:
    """A server, and its detector: that scores by length, and obeys "wait", "bad" and "crash"."""

    def __init__(self, stack, key=None, **limits):
        from spectral_trust.serving.queueing import ScoringQueue
        from spectral_trust.serving.routes import build_app
        from spectral_trust.serving.running import build_server

        self.batches, self.go = [], threading.Event()
        self.queue = ScoringQueue(self, Limits(**limits))
        server = build_server(build_app(self.queue, "abc", Columns(), key))
        listener = stack.enter_context(reserve_port("127.0.0.1", 0))
        listener.listen(64)
        self.port = listener.getsockname()[1]
        self.pool = stack.enter_context(ThreadPoolExecutor(24))
        self.pool.submit(server.run, [listener])
        stack.callback(setattr, server, "should_exit", True)
        stack.callback(self.go.set)

    def with_threshold(self, threshold):
        return self

    def columns(self, exchanges):
        self.batches.append(said := [exchange.response for exchange in exchanges])
        if "wait" in said:
            assert self.go.wait(30)
        if crashing := [exchange for exchange in exchanges if exchange.response == "crash"]:
            raise KeyError(crashing[0].prompt)
        return [
            InputError("too odd") if text == "bad" else {"probability": len(text), "flagged": False}
            for text in said
        ]

    def connect(self):
        return closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=20))

    def send(self, method, path, body=None, headers=JSON):
        with self.connect() as connection:
            connection.request(method, path, body, headers)
            reply = connection.getresponse()
            is_json = reply.headers["Content-Type"] == "application/json"
            return reply.status, json.load(reply) if is_json else reply.read().decode()

    def post(self, value, **headers):
        return self.send("POST", "/score", json.dumps(value), JSON | headers)

    def queued(self, value):
        """Post in the background, and return once the request is in the queue."""
        before, reply = self.queue.rows, self.pool.submit(self.post, value)
        until(lambda: self.queue.rows > before and self.batches)
        return reply


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda **settings: Served(stack, **settings)


def test_a_row_a_list_and_a_chat_come_back_with_their_verdicts(serve):
    server, verdict = serve(), {"probability": 4, "flagged": False}
    chat = [{"role": "user", "content": "Is it?"}, {"role": "assistant", "content": "Yes."}]
    named = row() | {"id": "\ud83d"}
    assert server.post(named) == (200, named | verdict)
    rows = [row(context="Z"), {"messages": chat}, row(context=["A", "B"])]
    assert server.post(rows) == (200, [one | verdict for one in rows])
    assert server.post([]) == (200, [])


def test_a_bad_request_is_told_its_cause(serve):
    server = serve()
    for body, status, cause in [
        ("{", 400, "not valid JSON"),
        (b'"\xff"', 400, "not valid JSON"),
        ("[" * 100_000, 400, "not valid JSON"),
        ('{"context": "a", "response": "b", "id": 1e999}', 400, "1e999 is too large"),
        ("[-Infinity]", 400, "too large"),
        ("7", 422, "expected a JSON object"),
        ('{"context": "a"}', 422, 'the request has no column "response"'),
        (json.dumps(row(" ")), 422, "the response is empty"),
        (json.dumps(row("bad")), 422, "too odd"),
    ]:
        found, reply = server.send("POST", "/score", body)
        assert found == status
        assert cause in reply["error"]
    status, replies = server.post([row(), row("bad"), None, row("No.")])
    assert status == 422
    assert [reply["probability"] for reply in replies] == [4, None, None, 3]


def test_requests_share_a_batch_and_a_crash_harms_and_logs_nothing_else(serve, caplog):
    from spectral_trust.serving.running import TextlessFormatter

    caplog.handler.setFormatter(TextlessFormatter())
    server = serve()
    server.queued(row("wait"))
    replies = [server.queued(row(text, "private")) for text in ("a", "crash", "bad", "bb")]
    server.go.set()
    assert [reply.result()[0] for reply in replies] == [200, 500, 422, 200]
    assert server.batches[1] == ["a", "crash", "bad", "bb"]
    assert "KeyError" in caplog.text
    assert "private" not in caplog.text


def test_neither_a_huge_context_nor_a_long_list_holds_up_a_short_row(serve):
    server = serve()
    huge = server.queued(row("wait", "Words. " * 50_000))
    assert server.post(row())[0] == 200
    assert not huge.done()

    server = serve()
    server.queued(row("wait"))
    replies = [server.queued([row("listed")] * 500), server.queued(row("single"))]
    server.go.set()
    assert [reply.result()[0] for reply in replies] == [200, 200]
    assert "single" in server.batches[1]


def test_a_full_queue_refuses_at_once_and_a_client_that_leaves_frees_its_place(serve, caplog):
    server = serve(queue_rows=3)
    assert server.post([row()] * 4)[0] == 413
    server.queued(row("wait"))
    with server.connect() as leaving:
        leaving.request("POST", "/score", json.dumps([row("left")] * 2), JSON)
        until(lambda: server.queue.rows == 3)
        assert server.post(row())[0] == 503
        assert server.send("GET", "/health")[1]["queued_rows"] == 3
    until(lambda: server.queue.rows == 1)
    later = server.queued(row("later"))
    server.go.set()
    assert later.result()[0] == 200
    assert server.batches == [["wait"], ["later"]]
    assert not caplog.text


def test_the_queue_is_limited_in_bytes_too(serve):
    server = serve(body_bytes=100)
    server.queued(row("wait", "x" * 60))
    for _ in range(15):
        server.queued(row("x" * 60))
    assert server.post(row("x" * 60))[0] == 503


def test_a_large_or_stalled_body_is_refused_before_it_is_all_sent(serve, monkeypatch):
    monkeypatch.setattr("spectral_trust.serving.routes.UPLOAD_SECONDS", 0.5)
    server = serve(body_bytes=100)
    for header, start, status in [
        ({"Content-Length": "101"}, b"", 413),
        ({"Transfer-Encoding": "chunked"}, b"65\r\n" + b" " * 101 + b"\r\n", 413),
        ({"Content-Length": "100"}, b"{", 408),
    ]:
        assert server.send("POST", "/score", start, JSON | header)[0] == status


@pytest.mark.parametrize("sent", [b"", b"GET /health HTTP/1.1\r\nHost: local"])
def test_a_connection_whose_headers_never_end_is_closed(sent, serve, monkeypatch):
    monkeypatch.setattr("spectral_trust.serving.running.UPLOAD_SECONDS", 0.5)
    server = serve()
    waiting = server.queued(row("wait"))
    with socket.create_connection(("127.0.0.1", server.port), timeout=20) as stalled:
        stalled.sendall(sent)
        assert stalled.recv(1) == b""
    server.go.set()
    assert waiting.result()[0] == 200  # though it has been open for longer


def test_a_row_that_is_too_long_or_unreadable_does_not_wait_for_the_model(serve):
    server = serve()
    server.queued(row("wait"))
    server.queued(row("wait", "Words. " * 50_000))
    for bad, cause in [
        (row("a" * 200_001), "limit is 200,000"),
        (row(context="a" * 4_000_001), "limit is 4,000,000"),
        (row(" "), "empty"),
    ]:
        status, reply = server.post(bad)
        assert status == 422
        assert cause in reply["error"]


def test_prometheus_gets_counts_and_no_text(serve):
    from prometheus_client.parser import text_string_to_metric_families

    server = serve()
    server.post([row("private"), row("bad", "private")])
    server.post(row("private"))
    server.send("POST", "/score?private", "{private")
    server.send("GET", "/private")
    server.queued(row("wait"))
    status, text = server.send("GET", "/metrics")
    assert status == 200
    assert "private" not in text
    found = {
        (sample.name.removeprefix("spectral_trust_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    assert [found["requests_total", status] for status in ("200", "400", "422")] == [1, 1, 1]
    assert [found["rows_total", kind] for kind in ("flagged", "passed", "not_scored")] == [0, 2, 1]
    assert (found["queued_rows",], found["request_seconds_count",]) == (1, 3)


def test_a_page_of_another_site_gets_nothing_scored(serve):
    server = serve()
    assert server.post(row(), **{"Content-Type": "text/plain"})[0] == 415
    assert server.send("POST", "/score", json.dumps(row()), {})[0] == 415
    assert server.send("OPTIONS", "/score")[0] == 405  # so a browser's preflight fails
    assert server.post(row(), Host="localhost.example")[0] == 403
    for path in ("/", "/health", "/metrics", "/docs", "/openapi.json"):
        assert server.send("GET", path, headers={"Host": "localhost.example"})[0] == 403
    assert not server.batches
    assert server.post(row(), Host=f"localhost:{server.port}")[0] == 200


def test_a_key_guards_scoring_under_any_name(serve):
    server = serve(key="sesame")
    for wrong in ("", "Bearer", "Bearer sesam", "Basic sesame", "Bearer sésame"):
        assert server.post(row(), Authorization=wrong)[0] == 401
    assert server.post(row(), Authorization="Bearer sesame", Host="scores.example")[0] == 200
    for path in ("/", "/health", "/docs", "/openapi.json"):
        status, page = server.send("GET", path)
        assert status == 200
        assert "sesame" not in str(page)
        assert "://" not in str(page)
    assert page["paths"]["/score"]["post"]["security"]


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "127.0.0.1.example"])
def test_any_address_but_loopback_needs_a_key(host, gsp_cli, monkeypatch):
    monkeypatch.delenv(KEY_VARIABLE, raising=False)
    monkeypatch.setattr("spectral_trust.cli.serve.reserve_port", lambda *_: pytest.fail("bound"))
    result = gsp_cli("serve", "--host", host)
    assert result.exit_code == 1
    assert KEY_VARIABLE in result.stderr


def test_the_key_comes_from_a_file_or_else_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, "one")
    (file := tmp_path / "key").write_text("two\n")
    assert (read_key("0.0.0.0", None), read_key("0.0.0.0", file)) == ("one", "two")
    file.write_text("\n")
    with pytest.raises(InputError, match="must hold one key"):
        read_key("127.0.0.1", file)


def test_a_taken_port_and_a_missing_extra_get_one_line(gsp_cli, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        [line] = gsp_cli("serve", "--port", taken.getsockname()[1]).stderr.splitlines()
    assert "cannot listen on 127.0.0.1" in line
    monkeypatch.setattr("spectral_trust.cli.serve.find_spec", lambda _: None)
    [line] = gsp_cli("serve").stderr.splitlines()
    assert "pip install 'fastapi" in line
