import os
import threading
import traceback

import pytest

from graph_skel.errors import SetupError
from graph_skel.llm import LanguageModelError, OpenAIModel, Question, ask, openai_model

ONE = Question(("Name it.",), ("label",))
THREE = Question(("Group them.",), ("0", "1", "2"))
SOON = {"retry-after-ms": 1}


def failure(model=None, question=ONE, kind=SetupError):
    with pytest.raises(kind) as caught:
        ask(model or OpenAIModel(), [question])
    assert "\n" not in str(caught.value)
    assert "5ecret" not in "".join(traceback.format_exception(caught.value))
    return str(caught.value)


def test_a_request_is_seeded_and_carries_the_model_and_key(openai_server):
    assert ask(OpenAIModel("chosen"), [ONE]) == [{"label": "name label"}]
    (request,) = openai_server.sent_to("/v1/chat/completions")
    assert {"model": "chosen", "seed": 0, "temperature": 0}.items() <= request.json.items()
    assert request.headers["authorization"] == f"Bearer {os.environ['OPENAI_API_KEY']}"


def test_questions_are_in_flight_together_and_answers_keep_their_order(openai_server):
    together = threading.Barrier(4, timeout=20)
    openai_server.name = lambda key, said: (together.wait(), said)[1]
    answers = ask(OpenAIModel(retries=0), [Question((text,), ("label",)) for text in "abcda"])
    assert [answer["label"] for answer in answers] == list("abcda")
    assert len(openai_server.requests) == 4


def test_the_cache_serves_the_same_model_only_and_holds_no_key(openai_server, tmp_path):
    first = ask(OpenAIModel("a"), [THREE])
    openai_server.name = lambda key, said: "changed"
    assert ask(OpenAIModel("a"), [THREE]) == first != ask(OpenAIModel("b"), [THREE])
    assert len(openai_server.requests) == 2
    files = list(tmp_path.rglob("*.json"))
    assert len(files) == 2
    assert not any("5ecret" in file.read_text() for file in files)


def test_a_damaged_cache_entry_is_asked_for_again(tmp_path):
    first = ask(OpenAIModel(), [THREE])
    (entry,) = tmp_path.rglob("*.json")
    entry.write_bytes(entry.read_bytes()[:20])
    assert ask(OpenAIModel(), [THREE]) == first


def test_a_cache_that_cannot_be_written_costs_only_a_warning(tmp_path, caplog):
    (tmp_path / "cache").write_text("a file where the folder should be")
    assert len(ask(OpenAIModel(), [ONE, THREE])) == 2
    assert caplog.text.count("not being cached") == 1


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        ('{"0": "a", "7": "unknown", "0": "repeated", "2": "c"}', "stop"),
        ('Here:\n```json\n{"0": "a", "1": null, "2": "c"}\n```', "stop"),
        ('<think>{"1": "a draft"}</think>{"0": "a", "1": " ", "2": "c"}', "stop"),
        ('{"2": "c", "0": "a", "1": "cut o', "length"),
    ],
)
def test_sound_names_are_kept_and_only_the_rest_asked_for(openai_server, completion, reply, reason):
    openai_server.script = [completion(reply, reason)]
    assert ask(OpenAIModel(), [THREE]) == [{"0": "a", "1": "name 1", "2": "c"}]
    again = openai_server.requests[1].json
    assert again["response_format"]["json_schema"]["schema"]["required"] == ["1"]


@pytest.mark.parametrize("reply", [None, "", "I cannot say.", '{"groups": [[0, 1, 2]]}', '{"0": "'])
def test_what_stays_unusable_is_an_error_and_is_not_cached(
    openai_server, completion, tmp_path, reply
):
    openai_server.respond = lambda request: completion(reply)
    assert "no complete answer in 3 attempts" in failure(question=THREE, kind=LanguageModelError)
    assert len(openai_server.requests) == 3
    assert not list(tmp_path.rglob("*.json"))


def test_a_refused_key_is_tried_once_and_never_quoted(openai_server):
    openai_server.script = [(401, {"error": {"message": "Incorrect key: sk-***5ecret-openai"}})]
    assert "OPENAI_API_KEY" in failure()
    assert len(openai_server.requests) == 1


def test_other_errors_give_the_servers_reason_without_the_key(openai_server):
    message = f"no such model\nfor {os.environ['OPENAI_API_KEY']}"
    openai_server.script = [(404, {"error": {"message": message}})]
    assert failure().endswith("error 404: no such model for [key]")


