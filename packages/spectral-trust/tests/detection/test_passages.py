"""With no groups given, rows that share a passage share a fold."""

import numpy as np
import pytest

from spectral_trust import extract_features, load_features
from spectral_trust.features.passages import joined_by_passage, sentence_codes

SYSTEM = "You are a careful assistant who answers from the given text only. " * 8


def passage(number):
    return f"Town {number} lies on a slow river. Its {number} mills were all built by one family."


def groups_of(prompts):
    codes = [np.array(sentence_codes([prompt])) for prompt in prompts]
    joined = joined_by_passage(np.arange(len(prompts)).astype(str), codes)
    return sorted(np.flatnonzero(joined == name).tolist() for name in set(joined))


@pytest.mark.parametrize(
    "layout",
    [
        "{passage}\n\nAnswer in a few words: {question}",
        "{question}\n{passage}",
        "Context: {passage} Question: {question} Answer:",
        SYSTEM + "{passage} {question}",
    ],
)
def test_questions_on_one_passage_are_one_group_in_any_layout(layout):
    prompts = [
        layout.format(passage=passage(row // 3), question=f"What is thing {row}?")
        for row in range(30)
    ]
    assert groups_of(prompts) == np.arange(30).reshape(10, 3).tolist()


def test_instructions_and_common_questions_join_nothing():
    instructions = ["Answer in a few words", "Be brief and exact", "Quote the text"]
    prompts = [
        f"{passage(row)}\n{instructions[row % 3]}: Who built {row % 10}?" for row in range(30)
    ]
    assert len(groups_of(prompts)) == 30


def test_a_passage_that_a_third_of_the_rows_share_is_one_group():
    prompts = [f"{passage(max(row, 9))} Why {row}?" for row in range(30)]
    assert groups_of(prompts)[:2] == [list(range(10)), [10]]


def test_a_chain_of_retrieved_passages_does_not_swallow_the_folds():
    prompts = [f"{passage(row)}\n{passage(row + 1)}" for row in range(50)]
    assert 1 < max(map(len, groups_of(prompts))) <= 10


def test_a_folder_joins_passages_unless_the_table_gives_groups(
    tiny_model, tiny_tokenizer, tmp_path
):
    def groups(rows):
        options = {"tokenizer": tiny_tokenizer, "families": ["length"]}
        return load_features(extract_features(rows, tiny_model, tmp_path, **options).path).groups

    rows = [{"prompt": f"{passage(i // 2)} Why {i}?", "response": "So"} for i in range(10)]
    assert (groups(rows)[::2] == groups(rows)[1::2]).all()
    assert len(set(groups(rows))) == 5
    assert len(set(groups([row | {"group": i} for i, row in enumerate(rows)]))) == 10
