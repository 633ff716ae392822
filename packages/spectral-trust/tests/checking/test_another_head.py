"""A new kind of head, on a model that is not causal, gets every command from one class."""

import json
import sys
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_predict
from transformers import AutoTokenizer, BertConfig, BertForSequenceClassification

from spectral_trust import Detector, InputError, Verdict, evaluate, extract_features
from spectral_trust.detectors.detector import HEADS
from spectral_trust.errors import map_rows
from spectral_trust.features.states import TokenStates, read_states
from spectral_trust.heads.head import Fit, Method
from spectral_trust.heads.token_head import TokenHead
from spectral_trust.heads.verdict import Sentence, Unsupported
from spectral_trust.models.loading import as_settings


@dataclass(frozen=True)
class CountingHead(TokenHead):
    """Counts the words that the context lacks, times a frozen ``gain``, and fits a ``line``."""

    kind = "counting"
    methods = (Method("count", "Count", "New words.", "words"),)

    gain: np.ndarray
    line: np.ndarray

    @staticmethod
    def load_model(source):
        name = as_settings(source).name
        model = BertForSequenceClassification.from_pretrained(name)
        return model, AutoTokenizer.from_pretrained(name)

    def reader(self, model, tokenizer, batch_size, max_length):
        def read(exchange):
            new = set(exchange.response.split()) - set(exchange.passages[0].split())
            return TokenStates(exchange.response, {"count": torch.tensor(self.gain * len(new))}, {})

        return lambda exchanges: map_rows(read, exchanges)

    pack = unpack = staticmethod(lambda state: state)

    def judge(self, state, calibration):
        text = state.response
        chance = float(
            calibration.probability(np.polyval(self.line, float(state.tensors["count"])))
        )
        marks = [Unsupported(0, len(text), text, chance)] * bool(calibration.flagged(chance))
        sentence = Sentence(0, len(text), chance, None, "unsupported" if marks else "supported")
        return Verdict(text, chance, bool(marks), marks, [sentence])

    def to_stored(self):
        return {}, vars(self)

    @classmethod
    def from_stored(cls, about, arrays):
        return cls(**arrays)

    @classmethod
    def fit(cls, rows, fitting):
        counts, model = (
            [read_states(p).tensors["count"].numpy() for p in rows.states],
            LogisticRegression(),
        )
        options = {"groups": rows.groups, "cv": GroupKFold(3), "method": "decision_function"}
        odds = cross_val_predict(model, counts, rows.labels, **options)
        model.fit(counts, rows.labels)
        return Fit(cls(fitting.start.gain, np.append(model.coef_, model.intercept_)), "count", odds)


@pytest.fixture
def start(tiny_tokenizer, tmp_path, monkeypatch):
    """The file of a detector whose line is flat."""
    monkeypatch.setitem(sys.modules, "counting", SimpleNamespace(CountingHead=CountingHead))
    monkeypatch.setitem(HEADS, "counting", "counting:CountingHead")
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "vocab_size": 264}
    BertForSequenceClassification(BertConfig(**sizes)).save_pretrained(tmp_path / "bert")
    tiny_tokenizer.save_pretrained(tmp_path / "bert")
    head = CountingHead(np.array([3.0]), np.zeros(2))
    model = head.identify(*head.load_model(tmp_path / "bert"))
    return Detector(model, head, revision="abc").save(tmp_path / "start")


def test_features_fit_calibrate_and_score_work_from_its_file(start, marked_rows, gsp_cli, tmp_path):
    table, folder, fitted, adapted = (tmp_path / name for name in ("a.json", "f", "d", "e"))
    table.write_text(json.dumps(marked_rows))
    for command in [
        ("features", table, "--detector", start, "--out", folder),
        ("fit", folder, "--out", fitted, "--max-false-alarms", 0.1),
        ("calibrate", table, "--detector", fitted, "--out", adapted),
        ("score", table, "--detector", adapted, "--out", tmp_path / "scores"),
        ("score", table, "--detector", adapted, "--report", tmp_path / "a.html"),
    ]:
        done = gsp_cli(*command)
        assert done.exit_code == 0, done.stderr
    detector = Detector.load(adapted)
    assert (detector.head.gain.tolist(), detector.revision) == ([3], "abc")
    scored = [json.loads(line) for line in (tmp_path / "scores").read_bytes().splitlines()]
    assert [row["flagged"] for row in scored] == [bool(row["spans"]) for row in marked_rows]
    assert {"status": "supported", "evidence": None}.items() <= scored[0]["sentences"][0].items()
    assert "Nothing in the context bears on it" in (tmp_path / "a.html").read_text("utf-8")
    assert (
        "another detector"
        in gsp_cli("features", table, "--detector", fitted, "--out", folder).stderr
    )


def test_it_is_cross_validated_with_a_control(start, marked_rows, word_folder, tmp_path):
    folder = extract_features(marked_rows, None, tmp_path / "f", detector=start).path
    found = evaluate(folder, max_false_alarms=0.1)
    assert (found.default.auroc, found.default.f1, found.chosen_threshold.caught) == (1, 1, 1)
    assert found.default.span_f1 == pytest.approx(2 * 2 / (2 + 29))
    low, high = evaluate(folder, shuffle_labels=True).default.auroc_interval
    assert low < 0.5 < high
    with pytest.raises(InputError, match="another model"):
        evaluate([folder, word_folder])
