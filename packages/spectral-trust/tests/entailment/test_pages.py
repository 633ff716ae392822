"""The review page and the server's pages in Chromium, and the settings of a request."""

import json
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest

from spectral_trust import Columns, calibrate, score_answers, write_answers_report
from spectral_trust.tables.rows import read_rows

pytestmark = pytest.mark.slow

KEY = "sesame"
FILLER = " ".join(f"Hall {number} is on the plan." for number in range(400))
DOCUMENT = f"\U0001f333 </script><img src=x> {FILLER} Gift cards cannot be refunded. {FILLER}"
CALL = {"id": "c1", "function": {"name": "get_order", "arguments": '{"id": 7}'}}
LOG = [
    {"role": "user", "content": "Where is it?"},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c1", "content": "It is on the way."},
    {"role": "assistant", "content": "I refunded $50."},
    {"role": "user", "content": "When?"},
    {"role": "assistant", "content": "In days."},
    {"role": "user", "content": "Thanks."},
]
IS_IN_VIEW = """(quote) => {
  const [own, box] = [quote, quote.closest(".passages")].map((e) => e.getBoundingClientRect());
  return box.top <= own.top && own.bottom <= box.bottom;
}"""


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        page, errors = context.new_page(), []
        page.on("pageerror", errors.append)
        yield page
    assert not errors


def report(rows, added, path, columns=None):
    """The page of ``rows`` with the verdicts ``added``."""
    scored = [row | cells for row, cells in zip(rows, added, strict=True)]
    return write_answers_report(scored, path / "page.html", columns=columns)


def downloaded(page, path):
    with page.expect_download() as download:
        page.click("#download")
    download.value.save_as(path / "labelled.jsonl")
    return path / "labelled.jsonl"


def test_a_row_shows_its_question_statuses_and_whole_context_at_the_evidence(page, tmp_path):
    response = "<think>Hm.</think>\U0001f333 Cards are refunded [1]. Halls are red [2]. Hi."
    start = DOCUMENT.index("Gift")
    quote = {"passage": 1, "start": start, "end": start + 10, "text": "Gift cards"}
    verdict = {"probability": 0.9, "flagged": True, "threshold": 0.425}
    verdict["unsupported"] = [{"start": 30, "end": 38, "text": "refunded", "probability": 0.9}]
    verdict["sentences"] = [
        {"start": a, "end": b, "probability": chance, "evidence": evidence, "status": status}
        for a, b, chance, evidence, status in [
            (18, 43, 0.9, quote, "contradicted"),
            (44, 62, 0.8, quote, "unsupported"),
            (63, 66, 0.1, None, "no_claim"),
        ]
    ]
    verdict["unchecked"] = [{"start": 0, "end": 18, "text": response[:18], "why": "reasoning"}]
    verdict["citations"] = [
        {"start": 39, "end": 42, "text": "[1]", "passage": 0, "supports": False}
    ]
    row = {"context": ["Other.", DOCUMENT], "question": "Can I <b>?", "response": response}
    page.goto(report([row], [verdict], tmp_path).as_uri())
    assert page.locator(".passages b").evaluate(IS_IN_VIEW)
    assert page.locator(".passages div").all_text_contents() == ["Other.", DOCUMENT]
    assert [page.text_content(f".{part}") for part in ("question", "answer")] == [
        "Can I <b>?",
        response,
    ]
    assert page.text_content("article mark") == "refunded"
    assert "the threshold is 42.5%" in page.inner_text("article header")
    statuses = page.eval_on_selector_all(".sentence", "all => all.map(s => s.dataset.status)")
    assert statuses == ["contradicted", "unsupported", "no claim"]
    assert page.inner_text(".about").startswith("Contradicted by passage 2")
    page.keyboard.press("n")
    assert "nearest statement is in passage 2" in page.inner_text(".about")
    assert "Not checked (reasoning): <think>" in page.inner_text(".notes")
    page.click("text=passage 1 does not support it")
    assert page.inner_text(".cited div") == "Other."
    assert not page.locator("img").count()


