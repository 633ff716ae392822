"""Print the torch calls and the waits for the device that a row costs. They need no GPU.

python -m tools.benchmark.torch_calls [TABLE ...] [--tokenizer NAME] [--lines]
"""

import argparse
import json
import random
import tempfile
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path

import tokenizers
import torch
import transformers

from spectral_trust import Detector, ModelSettings, Scorer, extract_features, read_exchange
from spectral_trust.entailment.head import EntailmentHead
from spectral_trust.entailment.loading import identify_encoder, load_encoder
from spectral_trust.entailment.network import Outputs
from spectral_trust.entailment.pairs import Cue
from spectral_trust.families.catalogue import DEFAULT_FAMILIES
from spectral_trust.features.extraction import Extractor
from spectral_trust.jobs.batcher import Batcher
from spectral_trust.probes.reader import AnswerReader
from spectral_trust.words.reader import ResponseReader
from tools.benchmark.attention import TEXT
from tools.benchmark.counting import Counts, counted, put_on_device

BATCH_SIZE, ROWS, GOAL = 32, 64, 275
WORDS = [word for word in TEXT.split() if word.isalpha()]
VOCABULARY = ["[PAD]", "[CLS]", "[SEP]", "[UNK]", ".", "?", *sorted(set(WORDS))]


def made_up_rows(
    count: int, per_context: int, context_words: tuple = (60, 260), answer_words: tuple = (3, 40)
) -> list[dict]:
    """Rows in the words of the licence, with questions of 6 to 16."""
    draw = random.Random(0)

    def text(fewest: int, most: int) -> str:
        words = draw.choices(WORDS, k=draw.randint(fewest, most))
        return " ".join(word + " ." * (at % 15 == 14) for at, word in enumerate(words))

    contexts = [text(*context_words) for _ in range(0, count, per_context)]
    return [
        {
            "context": contexts[row // per_context],
            "question": text(6, 16) + " ?",
            "response": text(*answer_words),
        }
        for row in range(count)
    ]


@cache
def word_tokenizer():
    """One token for each word."""
    numbers = {word: number for number, word in enumerate(VOCABULARY)}
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel(numbers, "[UNK]"))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="[SEP]")


def narrow_llama(vocabulary: int = 32_000, layers: int = 16, heads: int = 32):
    """Random weights, large enough for attention to be far from uniform."""
    config = transformers.LlamaConfig(
        vocab_size=vocabulary,
        hidden_size=4 * heads,
        intermediate_size=8 * heads,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        num_key_value_heads=heads // 4,
        max_position_embeddings=8192,
        initializer_range=0.15,
    )
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        model = transformers.LlamaForCausalLM(config).eval()
    put_on_device([*model.parameters(), *model.buffers()])
    return model


def narrow_detector(folder: Path, layers: int = 24) -> Detector:
    """A random entailment head, on a random DeBERTa that is saved in ``folder``."""
    config = transformers.DebertaV2Config(
        vocab_size=len(VOCABULARY),
        **{"hidden_size": 16, "pooler_hidden_size": 16, "intermediate_size": 16},
        **{"num_hidden_layers": layers, "num_attention_heads": 2, "position_buckets": 16},
        **{"relative_attention": True, "share_att_key": True, "norm_rel_ebd": "layer_norm"},
    )
    transformers.AutoModelForSequenceClassification.from_config(config).save_pretrained(folder)
    pieces = [*VOCABULARY[:4], *(f"\u2581{word}" for word in VOCABULARY[4:])]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.Unigram([(p, -1.0) for p in pieces], 3))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    tokenizer.save(str(folder / "tokenizer.json"))
    identity = identify_encoder(*load_encoder(ModelSettings(str(folder), device="cpu")))
    return Detector(identity, EntailmentHead(1, torch.randn(len(Cue), 16), {}, Outputs(32)))


def count_features(rows: Sequence[dict], model, tokenizer) -> Counts:
    """For ``features`` with its default families, from the moment that the model is loaded."""
    with tempfile.TemporaryDirectory() as folder, counted() as counts:

        def progress(done: int, _: int) -> None:
            if not done:
                counts.clear()

        options = {"tokenizer": tokenizer, "batch_size": BATCH_SIZE, "progress": progress}
        if skipped := extract_features(rows, model, folder, **options).skipped:
            raise SystemExit(f"row {skipped[0][0]} was skipped: {skipped[0][1]}")
    return counts


def count_reading(rows: Sequence[dict], load: Callable[[], Callable]) -> Counts:
    """For the reader that ``load`` gives, which is all that ``score`` asks of the device."""
    with counted(as_gpu=True) as counts:
        read = load()
        counts.clear()
        results = read(list(map(read_exchange, rows)))
    if errors := [result for result in results if isinstance(result, Exception)]:
        raise errors[0]
    return counts


def readers(model, tokenizer, detector: Detector) -> dict[str, Callable]:
    """For each kind of head, a function that loads its reader."""
    extractor = Extractor(model, tokenizer, DEFAULT_FAMILIES, Batcher(BATCH_SIZE))
    as_on_a_gpu = {"device": "cpu", "dtype": "float32"}  # and not the CPU's integer kernel
    return {
        "probes": partial(AnswerReader, extractor),
        "words": partial(ResponseReader, model, tokenizer, BATCH_SIZE),
        "entailment": lambda: Scorer.load(detector, batch_size=BATCH_SIZE, **as_on_a_gpu).reader,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="*", type=Path, help=f"JSON lines; {ROWS} rows are used")
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--lines", action="store_true", help="also say where they are made")
    given = parser.parse_args()

    def show(job: str, case: str, counts: Counts) -> None:
        calls, waits = counts.calls.total() / ROWS, counts.waits.total() / ROWS
        missed = f", **past {GOAL}**" * (job == "features" and calls > GOAL)
        print(f"| `{job}` | {case} | {calls:.0f}{missed} | {waits:.1f} |", flush=True)
        if given.lines:
            print(counts.calls.most_common(15), (+counts.waits).most_common(), sep="\n")

    print("| Job | Rows | Calls a row | Waits a row |\n|---|---|---|---|")
    for table in given.tables:
        tokenizer = transformers.AutoTokenizer.from_pretrained(given.tokenizer)
        rows = list(map(json.loads, table.read_bytes().splitlines()[:ROWS]))
        show("features", table.name, count_features(rows, narrow_llama(len(tokenizer)), tokenizer))
    if given.tables:
        return
    model, tokenizer = narrow_llama(), word_tokenizer()
    for case, per_context in (("a context each", 1), ("four to a context", 4)):
        show("features", case, count_features(made_up_rows(ROWS, per_context), model, tokenizer))
    with tempfile.TemporaryDirectory() as folder:
        for kind, load in readers(model, tokenizer, narrow_detector(Path(folder))).items():
            show("score", f"the same, {kind}", count_reading(made_up_rows(ROWS, 4), load))


if __name__ == "__main__":
    main()