@pytest.mark.parametrize("status", [429, 503])
def test_a_passing_overload_is_waited_out(openai_server, status):
    openai_server.script = [(status, {"error": {"message": "busy"}}, SOON)] * 2
    assert ask(OpenAIModel(), [ONE]) == [{"label": "name label"}]


def test_after_a_lasting_rate_limit_a_rerun_asks_only_what_is_left(openai_server, completion):
    limited = (429, {"error": {"message": "quota"}}, SOON)
    openai_server.script = [completion('{"label": "kept"}'), limited, limited]
    with pytest.raises(SetupError, match=r"rate limit.*quota"):
        ask(OpenAIModel(concurrency=1, retries=1), [ONE, THREE])
    assert ask(OpenAIModel(), [ONE, THREE])[0] == {"label": "kept"}
    assert len(openai_server.requests) == 4


def test_a_silent_server_times_out(openai_server):
    release = threading.Event()
    openai_server.respond = lambda request: release.wait(20) and None
    assert "no reply within 0.2 s" in failure(OpenAIModel(timeout=0.2, retries=0))
    release.set()


def test_a_lost_connection_is_named(openai_server):
    openai_server.script = [None]
    assert "cannot connect" in failure(OpenAIModel(retries=0))


@pytest.mark.parametrize("body", [b"<html>Sign in</html>", b'{"choices": [{"mess', b"[]", b""])
def test_a_reply_that_is_no_completion_is_named(openai_server, body):
    openai_server.script = [(200, body)]
    assert "no chat completion" in failure()


def test_a_reply_without_choices_is_asked_for_again(openai_server):
    openai_server.script = [(200, {"choices": []})]
    assert ask(OpenAIModel(), [ONE]) == [{"label": "name label"}]


def test_a_refusal_is_named(openai_server, completion):
    openai_server.script = [completion(None, refusal="No.")]
    assert "declined" in failure(kind=LanguageModelError)


def test_a_question_that_is_too_long_is_no_fault_of_the_set_up(openai_server):
    openai_server.script = [(400, {"error": {"message": "context length exceeded"}})]
    assert "context length" in failure(kind=LanguageModelError)


def test_an_option_that_the_model_rejects_is_left_out_from_then_on(openai_server):
    error = {"message": "Unsupported value: 'temperature'", "param": "temperature"}
    openai_server.script = [(400, {"error": error})]
    ask(OpenAIModel(concurrency=1), [ONE, THREE])
    assert ["temperature" in r.json for r in openai_server.requests] == [True, False, False]


def test_only_openai_itself_needs_a_key(openai_server, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    assert ask(OpenAIModel(), [ONE])
    monkeypatch.setattr(openai_model, "OPENAI_URL", os.environ["OPENAI_BASE_URL"])
    assert "OPENAI_API_KEY is not set" in failure(question=THREE)
    assert len(openai_server.requests) == 1


def test_a_badly_pasted_key_is_trimmed_or_refused_unquoted(openai_server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-5ecret\r\n")
    ask(OpenAIModel(), [ONE])
    assert openai_server.requests[0].headers["authorization"] == "Bearer sk-5ecret"
    monkeypatch.setenv("OPENAI_API_KEY", "“sk-5ecret”")
    assert "OPENAI_API_KEY" in failure(question=THREE)


@pytest.mark.parametrize(
    ("words", "context", "is_cut"), [(300, 128, True), (1020, 1024, True), (1020, 2048, False)]
)
def test_a_server_that_drops_the_start_is_noticed(
    openai_server, completion, words, context, is_cut
):
    def like_ollama(request):
        """Counts a token for each word, and drops whole turns and then words from the start."""
        sizes = [len(message["content"].split()) for message in request.json["messages"]]
        while len(sizes) > 1 and sum(sizes) > context:
            sizes.pop(0)
        status, body = completion('{"label": "x"}')
        return status, body | {"usage": {"prompt_tokens": min(sum(sizes), context)}}

    openai_server.respond = like_ollama
    question = Question(("instructions " * 20, "example", "word " * words), ("label",))
    if not is_cut:
        assert ask(OpenAIModel(), [question]) == [{"label": "x"}]
        return
    for _ in range(2):  # the second time shows that nothing was cached
        with pytest.raises(LanguageModelError, match=r"dropped its start.*OLLAMA_CONTEXT_LENGTH"):
            ask(OpenAIModel(), [question])
