"""A tiny random DeBERTa in a folder, and a detector with a random head on it."""

import pytest
import torch

from spectral_trust import Detector, Scorer
from spectral_trust.entailment.deberta import MATRICES
from spectral_trust.entailment.head import EntailmentHead
from spectral_trust.entailment.loading import identify_encoder, load_encoder
from spectral_trust.entailment.network import Outputs
from spectral_trust.entailment.pairs import Cue
from spectral_trust.models.settings import ModelSettings

WIDTH = 32
WORDS = "the a is it of to in on and you can for was are be not with at days costs order".split()  # noqa: SIM905


@pytest.fixture(scope="session")
def deberta():
    """The model as transformers builds it. Distances over 8 share their embeddings."""
    from transformers import DebertaV2Config, DebertaV2ForSequenceClassification

    config = DebertaV2Config(
        vocab_size=400,
        hidden_size=WIDTH,
        pooler_hidden_size=WIDTH,
        intermediate_size=48,
        num_hidden_layers=3,
        num_attention_heads=4,
        relative_attention=True,
        position_buckets=16,
        norm_rel_ebd="layer_norm",
        share_att_key=True,
        pos_att_type=["p2c", "c2p"],
        position_biased_input=False,
        initializer_range=0.3,
    )
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        model = DebertaV2ForSequenceClassification(config).eval()
    return model.half().float()  # the published weights are in half precision too


@pytest.fixture(scope="session")
def deberta_dir(deberta, tmp_path_factory):
    from tokenizers import Tokenizer, models, pre_tokenizers

    folder = tmp_path_factory.mktemp("deberta")
    deberta.save_pretrained(folder)
    pieces = ["[PAD]", "[CLS]", "[SEP]", "[UNK]", "\u2581", *(f"\u2581{word}" for word in WORDS)]
    pieces += map(chr, range(33, 127))
    tokenizer = Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], unk_id=3))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


@pytest.fixture(scope="session")
def tiny_detector(deberta_dir):
    encoder, tokenizer = load_encoder(ModelSettings(str(deberta_dir), device="cpu"))
    with torch.random.fork_rng([]):
        torch.manual_seed(1)
        adapter = {}
        for name in MATRICES:
            outputs, inputs = getattr(encoder.layers[2], name).weight.shape
            adapter[f"2.{name}.in"] = torch.randn(2, inputs).div(8).half()
            adapter[f"2.{name}.out"] = torch.randn(outputs, 2).div(8).half()
        head = EntailmentHead(1, torch.randn(len(Cue), WIDTH), adapter, Outputs(2 * WIDTH))
    return Detector(identify_encoder(encoder, tokenizer), head)


@pytest.fixture(scope="session")
def tiny_scorer(tiny_detector):
    return Scorer.load(tiny_detector, device="cpu", dtype="float32")


@pytest.fixture(scope="session")
def shown(tiny_scorer):
    """``shown(**cells)`` gives the premise and the hypothesis of each sentence, as text."""
    from spectral_trust import read_exchange

    def texts(**cells):
        pairs = tiny_scorer.reader.prepare(read_exchange(cells)).pairs
        spelled = ("".join(map(tiny_scorer.tokenizer.id_to_token, p.ids[1:-1])) for p in pairs)
        return [[part.replace("\u2581", " ").strip() for part in s.split("[SEP]")] for s in spelled]

    return texts
