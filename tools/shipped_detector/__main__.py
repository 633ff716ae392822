"""Rebuild the shipped detector from local copies of the labelled sets, and measure it.

python -m tools.shipped_detector DATA WORK [STEP ...]

DATA holds answers/ragtruth.jsonl, answers/minimal_pairs.jsonl and support/. WORK may be empty; it
keeps frozen states (10 GB), a checkpoint and scores, so a stopped run resumes. The steps are:

fit       trains, calibrates, and writes the detector into the package
test      prints its figures on the held-out sets, which it writes to WORK/test for other tools
citations prints how often it is right about markers that cite shuffled passages
ablation  after test: what the attention head of 2.0.0, or the spectrum, would add to it
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from spectral_trust import Detector, Scorer, read_exchange
from spectral_trust.detectors.detector import SHIPPED
from spectral_trust.entailment.head import EntailmentHead
from spectral_trust.entailment.loading import identify_encoder, load_encoder, model_files
from spectral_trust.entailment.reader import ReadAnswer
from spectral_trust.entailment.refitting import best_word_threshold
from spectral_trust.entailment.retrieval import Lexicon
from spectral_trust.files import write_file
from spectral_trust.models.settings import ModelSettings
from spectral_trust.statistics.thresholds import fit_calibration
from tools.shipped_detector import citations, measuring
from tools.shipped_detector.ablation import ablation
from tools.shipped_detector.corpora import TRAINING, ragtruth
from tools.shipped_detector.examples import RIGHT, training_examples
from tools.shipped_detector.training import CachingNetwork, train
from tools.shipped_detector.written import written_rows

REVISION = "b3546ea6b0346eb6f8d5d68b13c7dc6d0376b3d7"
MODEL = ModelSettings(
    "MoritzLaurer/DeBERTa-v3-large-mnli-fever-anli-ling-wanli",
    dtype="auto",
    options={"revision": REVISION},
)


def fit(data: Path, work: Path) -> None:
    encoder, tokenizer = load_encoder(MODEL)
    lexicon, network = Lexicon(tokenizer, encoder.words), CachingNetwork(encoder, work / "states")
    sets = {name: training_examples(data, work, name, lexicon) for name in [*TRAINING, "written"]}
    examples = [example for own in sets.values() for example in own]
    # Real models' mistakes in summaries and from records are scarce, so they are seen twice.
    examples += [example for example in sets["ragtruth"] if example.statuses != RIGHT]
    print({name: len(own) for name, own in sets.items()}, flush=True)
    outputs = train(network, model_files(MODEL), examples, work)
    head = EntailmentHead(network.first, network.cues, network.adapter, outputs)
    head = EntailmentHead.from_stored(*head.to_stored())  # rounded as in its file

    rows = [*ragtruth(data, "calibration"), *written_rows("calibration")]
    reader = head.reader(encoder, tokenizer, 8, None)
    reader.network.frozen_states = network.frozen_states
    read = zip(reader([read_exchange(measuring.cells(row)) for row in rows]), rows, strict=True)
    answers, rows = zip(*[pair for pair in read if isinstance(pair[0], ReadAnswer)], strict=True)
    spans = [[(span["start"], span["end"]) for span in row["spans"]] for row in rows]
    head = replace(head, word_threshold=best_word_threshold(answers, spans))
    odds, labels = np.array(list(map(head.log_odds, answers))), np.array([r["label"] for r in rows])
    calibration = fit_calibration(odds, labels)
    identity = identify_encoder(encoder, tokenizer)
    detector = Detector(identity, head, "entailment", len(rows), calibration, revision=REVISION)
    written = write_file(SHIPPED, detector.to_bytes())  # save would leave a backup in the package
    print("wrote", written, calibration, head.word_threshold, flush=True)


def test(data: Path, work: Path) -> None:
    scorer = Scorer.load()
    # The frozen layers give the same states for any fit, so those that are kept serve here too.
    scorer.reader.network.frozen_states = CachingNetwork(
        scorer.model, work / "states"
    ).frozen_states
    for name, rows in measuring.held_out_sets(data).items():
        measuring.write_lines(work / "test" / f"{name}.jsonl", rows)
        kept = measuring.scores_path(work, scorer.detector, name)
        print(name, measuring.figures(rows, measuring.scored(scorer, rows, kept)), flush=True)


if __name__ == "__main__":
    steps = {"fit": fit, "test": test, "citations": citations.measure, "ablation": ablation}
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("steps", nargs="*", help="by default, fit and test")
    given = parser.parse_args()
    if unknown := set(given.steps).difference(steps):
        parser.error(f"no step {min(unknown)}")
    for step in given.steps or ["fit", "test"]:
        steps[step](given.data, given.work)
