"""What attention would add to the shipped detector: the word head of 2.0.0, or the spectrum."""

import subprocess
from pathlib import Path

import numpy as np
from scipy.special import logit
from sklearn.linear_model import LogisticRegression, RidgeClassifierCV
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from spectral_trust import Detector, Scorer, extract_features, load_features
from spectral_trust.files import write_file
from tools.shipped_detector import measuring

WORD_HEAD = "ccd3058:packages/spectral-trust/src/spectral_trust/checking/shipped.safetensors"
# The word head was fitted on all of RAGTruth's sources, and nothing is fitted on the minimal pairs.
MEASURED = ("agents", "documents", "evidence", "minimal_pairs", "summeval", "bump", "wice")
JOINED = ("agents", "documents", "summeval", "bump", "wice")


def read_attention(data: Path, work: Path) -> Detector:
    """Score the test sets with the word head, and store each row's anchored spectrum."""
    stored = subprocess.check_output(["git", "-C", Path(__file__).parent, "show", WORD_HEAD])
    scorer = Scorer.load(write_file(work / "word_head.safetensors", stored), dtype="bfloat16")
    sets = measuring.held_out_sets(data)
    for name in MEASURED:
        kept = measuring.scores_path(work, scorer.detector, name)
        scores = measuring.scored(scorer, sets[name], kept)
        print("word head:", name, measuring.figures(sets[name], scores), flush=True)
    rows = [
        measuring.cells(row) | {"id": f"{name}/{row['id']}", "label": row["label"]}
        for name in JOINED
        for row in sets[name]
    ]
    options = {"tokenizer": scorer.tokenizer, "families": ["anchored"]}
    extract_features(rows, scorer.model, work / "spectrum", **options)
    return scorer.detector


def ablation(data: Path, work: Path) -> None:
    """AUROC in each set, of regressions over five folds of all sets' groups."""
    word_head, sets = read_attention(data, work), measuring.held_out_sets(data)
    frame = load_features(work / "spectrum").to_frame("anchored")
    spectra = dict(zip(frame.index, frame.to_numpy(), strict=True))
    table = []
    for name in JOINED:
        paths = (measuring.scores_path(work, one, name) for one in (Detector.load(), word_head))
        for row, *scores in zip(sets[name], *map(measuring.read_lines, paths), strict=True):
            if (key := f"{name}/{row['id']}") in spectra:
                odds = [logit(np.clip(s.get("probability", 0.5), 1e-4, 1 - 1e-4)) for s in scores]
                table.append((name, f"{name}/{row['group']}", row["label"], *odds, spectra[key]))
    names, groups, labels, shipped, words, spectra = map(np.array, zip(*table, strict=True))

    def held_out(model: object, inputs: np.ndarray) -> np.ndarray:
        folds = {"groups": groups, "cv": GroupKFold(5), "method": "decision_function"}
        return cross_val_predict(make_pipeline(StandardScaler(), model), inputs, labels, **folds)

    spectrum = held_out(RidgeClassifierCV(np.logspace(2, 6, 9)), spectra)
    candidates = {"shipped": shipped, "word head": words, "spectrum": spectrum}
    for other in ("word head", "spectrum"):
        both = np.column_stack([shipped, candidates[other]])
        candidates[f"shipped + {other}"] = held_out(LogisticRegression(), both)
    print(len(labels), "rows of", *JOINED)
    for title, scores in candidates.items():
        aurocs = [roc_auc_score(labels[names == name], scores[names == name]) for name in JOINED]
        print(f"{title:22}", *(f"{auroc:.3f}" for auroc in aurocs), f"mean {np.mean(aurocs):.3f}")
