"""The linear model against interventions on the Hugging Face model itself."""

from contextlib import ExitStack
from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from graph_skel.models.layouts import MODEL_TYPES, read_transformer
from graph_skel.tracing.frozen import ablation
from graph_skel.tracing.frozen.attribution import direct_effects
from graph_skel.tracing.frozen.candidates import choose_neurons, eligible_neurons, total_effects
from graph_skel.tracing.frozen.carriers import Carriers
from graph_skel.tracing.frozen.linear import linearise

IDS = [0, 9, 31, 5, 17, 9]
LOGITS = torch.tensor([7, 12])
CASES = [(name, {}) for name in MODEL_TYPES] + [
    ("llama", {"attention_bias": True, "mlp_bias": True}),
    ("gpt_neox", {"use_parallel_residual": False, "attention_bias": False}),
]


class Frozen:
    """The model's own forward pass, with queries, keys, norm scales and gates as on `IDS`."""

    def __init__(self, network):
        self.network, self.first = network, {}
        self.activations, self.logits = self.run()

    def run(self, edit=lambda layer, activations: activations, drop_token=None):
        """Neurons as recomputed, and centred logits. ``edit`` gives what later layers receive."""
        recomputed, linear_parts = [], []

        def first(name, value):
            return self.first.setdefault(name, value.clone())

        def hook(name, module, inputs, output):
            if name.endswith(("q_proj", "k_proj")):
                return first(name, output)
            if name.endswith("c_attn"):
                split = 2 * output.shape[-1] // 3
                return torch.cat([first(name, output)[..., :split], output[..., split:]], -1)
            if name.endswith("query_key_value"):  # each head has its three parts in turn
                old, new = (x.unflatten(-1, (4, 3, -1)) for x in (first(name, output), output))
                return torch.cat([old[..., :2, :], new[..., 2:, :]], -2).flatten(-3)
            if name.endswith(("c_fc", "up_proj", "dense_h_to_4h")):
                linear_parts.append(output / first(name, output))
            elif name.endswith(("wte", "embed_tokens", "embed_in")) and drop_token is not None:
                output[0, drop_token] = 0
            elif "Norm" in type(module).__name__:
                x, shift = inputs[0], getattr(module, "bias", 0)
                if isinstance(module, torch.nn.LayerNorm):
                    x = x - x.mean(-1, keepdim=True)
                eps = getattr(module, "eps", None) or module.variance_epsilon
                size = (x.square().mean(-1, keepdim=True) + eps).sqrt()
                return (output - shift) * size / first(name, size) + shift
            return output

        def neurons(name, inputs):
            recomputed.append((first(name, inputs[0]) * linear_parts[-1])[0])
            return edit(len(recomputed) - 1, recomputed[-1].clone())[None]

        with ExitStack() as stack:
            for name, module in self.network.base_model.named_modules():
                if name.endswith(("mlp.c_proj", "down_proj", "dense_4h_to_h")):
                    handle = module.register_forward_pre_hook(lambda _, i, n=name: neurons(n, i))
                else:
                    handle = module.register_forward_hook(lambda *a, n=name: hook(n, *a))
                stack.enter_context(handle)
            state = self.network.base_model(torch.tensor([IDS])).last_hidden_state[0, -1]
        logits = self.network.get_output_embeddings()(state)
        return torch.stack(recomputed), (logits - logits.mean())[LOGITS]


def frozen_model(network):
    transformer = read_transformer(network, len(IDS))
    return linearise(transformer, transformer.run(transformer.embed(IDS)[None]))


def directions(network):
    return network.lm_head.weight[LOGITS] - network.lm_head.weight.mean(0)


def attribute(network, count=30, batch_size=4):
    linear = frozen_model(network)
    strength, _ = total_effects(linear, directions(network), torch.ones(2))
    neurons = choose_neurons(
        strength * eligible_neurons(linear, True), 1, count, torch.zeros(0, 3).long()
    )
    return linear, direct_effects(linear, neurons, directions(network), batch_size=batch_size)


@pytest.fixture(scope="module", params=CASES, ids=lambda case: "-".join([case[0], *case[1]]))
def case(request, tiny_network):
    network = tiny_network(request.param[0], **request.param[1])
    return Frozen(network), *attribute(network)


def test_incoming_edges_and_bias_sum_to_each_value(case):
    frozen, _, attribution = case
    values = torch.cat([frozen.activations[attribution.neurons.unbind(1)], frozen.logits])
    assert_close(attribution.weights.sum(1) + attribution.biases, values, rtol=0, atol=1e-4)
    assert_close(attribution.values, values, rtol=0, atol=1e-4)


def test_an_edge_is_the_direct_effect_of_removing_its_source(case):
    frozen, _, attribution = case
    chosen, count = attribution.neurons.unbind(1), len(attribution.neurons)

    def drop(held, token=None):
        activations, logits = frozen.run(lambda layer, _: held[layer], token)
        return attribution.values - torch.cat([activations[chosen], logits])

    for column in range(0, count, 6):
        held = frozen.activations.clone()
        held[tuple(attribution.neurons[column])] = 0
        assert_close(attribution.weights[:, column], drop(held), rtol=0, atol=1e-4)
    for layer, position in [(0, 2), (1, 5)]:
        held = frozen.activations.clone()
        held[layer, position] = 0
        held[chosen] = frozen.activations[chosen]
        column = count + layer * len(IDS) + position
        assert_close(attribution.weights[:, column], drop(held), rtol=0, atol=1e-4)
    for position in (1, 5):
        effects = drop(frozen.activations, position)
        assert_close(attribution.weights[:, position - len(IDS)], effects, rtol=0, atol=1e-4)


