"""Small answer tables, and features made up so that the right result is known."""

import json
from pathlib import Path

import numpy as np
import pytest

PLACES = ["Oslo", "Lima", "Rome", "Kyiv", "Bern", "Doha", "Riga", "Suva"]


@pytest.fixture(scope="session")
def write_jsonl():
    def write(path, rows):
        path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
        return path

    return write


@pytest.fixture(scope="session")
def read_jsonl():
    return lambda path: [json.loads(line) for line in path.read_bytes().splitlines()]


@pytest.fixture(scope="session")
def exchanges():
    """40 rows in 8 groups. A faithful answer repeats the place; the others give a number."""
    return [
        {
            "id": f"q{i}",
            "group": PLACES[i % 8],
            "prompt": f"{PLACES[i % 8]} has {i} parks{'!' * (i % 5)}\nWhich city is it?",
            "response": str(7919 * i) if i % 3 == 0 else PLACES[i % 8] + "." * (i % 4),
            "label": int(i % 3 == 0),
        }
        for i in range(40)
    ]


@pytest.fixture(scope="session")
def answers_file(exchanges, write_jsonl, tmp_path_factory):
    return write_jsonl(tmp_path_factory.mktemp("tables") / "answers.jsonl", exchanges)


@pytest.fixture(scope="session")
def tiny_config(tiny_model_dir):
    from spectral_trust.published.config import GSPConfig

    return GSPConfig(model_name=str(tiny_model_dir), device="cpu")


@pytest.fixture(scope="session")
def features_dir(answers_file, tiny_config, tmp_path_factory):
    """Features of ``exchanges``. Shared: copy it before changing it."""
    from spectral_trust.detectors.extraction import extract_features

    return extract_features(answers_file, tiny_config, tmp_path_factory.mktemp("features")).path


@pytest.fixture(scope="session")
def made_up_features():
    """``made_up_features(labels, groups, relevance=...)``: noise but for the families given."""
    from spectral_trust.families.catalogue import DEFAULT_FAMILIES
    from spectral_trust.features.store import Features
    from spectral_trust.models.identity import ModelIdentity

    def make(labels, groups, seed=0, **given):
        random = np.random.default_rng(seed)
        noise = {family.name: random.normal(size=(len(labels), 6)) for family in DEFAULT_FAMILIES}
        return Features(
            folder=Path("made-up"),
            model=ModelIdentity("none", "float32", "s", "b", "h", "t", "c"),
            layers=[1, 3],
            heads=3,
            ids=np.arange(len(labels)).astype(str),
            groups=np.asarray(groups).astype(str),
            prompt_digests=np.array([f"{seed}:{row}" for row in range(len(labels))]),
            labels=np.asarray(labels, np.int64),
            families={k: v.astype(np.float32) for k, v in (noise | given).items()},
            skipped=[],
        )

    return make


@pytest.fixture(scope="session")
def other_model_dir(build_model, tiny_tokenizer, tmp_path_factory):
    """A model of the tiny one's shape, with other weights."""
    folder, model = tmp_path_factory.mktemp("other"), build_model("llama")
    model.model.layers[0].mlp.up_proj.weight.data.neg_()
    model.save_pretrained(folder)
    tiny_tokenizer.save_pretrained(folder)
    return folder
