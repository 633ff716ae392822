"""The host must not hold up a GPU. Calls and waits are counted, and nothing is timed."""

import threading

import pytest
import torch

from spectral_trust.transfers import to_device, to_host
from tools.benchmark import torch_calls
from tools.benchmark.counting import counted


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("SPECTRAL_TRUST_CACHE", str(tmp_path / "cache"))


@pytest.mark.parametrize(
    ("work", "waits", "mixed"),
    [
        (lambda x: x.sum().item(), 1, 0),
        (lambda x: bool(x.any()), 1, 0),
        (lambda x: x.tolist(), 1, 0),
        (lambda x: x[x > 0], 1, 0),
        (lambda x: x[torch.arange(2)], 1, 0),
        (lambda x: x.new_tensor([1.0]), 1, 0),
        (lambda x: torch.ones(2).to(x.device), 1, 0),
        (lambda x: [part.tolist() for part in to_host([x, x + 1])], 1, 0),
        (lambda x: x + to_device([1.0, 2.0], x.device), 0, 0),
        (lambda x: x + torch.ones(2), 0, 1),
    ],
)
def test_the_counter_sees_each_kind_of_wait_in_any_thread(work, waits, mixed):
    with counted() as counts:
        thread = threading.Thread(target=work, args=[torch.ones(2, device=torch.device("cpu"))])
        thread.start()
        thread.join()
    assert (counts.waits.total(), counts.mixed.total()) == (waits, mixed)


@pytest.mark.slow
@pytest.mark.parametrize("per_context", [1, 4])
def test_features_of_16_layers_of_32_heads_take_at_most_275_calls_a_row(per_context):
    rows = torch_calls.made_up_rows(32, per_context, context_words=(40, 160))
    model, tokenizer = torch_calls.narrow_llama(2000), torch_calls.word_tokenizer()
    assert torch_calls.count_features(rows, model, tokenizer).calls.total() <= 275 * len(rows)


@pytest.mark.parametrize("kind", ["probes", "words", "entailment"])
def test_more_rows_in_a_batch_cost_no_more_waits(kind, tmp_path):
    model, detector = torch_calls.narrow_llama(2000, 4, 4), torch_calls.narrow_detector(tmp_path, 2)
    load = torch_calls.readers(model, torch_calls.word_tokenizer(), detector)[kind]
    rows = [
        row | {"response": "the license is free ."}
        for row in torch_calls.made_up_rows(2, 1, (20, 30))
    ]
    _, few, many = (torch_calls.count_reading(rows * copies, load) for copies in (1, 2, 8))
    assert 0 < many.waits.total() <= few.waits.total()
    assert not many.mixed
