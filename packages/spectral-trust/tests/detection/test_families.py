"""Each family against its formula, worked in float64 on the model's whole eager attention."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.sparse.csgraph import minimum_spanning_tree

from spectral_trust.errors import InputError, RowError
from spectral_trust.families.catalogue import FAMILIES
from spectral_trust.families.words import read_words
from spectral_trust.features import extraction, reduction
from spectral_trust.features.extraction import Extractor
from spectral_trust.features.questions import WordReader
from spectral_trust.jobs.batcher import Batcher
from spectral_trust.models.encoding import encode
from spectral_trust.tables.rows import Row

ROWS = [
    Row(1, "a", prompt="Oslo has 7 parks.\nWhich city?", response="It is Oslo, with 7."),
    Row(2, "b", prompt="Lima has 12 old parks.\nWhich one?", response="Lima 9"),
    Row(3, "c", prompt="Rome has 3 very old parks.\nHow many?", response="3"),
]


def spectrum(directed):
    weights = (directed + directed.T) / 2
    scale = weights.sum(1) ** -0.5
    return np.linalg.eigh(np.eye(len(weights)) - scale[:, None] * weights * scale)


def entropy(weights):
    shares = weights[weights > 1e-12] / weights.sum()
    return -shares @ np.log(shares)


def five_metrics(directed):
    values, n = spectrum(directed)[0], len(directed)
    upper = values[n // 2 :].sum() / values.sum()
    return [values[1], values[1] / values[-1], entropy(values) / np.log(n), upper, values[-1]]


def by_formula(a, start, words):
    """The per-head families of one head's attention ``a``."""
    total, within = len(a), a[start:, start:]
    answer = range(start, total)
    received = a.sum(0) / (total - np.arange(total))
    anchored = np.zeros((len(within) + 2,) * 2)
    anchored[2:] = np.column_stack([a[start:, 0], a[start:, 1:start].sum(1), within])
    distances = 1 - np.maximum(a, a.T)
    distances[:start, :start] = 1e-7  # SciPy takes anything much smaller for no edge
    keys, news = words.keys, words.news
    copied = [a[i - 1, :start][keys[:start] == keys[i]].sum() ** 0.5 for i in answer]
    means = [(a[i, :start].mean(), a[i, start : i + 1].mean()) for i in answer]
    return {
        "spectral": five_metrics(within),
        "anchored": five_metrics(anchored),
        "sink": np.sort(received)[::-1][:10],
        "lap_eigvals": np.sort(received - a.diagonal())[::-1][:10],
        "lookback": [np.mean([c / (c + g) for c, g in means])],
        "attention_score": [np.log(within.diagonal()).mean()],
        "topological": [minimum_spanning_tree(distances).sum() / len(within)],
        "relevance": [
            max(np.sqrt(a[start:] @ words.relevance) * news),
            max(np.sqrt(a[start - 1 : -1] @ (words.relevance * words.taken)) * news),
        ],
        "copying": [
            np.average(copied, weights=words.content),
            np.average(a[start:, 0] ** 0.5, weights=news),
        ],
    }


@pytest.fixture(scope="module")
def extracted(tiny_model, tiny_tokenizer):
    return Extractor(tiny_model, tiny_tokenizer, FAMILIES)(ROWS)


@pytest.mark.parametrize("index", [0, 1])
def test_every_family_follows_its_formula_in_a_padded_batch(
    index, extracted, build_model, tiny_tokenizer
):
    example = encode(
        tiny_tokenizer, replace(ROWS[index], question=ROWS[index].prompt.split("\n")[1])
    )
    start, ids = example.rows[0], torch.tensor(example.ids)
    model, states = build_model("llama", "eager"), []
    for block in model.model.layers:
        block.register_forward_hook(
            lambda _, __, out: states.append(out[0, start:].double().numpy())
        )
    with torch.no_grad():
        output = model(ids[None], output_attentions=True)
    attention = torch.cat(output.attentions).double().numpy()
    words = WordReader(tiny_tokenizer, last_line=False)(example, example.question)
    assert words.taken.any()

    heads = [by_formula(head, start, words) for layer in attention for head in layer]
    expected = {name: np.array([head[name] for head in heads]) for name in heads[0]}
    layered = expected["spectral"].reshape(3, 4, 5)
    expected["spectral"] = np.concatenate([layered, layered - layered[[0, 0, 1]]], -1)
    expected |= {"head_averaged": [], "hybrid_spectral": []}
    for layer, x in zip(attention.mean(1)[:, start:, start:], states, strict=True):
        (values, vectors), five = spectrum(layer), five_metrics(layer)
        masses = ((vectors.T @ x) ** 2).sum(1)
        energy, high = values @ masses, masses[int(0.9 * len(x)) :].sum() / masses.sum()
        expected["head_averaged"].append([five[0], values.mean(), five[2], five[3]])
        expected["hybrid_spectral"].append([energy, energy / (x**2).sum(), entropy(masses), high])
    expected["hidden_probe"] = [states[1].mean(0), states[2].mean(0)]
    choice = torch.distributions.Categorical(logits=output.logits[0, start - 1 : -1])
    log, spread = choice.log_prob(ids[start:]), choice.entropy()
    expected["log_probability"] = [log.mean(), log.min(), log[0], spread.mean(), spread.max()]
    expected["argument_probability"] = [log.sum(), log.sum()]  # with no call, it is one value
    counts = [start, len(ids) - start]
    expected["length"] = [counts, np.log(counts)]

    assert expected.keys() == FAMILIES.keys()
    for name, values in expected.items():
        found = extracted[index].features[name]
        np.testing.assert_allclose(found, np.ravel(values), 2e-4, 2e-5, err_msg=name)


