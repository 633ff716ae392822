from contextlib import ExitStack

import pytest

WORDS = ["<|endoftext|>", "<b>&", "café", "東京", *(f"w{number}" for number in range(60))]


@pytest.fixture(scope="session")
def tiny_network():
    """``tiny_network(model_type, **config)``: random weights, biases and norm gains included."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    def build(model_type, **overrides):
        sizes = {
            "vocab_size": len(WORDS),
            "bos_token_id": 0,
            "eos_token_id": 0,
            "pad_token_id": None,
        }
        sizes |= {"hidden_size": 24, "num_attention_heads": 4, "num_hidden_layers": 3}
        if model_type == "gpt_neox":
            sizes |= {"intermediate_size": 80, "hidden_size": 32, "rotary_pct": 0.5}
        elif model_type != "gpt2":
            sizes |= {"intermediate_size": 80, "num_key_value_heads": 2, "head_dim": 8}
        if model_type in ("gemma2", "gemma3_text", "mistral", "ministral"):
            sizes |= {"sliding_window": 3}
        if model_type == "gemma2":
            sizes |= {"attn_logit_softcapping": 1.0}
        config = AutoConfig.for_model(model_type, **sizes | overrides)
        torch.manual_seed(0)
        network = AutoModelForCausalLM.from_config(config, attn_implementation="eager")
        for parameter in network.requires_grad_(False).parameters():
            parameter += 0.2 * torch.randn_like(parameter)
        return network.eval()

    return build


@pytest.fixture(scope="session")
def tokenizer():
    """Of whole words."""
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    words = Tokenizer(models.WordLevel({w: i for i, w in enumerate(WORDS)}, unk_token="w59"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return PreTrainedTokenizerFast(tokenizer_object=words, bos_token=WORDS[0], unk_token="w59")


@pytest.fixture(scope="session")
def save_model(tiny_network, tokenizer, tmp_path_factory):
    """`tiny_network` in a folder, with its tokenizer."""

    def save(model_type, **overrides):
        folder = tmp_path_factory.mktemp("tiny model")
        tokenizer.save_pretrained(folder)
        tiny_network(model_type, **overrides).save_pretrained(folder)
        return str(folder)

    return save


@pytest.fixture(scope="session")
def model_folder(save_model):
    return save_model("llama")


@pytest.fixture(scope="session")
def tracer(model_folder):
    from graph_skel import Tracer

    return Tracer(model_folder, device="cpu")


@pytest.fixture(scope="session")
def hooked():
    """``hooked(network, ids, edit)``: transformers' own logits, and the heads' and neurons' values.

    ``edit(("head" or "neuron", layer), values)`` may change them, ``(positions, units, width)``.
    """
    import torch

    def run(network, ids, edit=lambda site, values: None):
        seen = {}

        def hook(site, inputs):
            units = network.config.num_attention_heads if site[0] == "head" else inputs.shape[-1]
            seen[site] = inputs[0].unflatten(-1, (units, -1))
            edit(site, seen[site])

        with ExitStack() as hooks:
            for name, module in network.named_modules():
                if name.endswith(("c_proj", "o_proj", "down_proj", "dense", "dense_4h_to_h")):
                    site = "neuron" if ".mlp." in name else "head", int(name.split(".")[2])
                    handle = module.register_forward_pre_hook(lambda _, x, s=site: hook(s, x[0]))
                    hooks.enter_context(handle)
            return network(torch.tensor([ids], device=network.device)).logits[0, -1], seen

    return run


@pytest.fixture(scope="session")
def patched(hooked):
    """``patched(network, ids, baseline_ids, target, against, kept, measure)``, by `hooked`.

    The scores of the prompt, of the baseline, with the `places` in ``kept`` removed, and alone.
    """

    def scores(network, ids, baseline_ids, target, against, kept, measure="logit"):
        (whole, _), (low, values) = hooked(network, ids), hooked(network, baseline_ids)
        shared = 0
        while ids[shared] == baseline_ids[shared] and shared < min(len(ids), len(baseline_ids)) - 1:
            shared += 1
        from_end = [max(shared, len(baseline_ids) - n) for n in range(len(ids) - shared, 0, -1)]
        other = {site: each[[*range(shared), *from_end]] for site, each in values.items()}

        def remove(site, values):
            for place in kept.get(site, ()):
                values[place] = other[site][place]

        def isolate(site, values):
            own = values.clone()
            if site != ("neuron", 0):
                values[:] = other[site]
            for place in kept.get(site, ()):
                values[place] = own[place]

        def score(logits):
            if measure == "logit":
                return logits[target].mean() - logits[against].mean()
            if measure == "probability":
                return logits.softmax(0)[target].sum() - logits.softmax(0)[against].sum()
            return whole.softmax(0) @ (logits.log_softmax(0) - whole.log_softmax(0))

        edited = (hooked(network, ids, edit)[0] for edit in (remove, isolate))
        return [float(score(logits)) for logits in (whole, low, *edited)]

    return scores


@pytest.fixture(scope="session")
def places():
    """``places(graph, nodes)``: by `hooked`'s site, positions and indices read from the ids."""

    def find(graph, nodes):
        found = {}
        for layer, unit, position in (graph.ids[node].split("_") for node in nodes):
            site = "head" if unit[0] == "h" else "neuron", int(layer)
            found.setdefault(site, []).append((int(position), int(unit.lstrip("h"))))
        return found

    return find
