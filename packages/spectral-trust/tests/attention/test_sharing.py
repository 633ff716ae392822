"""A shared beginning is computed once, and every example still gets its own attention."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from spectral_trust.attention import SharedPrefixes, capture
from spectral_trust.attention.trials import TESTED_TYPES, _reading_fault
from spectral_trust.models import Example
from spectral_trust.models.anatomy import Anatomy
from spectral_trust.models.prefixes import shared_segments

CLOSE = {"atol": 3e-5, "rtol": 1e-4}
SMALL = {"num_key_value_heads": 2, "head_dim": 8, "num_hidden_layers": 2}
EXPERTS = {"num_experts": 2, "num_local_experts": 2, "moe_intermediate_size": 16}
OWN_TESTS = {"gemma3_text": "gemma3", "gpt2": "gpt2", "gptj": "gptj", "gpt_neox": "gpt_neox"}


def tokens(length, seed):
    return torch.randint(2, 250, (length,), generator=torch.Generator().manual_seed(seed)).tolist()


def tree():
    """Five examples in no order: all have a system prompt, and two pairs have a passage too."""
    system, passages = tokens(9, 0), [tokens(20, 1), tokens(11, 2), []]
    own = [(0, 7, 4), (1, 3, 3), (2, 30, 6), (0, 5, 2), (1, 12, 9)]
    texts = [([*system, *passages[p], *tokens(n, 10 + n)], rows) for p, n, rows in own]
    return [Example(ids, range(len(ids) - rows, len(ids))) for ids, rows in texts]


def counting(model):
    counts = []
    model.get_input_embeddings().register_forward_pre_hook(lambda _, x: counts.append(x[0].numel()))
    return counts


def assert_same_as_alone(model, examples, batch_size, close=CLOSE, **options):
    """Returns how many tokens the model was given."""
    shared, found, counts = SharedPrefixes(model, examples), {}, counting(model)
    for batch in shared.batches(batch_size):
        layers, chosen = [], [examples[index] for index in batch]
        final = capture(model, chosen, layers.append, prefixes=shared, **options)
        found |= {index: (place, layers, final) for place, index in enumerate(batch)}
    total = sum(counts)
    assert sorted(found) == list(range(len(examples)))
    assert not any(branch.layers for example in examples for branch in shared.path(example))
    for index, (place, layers, final) in found.items():
        alone = []
        last = capture(model, [examples[index]], alone.append, **options)
        pairs = [(final, last)]
        for ours, theirs in zip(layers, alone, strict=True):
            pairs += list(zip(vars(ours).values(), vars(theirs).values(), strict=True))[1:]
            assert_close(ours.rows[place].sum(), theirs.rows.sum(), **close)  # zero where padded
        for ours, theirs in pairs:
            assert (ours is None) == (theirs is None)
            if ours is not None:
                assert_close(ours[place][tuple(map(slice, theirs.shape[1:]))], theirs[0], **close)
    return total


@pytest.mark.parametrize("kind", TESTED_TYPES)
def test_each_listed_architecture_computes_every_distinct_token_once(kind, build_model):
    particular = {} if kind in (*OWN_TESTS, "opt") else SMALL | {"sliding_window": 5}
    if "moe" in kind:
        particular |= EXPERTS | {"num_experts_per_tok": 2, "shared_expert_intermediate_size": 16}
    model = build_model(OWN_TESTS.get(kind, kind), **particular)
    assert not _reading_fault(model)
    computed = assert_same_as_alone(model, tree(), 3, hidden=True)
    if kind == "gptj" and not Anatomy.of(model).pluggable:
        pytest.skip("in this transformers, GPT-J has attention code of its own")
    assert computed == 9 + 20 + 11 + 57


@pytest.mark.parametrize("name", ["llama", "gemma2", "gpt_oss"])
@pytest.mark.parametrize("batch_size", [1, 8])
@pytest.mark.parametrize(
    "options",
    [
        {"column_sums": True},
        {"mean_heads": True, "layers": [1]},
        {"layers": [0, 1], "all_hidden": [1], "column_sums": True},
    ],
    ids=["sums", "mean", "states"],
)
def test_every_option_holds_within_and_across_batches(
    name, batch_size, options, build_model, monkeypatch
):
    monkeypatch.setattr("spectral_trust.attention.scores._CPU_CHUNK", 1)  # several chunks
    assert assert_same_as_alone(build_model(name), tree(), batch_size, **options) == 97


@pytest.mark.parametrize("name", ["llama", "mistral"])
@pytest.mark.parametrize("padding", [0, 2000, 1 << 30])
@pytest.mark.parametrize("column_sums", [False, True])
def test_runs_of_any_shapes_may_share_a_call(name, padding, column_sums, build_model, monkeypatch):
    monkeypatch.setattr("spectral_trust.attention.runs._CPU_PADDING", padding)
    monkeypatch.setattr("spectral_trust.attention.scores._MOST_CPU_ROWS", 7)  # several chunks
    alone = [Example(tokens(n, n), range(n - rows, n)) for n, rows in [(41, 1), (6, 5), (3, 3)]]
    computed = assert_same_as_alone(build_model(name), tree() + alone, 8, column_sums=column_sums)
    assert computed == 97 + 50


@pytest.mark.parametrize("name", ["qwen3_5", "lfm2", "falcon_alibi", "llama4", "bloom"])
def test_recurrent_layers_and_other_position_codes_stay_right(name, build_model):
    assert_same_as_alone(build_model(name), tree(), 8, column_sums=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_model_whose_positions_start_elsewhere_shares_nothing(dtype, build_model):
    model, examples = build_model("roberta", is_decoder=True).to(dtype), tree()
    assert not SharedPrefixes(model, examples).path(examples[0])


@pytest.mark.parametrize("name", ["stablelm", "glm4"])
def test_an_unlisted_architecture_shares_once_it_has_been_tried(name, build_model):
    model = build_model(name, **SMALL)
    capture(model, tree(), id)
    assert assert_same_as_alone(model, tree(), 3, hidden=True) == 97


def test_a_prefix_is_not_shared_across_the_length_where_longrope_switches(build_model):
    factors = {"short_factor": [1.0] * 4, "long_factor": [4.0] * 4, "rope_type": "longrope"}
    model = build_model("phi3", rope_parameters=factors, original_max_position_embeddings=33)
    assert_same_as_alone(model, tree(), 8)


def test_a_failed_batch_leaves_no_half_computed_prefix(build_model):
    def fail(layer):
        if layer.layer == 1:
            raise MemoryError

    model, examples = build_model("llama"), tree()
    shared = SharedPrefixes(model, examples)
    with pytest.raises(MemoryError):
        capture(model, examples[:1], fail, prefixes=shared)
    found = capture(model, examples[3:4], id, prefixes=shared)
    assert_close(found, capture(model, examples[3:4], id), **CLOSE)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.lists(st.integers(0, 1), min_size=1, max_size=6), min_size=1, max_size=9))
def test_segments_hold_only_what_their_members_share(short):
    sequences = [[token for token in sequence for _ in range(5)] for sequence in short]
    covered = [0] * len(sequences)
    for segment in shared_segments(sequences):
        assert len({tuple(sequences[i][: segment.stop]) for i in segment.members}) == 1
        for index in segment.members:
            assert covered[index] == segment.start
            covered[index] = segment.stop


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@pytest.mark.parametrize("name", ["llama", "gemma2", "mistral"])
@pytest.mark.parametrize("column_sums", [False, True])
@pytest.mark.parametrize(
    ("dtype", "error"), [(torch.float32, 1e-3), (torch.bfloat16, 0.3)], ids=str
)
def test_cuda_shares_prefixes_too(name, column_sums, dtype, error, build_model):
    model, close = build_model(name).to("cuda", dtype), {"atol": error, "rtol": error}
    assert assert_same_as_alone(model, tree(), 3, close, column_sums=column_sums) == 97