def test_the_page_shows_all_of_an_answer(page, tiny_scorer, tmp_path):
    said = ["It has **87**", "It has 87 parks. [1]", "<think>Hm.</think>Old.<think>No</think>"]
    rows = [{"context": "It has 31 parks.", "response": response} for response in said]
    added = [verdict.to_dict() for verdict in tiny_scorer.score_batch(rows, threshold=0)]
    page.goto(report(rows, added, tmp_path).as_uri())
    assert sorted(page.locator(".answer").all_text_contents()) == sorted(said)


def test_marks_survive_a_reload_and_download_as_a_table_for_calibrate(
    page, tiny_detector, tiny_scorer, tmp_path
):
    columns = Columns(context="doc", response="said")
    rows = [
        {"id": 10**20 + n, "doc": f"It costs {n}.", "said": f"It is {n * n}.", "label": "old"}
        for n in range(26)
    ]
    verdicts = tiny_scorer.score_batch(rows, columns)
    chances = sorted((verdict.probability for verdict in verdicts), reverse=True)
    added = [
        {"probability": v.probability, "flagged": v.probability > chances[12]} for v in verdicts
    ]
    page.goto(report(rows, added, tmp_path, columns).as_uri())
    page.keyboard.type("r" * 10 + "w")
    page.reload()
    page.keyboard.type("r" * 13 + "ku")
    page.locator(".right").last.click()
    assert page.inner_text("#count") == "24 of 26 marked, 1 wrong"
    page.check("#random")
    page.evaluate("localStorage.clear()")  # as a browser may do for a local file
    page.reload()
    assert page.is_checked("#random")

    labelled = downloaded(page, tmp_path)
    by_rank = sorted(range(26), key=lambda n: -verdicts[n].probability)
    expected = dict(zip(by_rank, [*[1] * 10, 0, 1, *[0] * 11, None, None, 0], strict=True))
    found = {int(row.id) - 10**20: row.label for row in read_rows(labelled)}
    assert found == {n: label for n, label in expected.items() if label is not None}
    assert calibrate(labelled, tiny_detector).rows == 24


def test_many_rows_on_one_document_store_it_once_and_show_their_prompts(page, tmp_path):
    rows = [{"doc": DOCUMENT, "asked": f"Is it {n}?", "response": "Yes."} for n in range(300)]
    added = [{"probability": 1 - n / 1000, "flagged": True} for n in range(300)]
    columns = Columns(template="Read {doc} and say: {asked}")
    path = report(rows, added, tmp_path, columns)
    assert path.stat().st_size < 300 * len(DOCUMENT) / 20
    page.goto(path.as_uri())
    prompt = f"Read {DOCUMENT} and say: Is it 0?"
    assert page.locator(".passages div").first.text_content() == prompt
    assert page.locator(".passages div").count() < 10
    page.keyboard.press("w")
    other_tab = page.context.new_page()
    other_tab.goto(path.as_uri())
    other_tab.wait_for_selector("text=1 of 300 marked, 1 wrong")
    other_tab.close()
    [row] = read_rows(downloaded(page, tmp_path))
    assert (row.prompt, row.label) == (prompt, 0)


def test_a_log_shows_each_turn_and_the_call_that_a_result_answers(page, tiny_detector, tmp_path):
    scores = score_answers(
        [{"messages": LOG}], tiny_detector, tmp_path / "s.jsonl", every_turn=True
    )
    page.goto(write_answers_report(scores.path, tmp_path / "page.html").as_uri())
    assert page.locator(".answer").all_text_contents() == ["I refunded $50.", "In days."]
    page.locator(".sentence").first.click()
    titles = page.locator(".passages h3").all_inner_texts()
    assert 'The result of get_order({"id": 7}), message 3' in titles
    assert titles[-1] == "The user, message 5 (after this turn)"
    page.keyboard.press("r")
    assert len(read_rows(downloaded(page, tmp_path))[0].turns) == 3


