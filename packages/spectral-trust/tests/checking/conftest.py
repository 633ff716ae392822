"""A table whose unsupported words a tiny random reader can learn, and a detector fitted on it."""

import random

import pytest

TOWNS = ["Oslo", "Lima", "Rome", "Kyiv", "Bern", "Doha", "Riga", "Suva", "Baku", "Apia"]


@pytest.fixture(scope="session")
def marked_rows():
    """Half of the responses give a number of parks that the context does not."""
    rng, rows = random.Random(0), []
    for index in range(80):
        town, parks = TOWNS[index % 10], rng.randrange(10, 50)
        said = parks + 50 * (index // 10 % 2)
        response = f"{town} is old. It has {said} parks."
        spans = [{"start": 20, "end": 22}] if said != parks else []
        context = f"{town} is old. It has {parks} parks."
        rows.append(
            {"id": index, "group": town, "context": context, "response": response, "spans": spans}
        )
    return rows


@pytest.fixture(scope="session")
def word_folder(marked_rows, tiny_model_dir, tmp_path_factory):
    from spectral_trust import extract_word_features

    return extract_word_features(
        marked_rows, str(tiny_model_dir), tmp_path_factory.mktemp("words")
    ).path


@pytest.fixture(scope="session")
def word_detector(word_folder):
    from spectral_trust import fit_word_detector

    return fit_word_detector(word_folder)


@pytest.fixture(scope="session")
def checker(word_detector, tiny_model, tiny_tokenizer):
    from spectral_trust import Checker

    return Checker(word_detector, tiny_model, tiny_tokenizer)