def test_an_extended_embedding_is_removed_together_with_its_first_mlp(case):
    frozen, _, plain = case
    extended, chosen = replace(plain, weights=plain.weights.clone()), plain.neurons.unbind(1)
    extended.extend_embeddings()
    held = frozen.activations.clone()
    held[0, 2] = 0
    held[chosen] = frozen.activations[chosen]
    activations, logits = frozen.run(lambda layer, _: held[layer], drop_token=2)
    effects = plain.values - torch.cat([activations[chosen], logits])
    assert_close(extended.weights[:, 2 - len(IDS)], effects, rtol=0, atol=1e-4)
    assert_close(extended.weights.sum(1), plain.weights.sum(1), rtol=0, atol=1e-4)


def test_a_prediction_is_the_ablation_of_the_frozen_model(case):
    frozen, linear, attribution = case
    sets = [attribution.neurons[:1], attribution.neurons[::3], attribution.neurons]
    expected = []
    for neurons in sets:
        mask = torch.ones_like(frozen.activations)
        mask[neurons.unbind(1)] = 0
        expected.append(frozen.run(lambda layer, a, m=mask: a * m[layer])[1][0] - frozen.logits[0])
    predicted = ablation.predicted_changes(linear, directions(frozen.network)[0], sets)
    assert_close(predicted, torch.stack(expected), rtol=0, atol=1e-4)
    _, effects = total_effects(linear, directions(frozen.network), torch.ones(2))
    assert_close(-effects[tuple(sets[0][0])], expected[0], rtol=0, atol=1e-4)


@pytest.mark.parametrize("extended", [False, True])
def test_the_heads_parts_add_up_to_each_link_between_positions(case, extended, monkeypatch):
    frozen, linear, plain = case
    monkeypatch.setattr("graph_skel.tracing.frozen.carriers.CARRIERS_SHOWN", 12)
    neurons, length = plain.neurons, len(IDS)
    carriers = Carriers(linear, neurons, len(plain.weights), extended)
    found = direct_effects(
        linear, neurons, directions(frozen.network), carriers=carriers, batch_size=4
    )
    if extended:
        found.extend_embeddings()
    targets = torch.cat([neurons[:, 1], torch.tensor([length - 1] * 2)])
    sources = torch.cat([neurons[:, 1], torch.arange(length).repeat(4)])
    rows, columns = found.weights.nonzero().unbind(1)
    sums = torch.tensor([sum(part for *_, part in heads) for heads in carriers.of(rows, columns)])
    crossing = targets[rows] > sources[columns]
    assert crossing.sum() > 100
    assert_close(sums, found.weights[rows, columns] * crossing, rtol=0, atol=1e-4)


def test_the_only_head_that_writes_is_the_carrier(tiny_network):
    network = tiny_network("llama")
    for layer, block in enumerate(network.model.layers):
        by_head = block.self_attn.o_proj.weight.view(24, 4, 8)
        by_head[:, [head for head in range(4) if (layer, head) != (1, 2)]] = 0
    linear, plain = attribute(network)
    carriers = Carriers(linear, plain.neurons, len(plain.weights), extended=False)
    found = direct_effects(linear, plain.neurons, directions(network), carriers=carriers)
    named = carriers.of(*found.weights.nonzero().unbind(1))
    assert {(layer, head) for heads in named for layer, head, _ in heads} == {(1, 2)}


def test_random_neurons_match_in_place_and_size_and_are_others():
    activations = torch.randn(2, 3, 2000, generator=torch.Generator().manual_seed(0))
    neurons = torch.tensor(
        [[layer, 1 + index % 2, index] for layer in (0, 1) for index in range(9)]
    )
    generator = torch.Generator().manual_seed(0)
    first, second = (ablation.matched_neurons(activations, neurons, generator) for _ in range(2))
    assert first[:, :2].equal(neurons[:, :2])
    assert len(torch.cat([first, neurons]).unique(dim=0)) == 2 * len(neurons)
    sizes = [activations[rows.unbind(1)].abs() for rows in (first, neurons)]
    assert_close(*sizes, rtol=0.1, atol=0.01)
    assert not first.equal(second)


def test_first_layer_and_background_neurons_are_left_out_unless_asked_for(tiny_network):
    linear = frozen_model(tiny_network("gpt2"))
    assert eligible_neurons(linear, True).sum() == linear.activations[:, 1:].numel()
    layers, positions, indices = eligible_neurons(linear, False).nonzero().unbind(1)
    assert layers.unique().tolist() == [1, 2]
    on_start = linear.activations[layers, 0, indices]
    assert (on_start / linear.activations[layers, positions, indices] < 0.5).all()