@pytest.fixture(scope="module")
def url(tiny_scorer):
    pytest.importorskip("fastapi")
    from spectral_trust.serving.access import Limits, reserve_port
    from spectral_trust.serving.queueing import ScoringQueue
    from spectral_trust.serving.routes import build_app
    from spectral_trust.serving.running import build_server

    queue = ScoringQueue(tiny_scorer, Limits(body_bytes=100_000))
    server = build_server(build_app(queue, "abc", Columns(), KEY))
    with reserve_port("127.0.0.1", 0) as listener, ThreadPoolExecutor(1) as pool:
        listener.listen(8)
        pool.submit(server.run, [listener])
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        server.should_exit = True


def test_each_row_of_a_request_has_its_own_settings(url):
    row = {"context": ["It is free."], "response": "It costs 5 [4]."}
    rows = [row | {"threshold": 0}, row | {"threshold": 1}, row, row | {"threshold": "high"}]
    rows += [{"messages": LOG, "every_turn": True}, {"messages": LOG, "every_turn": "maybe"}]
    headers = {"Content-Type": "application/json", "Authorization": f"Bearer {KEY}"}
    with pytest.raises(HTTPError, match="422") as refused:
        urlopen(Request(f"{url}/score", json.dumps(rows).encode(), headers))
    strict, lenient, usual, bad, log, unclear = json.load(refused.value)
    assert (strict["flagged"], lenient["flagged"]) == (True, False)
    assert [reply["threshold"] for reply in (strict, lenient, usual)] == [0, 1, 0.5]
    assert "input_threshold" not in strict
    assert usual["citations"][0]["passage"] is None
    assert [turn["position"] for turn in log["turns"]] == [3, 5]
    assert "from 0 to 1" in bad["error"]
    assert "true or false" in unclear["error"]


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_the_api_pages_curl_line_gets_a_reply_like_its_example(page, url, monkeypatch):
    page.goto(f"{url}/docs")
    monkeypatch.setenv("SPECTRAL_TRUST_API_KEY", KEY)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    reply = json.loads(subprocess.check_output(["sh", "-c", page.inner_text("#curl")]))
    example = json.loads(page.inner_text("#reply"))
    assert list(reply) == list(example)
    assert list(reply["sentences"][0]) == list(example["sentences"][0])


def test_the_paste_page_says_when_it_works_fails_and_is_out_of_date(
    page, url, tiny_scorer, monkeypatch
):
    def check(expected, **boxes):
        for name, text in boxes.items():
            page.fill(f"[name={name}], #{name}", text)
        page.click("form button")
        page.wait_for_selector(f"text={expected}")

    page.goto(url)
    check("Paste the context first.", context=" ")
    check("The key is wrong.", context="It is free.", response="It is 5.", key="?")
    check("The threshold is a number from 0 to 1", key=KEY, threshold="half")
    check("Shorten the context.", threshold="0", context="a" * 100_001)
    check("Not checked: the answer has no words", context="It is free.", response="---")

    go, judge = threading.Event(), type(tiny_scorer).judge
    monkeypatch.setattr(type(tiny_scorer), "judge", lambda *x: go.wait(60) and judge(*x))
    check("Checking a long text", context=f"Other.\n---\n{DOCUMENT * 2}", response="It is 5 [3].")
    go.set()
    page.wait_for_selector("text=the threshold is 0%")
    assert "[3] names no passage" in page.inner_text(".notes")
    assert page.is_hidden("#stale")
    page.fill("[name=response]", "It is 6.")
    assert page.is_visible("#stale")
    page.fill("[name=response]", "It is 5 [3].")
    assert page.is_hidden("#stale")
    page.route("**/score", lambda route: route.abort())
    check("The server cannot be reached.")