def test_a_calls_probability_counts_its_values_alone(tiny_model, tiny_tokenizer):
    call = '<tool_call>{"name": "go", "arguments": {"to": "Bern", "days": 7}}</tool_call>'
    row = Row(1, "a", prompt="Oslo, 7 days", response=call, tools=[{"name": "go"}])
    example = encode(tiny_tokenizer, row)
    ids, start = torch.tensor(example.ids), example.rows[0]
    values = [[start + at for at in value] for value in example.values]
    assert [tiny_tokenizer.decode(ids[value]) for value in values] == ['"Bern"', "7"]
    with torch.no_grad():
        logits = tiny_model(ids[None]).logits[0]
    log = torch.distributions.Categorical(logits=logits.roll(1, 0)).log_prob(ids)
    each = [float(log[value].sum()) for value in values]
    [found] = Extractor(tiny_model, tiny_tokenizer, ["argument_probability"])([row])
    assert found.features["argument_probability"] == pytest.approx([sum(each), min(each)], 1e-4)


def test_a_token_that_the_model_rules_out_leaves_its_confidence_finite():
    logits = torch.tensor([[0.25, 0.75, 0.0]]).log() - 100
    found = reduction._log_and_entropy(logits, torch.tensor([1]))
    assert found[:, 0].tolist() == pytest.approx(
        [np.log(0.75), entropy(np.array([1, 3]))], abs=1e-5
    )


def test_an_answer_of_one_token_has_features_and_an_empty_spectrum(extracted):
    assert len(extracted[2].answer_ids) == 1
    assert not extracted[2].features["spectral"].any()
    assert extracted[2].features["anchored"].any()


def test_reducing_layer_by_layer_changes_nothing(
    extracted, tiny_model, tiny_tokenizer, monkeypatch
):
    monkeypatch.setattr(reduction, "_MOST_HELD", 0)
    again = Extractor(tiny_model, tiny_tokenizer, FAMILIES)(ROWS)[0]
    for name, values in extracted[0].features.items():
        np.testing.assert_allclose(again.features[name], values, 1e-4, 1e-5, err_msg=name)


@pytest.mark.parametrize(
    ("name", "layers"), [("gemma2", [0, 1, 2]), ("bloom", [0, 1, 2]), ("lfm2", [1, 3])]
)
def test_other_architectures_give_the_same_features_alone_and_in_a_batch(
    name, layers, build_model, tiny_tokenizer
):
    extract = Extractor(build_model(name), tiny_tokenizer, FAMILIES)
    together, [alone] = extract(ROWS)[1], extract(ROWS[1:2])
    assert together.layers == layers
    for family, values in alone.features.items():
        np.testing.assert_allclose(together.features[family], values, 1e-3, 1e-4, err_msg=family)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_cuda_gives_the_features_of_the_cpu(extracted, build_model, tiny_tokenizer):
    on_gpu = Extractor(build_model("llama").cuda(), tiny_tokenizer, FAMILIES)(ROWS)[0]
    for name, values in extracted[0].features.items():
        np.testing.assert_allclose(on_gpu.features[name], values, 1e-3, 1e-4, err_msg=name)


def test_news_are_first_uses_of_words_that_the_question_lacks():
    source = ["<s>", "Oslo", " has", " parks", ".", *[" x"] * 30, "Lima", "\n"]
    question = ["Who", " has", " parks", *["?"] * 8]
    answer = ["Parks", ":", " oslo", " Oslo", " Bern"]
    start = len(source) + len(question)
    words = read_words([*source, *question, *answer], start, range(len(source), start), start)
    assert (words.news == 1).tolist() == [False, False, True, False, True]
    assert np.flatnonzero(words.taken).tolist() == [1]
    assert words.relevance[1] == pytest.approx(1)
    assert words.relevance[35] == pytest.approx(np.exp(-31 / 12))
    assert not words.relevance[len(source) :].any()


def test_stored_token_ids_count_only_if_they_spell_the_response(tiny_model, tiny_tokenizer):
    ids = [1, *tiny_tokenizer("ab")["input_ids"]]
    rows = [Row(1, "a", prompt="Go", response=text, response_ids=ids) for text in ("ab", "cd")]
    kept, edited = Extractor(tiny_model, tiny_tokenizer, ["length"])(rows)
    assert [tiny_tokenizer.convert_ids_to_tokens(x.answer_ids) for x in (kept, edited)] == [
        ["<|start|>", "a", "b"],
        ["c", "d"],
    ]


def test_the_batch_is_halved_until_it_fits(extracted, tiny_model, tiny_tokenizer, monkeypatch):
    sizes, capture = [], extraction.capture

    def small_memory(model, examples, *args, **options):
        sizes.append(len(examples))
        if len(examples) > 2:
            raise torch.OutOfMemoryError
        return capture(model, examples, *args, **options)

    monkeypatch.setattr(extraction, "capture", small_memory)
    results = Extractor(tiny_model, tiny_tokenizer, ["sink"], Batcher(8))(ROWS[:1] * 16)
    assert sizes == [8, 4, *[2] * 8]
    np.testing.assert_allclose(results[-1].features["sink"], extracted[0].features["sink"], 1e-4)


def test_a_batch_size_of_zero_is_refused():
    with pytest.raises(InputError, match="batch_size is 0"):
        Batcher(0)


def test_a_row_on_which_the_model_overflows_costs_no_other(build_model, tiny_tokenizer):
    model = build_model("llama")
    model.model.embed_tokens.weight.data[tiny_tokenizer.convert_tokens_to_ids("9")] = torch.nan
    results = Extractor(model, tiny_tokenizer, ["spectral", "sink"])(ROWS)
    assert [isinstance(result, RowError) for result in results] == [False, True, False]
    assert str(results[1]) == "the model gave NaN or infinity"
