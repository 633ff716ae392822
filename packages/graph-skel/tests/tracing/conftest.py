import pytest

WORDS = ["<|endoftext|>", "<b>&", "café", "東京", *(f"w{number}" for number in range(60))]


@pytest.fixture(scope="session")
def tiny_network():
    """``tiny_network(model_type, **config)``: random weights, biases and norm gains included."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    def build(model_type, **overrides):
        sizes = {"vocab_size": len(WORDS), "bos_token_id": 0, "eos_token_id": 0}
        sizes |= {"hidden_size": 24, "num_attention_heads": 4, "num_hidden_layers": 3}
        if model_type != "gpt2":
            sizes |= {"intermediate_size": 80, "num_key_value_heads": 2, "head_dim": 8}
        if model_type.startswith("gemma") and model_type != "gemma":
            sizes |= {"sliding_window": 3}
        config = AutoConfig.for_model(model_type, **sizes | overrides)
        torch.manual_seed(0)
        network = AutoModelForCausalLM.from_config(config, attn_implementation="eager")
        for parameter in network.requires_grad_(False).parameters():
            parameter += 0.2 * torch.randn_like(parameter)
        return network.eval()

    return build


@pytest.fixture(scope="session")
def save_model(tiny_network, tmp_path_factory):
    """`tiny_network` in a folder, with a tokenizer of whole words."""
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    def save(model_type, **overrides):
        folder = tmp_path_factory.mktemp("tiny model")
        words = Tokenizer(models.WordLevel({w: i for i, w in enumerate(WORDS)}, unk_token="w59"))
        words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
        PreTrainedTokenizerFast(tokenizer_object=words, bos_token=WORDS[0]).save_pretrained(folder)
        tiny_network(model_type, **overrides).save_pretrained(folder)
        return str(folder)

    return save


@pytest.fixture(scope="session")
def model_folder(save_model):
    return save_model("llama")


@pytest.fixture(scope="session")
def model(model_folder):
    from graph_skel.tracing.models import load_model

    return load_model(model_folder, "cpu")
