"""``gsp-cli serve`` as a process of its own, beside ``gsp-cli score``."""

import json
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPConnection

import psutil
import pytest

from spectral_trust import extract_features, fit_detector
from spectral_trust.serving.access import KEY_VARIABLE

pytest.importorskip("fastapi")
pytest.importorskip("uvicorn")
pytestmark = pytest.mark.slow

KEY = "open-sesame"
# Another batch or processor rounds a float32 feature differently, by a few parts in 10^7, and a
# probe magnifies that by up to 10^4 times its weight. The docs promise 0.001.
ROUNDING = 1e-3


class Server:
    def __init__(self, process):
        self.process = process
        line = process.stderr.readline()
        assert line.startswith("Serving on http://127.0.0.1:"), line
        self.url = line.split()[-1]

    def send(self, path, value=None):
        connection = HTTPConnection(self.url.removeprefix("http://"), timeout=120)
        headers = {"Content-Type": "application/json", "Authorization": f"Bearer {KEY}"}
        connection.request("POST" if value else "GET", path, value and json.dumps(value), headers)
        reply = connection.getresponse()
        result = reply.status, json.load(reply)
        connection.close()
        return result

    def score_each(self, rows):
        with ThreadPoolExecutor(32) as clients:
            return list(clients.map(lambda row: self.send("/score?q=Oslo", row), rows))


@contextmanager
def started(detector):
    command = [sys.executable, "-c", "from spectral_trust.cli import main; main()", "serve"]
    command += ["--detector", detector, "--port", "0", "--device", "cpu"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(KEY_VARIABLE, KEY)
        process = subprocess.Popen(command, **pipes)
    with process:
        try:
            yield Server(process)
        finally:
            process.kill()


@pytest.fixture(scope="module")
def words_file(word_detector, tmp_path_factory):
    return word_detector.save(tmp_path_factory.mktemp("served") / "words.safetensors")


@pytest.fixture(scope="module")
def server(words_file):
    with started(words_file) as running:
        yield running


@pytest.fixture
def scores(gsp_cli, tmp_path):
    """``scores(rows, detector)`` is what the command writes, with numbers that match nearby."""

    def run(rows, detector):
        table, out = tmp_path / "rows.json", tmp_path / "scores.jsonl"
        table.write_text(json.dumps(rows))
        assert not gsp_cli("score", table, "--detector", detector, "--out", out).exit_code
        return [
            json.loads(line, parse_float=lambda text: pytest.approx(float(text), abs=ROUNDING))
            for line in out.read_bytes().splitlines()
        ]

    return run


def test_32_clients_get_the_commands_scores_in_flat_memory(server, scores, marked_rows, words_file):
    chat = [{"role": "user", "content": "Oslo is old."}, {"role": "assistant", "content": "Yes."}]
    bad = [{"context": "Oslo", "response": " "}, {"prompt": "\ud83d Oslo", "response": "Yes."}]
    rows = [*marked_rows, {"messages": chat}, *bad]
    expected = scores(rows, words_file)
    assert ["error" in row for row in expected[-3:]] == [False, True, True]
    memory = []
    for first in range(0, 1000, 250):
        numbers = range(first, first + 250)
        # No two bodies are alike, and a server that kept them would grow by 25 MB a round.
        notes = [{"note": f"{number:05}" * 20_000} for number in numbers]
        sent = [rows[n % len(rows)] | note for n, note in zip(numbers, notes, strict=True)]
        for number, note, reply in zip(numbers, notes, server.score_each(sent), strict=True):
            row = expected[number % len(rows)]
            assert reply == (422 if "error" in row else 200, row | note)
        memory.append(psutil.Process(server.process.pid).memory_info().rss)
    assert memory[-1] - memory[1] < 25e6


def test_the_page_marks_the_right_characters_as_text(server):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    from playwright.sync_api import sync_playwright

    context, answer = "🌳 <i>Oslo is old. It has 20 parks.", "🌳🌳 <i>Oslo is old. It has 87 parks."
    _, expected = server.send("/score", {"context": context, "response": answer})
    assert expected["unsupported"]
    with sync_playwright() as playwright:
        page, asked = playwright.chromium.launch(executable_path=chromium).new_page(), []
        page.on("request", lambda request: asked.append(request.url))
        page.goto(server.url)
        for box, text in {
            "[name=context]": context,
            "[name=response]": answer,
            "#key": "?",
        }.items():
            page.fill(box, text)
        page.click("button")
        page.wait_for_selector("text=The key is wrong")
        page.fill("#key", KEY)
        page.click("button")
        page.wait_for_selector(".verdict.flagged")
        assert page.inner_text(".answer") == answer
        marks = [mark["text"] for mark in expected["unsupported"]]
        assert page.locator("mark").all_inner_texts() == marks
        page.locator(".sentence").last.click()
        assert page.inner_text(".source b") == expected["sentences"][-1]["evidence"]["text"]
        assert page.inner_text(".source").endswith(context)
        assert page.locator("i").count() == 0
    assert set(asked) == {f"{server.url}/", f"{server.url}/score"}


def test_long_rows_beside_short_ones_change_no_score(server, scores, marked_rows, words_file):
    long = {"context": "Oslo has <|end|> 12 parks. " * 800, "response": "It has 12 parks."}
    rows = [long, *marked_rows]
    assert server.score_each(rows) == [(200, row) for row in scores(rows, words_file)]


def test_the_log_holds_no_text_and_sigterm_ends_an_idle_server(server):
    assert server.send("/score?q=Oslo", {"context": "Oslo", "response": ["a", "b"]})[0] == 422
    server.process.send_signal(signal.SIGTERM)
    assert server.process.communicate(timeout=60) == ("", "")
    assert server.process.returncode == 0


def test_sigterm_finishes_the_accepted_rows_of_a_detector_of_whole_answers(
    scores, marked_rows, tiny_model_dir, tmp_path
):
    features = extract_features(marked_rows, str(tiny_model_dir), tmp_path / "features").path
    detector = fit_detector(features, force=True).save(tmp_path / "answers.safetensors")
    expected = scores(marked_rows, detector)
    with started(detector) as server, ThreadPoolExecutor(1) as client:
        reply = client.submit(server.send, "/score", marked_rows * 4)
        while not server.send("/health")[1]["queued_rows"]:
            assert not reply.done()
            time.sleep(0.005)
        server.process.send_signal(signal.SIGTERM)
        assert reply.result() == (200, expected * 4)
        assert server.process.wait(60) == 0
