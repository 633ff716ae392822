import json
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from graph_skel.errors import SetupError
from graph_skel.llm import LanguageModelError, LocalModel, OpenAIModel, Question, ask

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTIONS = [
    Question(("Group these features, of which there are many.",), ("0", "1", "2", "10")),
    Question(("Name it.",), ("label",)),
    Question(("One.", '{"label": "a"}', "Two."), ("0", "1")),
]


@pytest.fixture(scope="module")
def random_model(tmp_path_factory):
    """Random weights over bytes: left alone, it would write anything but JSON."""
    import torch
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    core = Tokenizer(models.BPE({letter: i for i, letter in enumerate(letters)}, []))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<end>")
    tokenizer.chat_template = "{% for m in messages %}{{ m.content }}<end>{% endfor %}"
    config = LlamaConfig(
        vocab_size=300,
        hidden_size=32,
        intermediate_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        max_position_embeddings=1024,
        initializer_range=0.5,
    )
    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("model")
    LlamaForCausalLM(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_even_random_weights_answer_at_once_and_alike_in_any_batch(random_model, device):
    import torch

    from graph_skel.llm.asking import read_names

    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    questions = [*QUESTIONS, Question(("longer than one chunk " * 30,), ("label",))]
    replies = dict(LocalModel(random_model, device=device).replies(questions))
    assert replies == dict(LocalModel(random_model, device=device, batch_size=1).replies(questions))
    assert len(set(replies.values())) == len(questions)
    for question, reply in zip(questions, replies.values(), strict=True):
        assert tuple(json.loads(reply)) == tuple(read_names(reply, question.keys)) == question.keys


def test_a_cached_answer_loads_no_model(random_model, monkeypatch):
    first = ask(LocalModel(random_model), QUESTIONS[1:2])
    monkeypatch.delattr(LocalModel, "_decoder")
    assert ask(LocalModel(random_model), QUESTIONS[1:2]) == first


def test_a_question_past_the_context_is_refused(random_model):
    with pytest.raises(LanguageModelError, match="reads 1024"):
        ask(LocalModel(random_model), [Question(("x" * 1020,), ("label",))])


def test_a_folder_without_a_model_is_one_line(tmp_path):
    with pytest.raises(SetupError, match=r"^cannot load .*$"):
        ask(LocalModel(str(tmp_path)), QUESTIONS)


@pytest.fixture
def cities(make_graph):
    labels = ["Dallas", "Dallas", "capital cities"]
    nodes = {f"F{i}": {"clerp": label, "ctx_idx": i // 2} for i, label in enumerate(labels)}
    links = [link for name in nodes for link in (("E", name, 1), (name, "L", 1))]
    return make_graph(links, nodes, metadata={"prompt_tokens": ["Dallas", " capital"]})


@pytest.mark.slow
def test_a_small_model_gives_a_sensible_partition(cities):
    import numpy as np

    from graph_skel.grouping.methods.llm import LLMGrouping

    groups = LLMGrouping(LocalModel(SMALL_MODEL))(cities, np.arange(5), np.ones(5))
    assert sorted(group.members for group in groups) == [(0, 1), (2,), (3,), (4,)]


@pytest.fixture
def real_server(monkeypatch, tmp_path):
    import httpx

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    program = Path(sys.executable).with_name("transformers")
    flags = f"serve {SMALL_MODEL} --host 127.0.0.1 --port {port} --device cpu --dtype float32"
    log = tmp_path / "server.log"
    with log.open("w") as output:
        server = subprocess.Popen([program, *flags.split()], stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + 300
        while f"127.0.0.1:{port}" not in log.read_text():
            assert server.poll() is None, log.read_text()
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.2)
        transport = httpx.HTTPTransport(retries=8)
        with httpx.Client(transport=transport, timeout=60) as client:
            client.get(f"http://127.0.0.1:{port}/health").raise_for_status()
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{port}/v1")
        monkeypatch.delenv("OPENAI_API_KEY")
        yield
    finally:
        server.terminate()
        server.wait(60)


@pytest.mark.slow
@pytest.mark.usefixtures("real_server")
def test_the_client_works_with_a_real_server_that_ignores_schemas(cities):
    import numpy as np

    from graph_skel.grouping.methods.llm import LLMGrouping
    from graph_skel.labels.asking import umbrella_terms

    model = OpenAIModel(SMALL_MODEL, max_tokens=32)
    (name,) = umbrella_terms(cities, [[0, 2]], model)
    assert "dallas" in name.lower() or "cit" in name.lower()
    groups = LLMGrouping(model)(cities, np.arange(5), np.ones(5))
    assert sorted(node for group in groups for node in group.members) == list(range(5))
    with pytest.raises(LanguageModelError, match="no complete answer"):
        ask(OpenAIModel(SMALL_MODEL, max_tokens=1), QUESTIONS[1:2])
