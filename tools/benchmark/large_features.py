"""Fitting and evaluating on the features of an 8B model, beside the first release.

The features are made up, in the shape of 32 layers of 32 heads, and stored in format version 1,
which both releases read.
"""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tools.benchmark.measuring import Row, Setup, require_agreement
from tools.benchmark.released import RELEASE, run_code

ROWS, LAYERS, HEADS, WIDTH, PART_ROWS = 5000, 32, 32, 4096, 64
PER_HEAD = {
    **{"relevance": 2, "copying": 2, "anchored": 5, "spectral": 10, "lap_eigvals": 10},
    **{"sink": 10, "lookback": 1, "attention_score": 1, "topological": 1},
}
SIZES = {name: LAYERS * HEADS * count for name, count in PER_HEAD.items()} | {
    **{"head_averaged": 4 * LAYERS, "hybrid_spectral": 4 * LAYERS, "hidden_probe": 2 * WIDTH},
    **{"log_probability": 5, "length": 4},
}
# Real features are strongly correlated: here they mix this many factors of falling variance.
FACTORS = 200
MODEL = dict.fromkeys(["signs", "as_bfloat16", "as_float16", "tokenizer", "chat_template"], "0")
MODEL |= {"name": "made-up", "dtype": "float32"}

# Prints the seconds, the peak memory in GB, the default detector's AUROC, and the processor time.
MEASURE = """
import json, sys, time
from sklearn.metrics import roc_auc_score
from spectral_trust import evaluate, fit_detector, load_features

work, folder, test = sys.argv[1:]
start = time.perf_counter(), time.process_time()
result = fit_detector(folder) if work == "fit" else evaluate(folder)
seconds, busy = time.perf_counter() - start[0], time.process_time() - start[1]
with open("/proc/self/status") as status:
    peak = next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1e6
if work == "fit":
    rows = load_features(test)
    auroc = roc_auc_score(rows.labels, result.predict(rows))
else:
    auroc = result.results["default"].auroc
print(json.dumps([seconds, peak, auroc, busy]))
"""


def write_folder(folder: Path, rows: int, seed: int) -> Path:
    """Rows in groups of 10, whose labels shift some of the factors a little."""
    fixed, random = np.random.default_rng(0), np.random.default_rng(seed)
    spread = (np.arange(FACTORS, dtype=np.float32)[:, None] + 1) ** -0.5 / 2
    mixes = {n: spread * fixed.standard_normal((FACTORS, k), np.float32) for n, k in SIZES.items()}
    shift = fixed.standard_normal(FACTORS, np.float32) * 0.1
    about = {"format_version": 1, "model": MODEL, "layers": [*range(LAYERS)], "heads": HEADS}
    folder.mkdir()
    starts = range(0, rows, PART_ROWS)
    for index, start in enumerate(starts):
        lines = np.arange(start, min(start + PART_ROWS, rows))
        labels = random.integers(2, size=len(lines), dtype=np.int8)
        shared = random.standard_normal((len(lines), FACTORS), np.float32) + labels[:, None] * shift
        names = lines.astype(str)
        columns = {"row": lines, "id": names, "group": (lines // 10).astype(str)}
        columns |= {
            "prompt_digest": names,
            "label": labels,
            "error": pa.nulls(len(lines), "string"),
        }
        for name, mix in mixes.items():
            own = shared + random.standard_normal(shared.shape, np.float32)
            values = own @ mix + 4 * random.random((len(lines), SIZES[name]), np.float32)
            columns[name] = pa.array(list(values), pa.list_(pa.float32()))
        table = pa.table(columns, metadata={"spectral_trust": json.dumps(about)})
        path = folder / f"part-{index:05}.parquet"
        pq.write_table(table, path, use_dictionary=False, write_page_checksum=True)
    manifest = {"format_version": 1, "model": MODEL, "source": "", "parts": len(starts)}
    (folder / "_manifest.json").write_text(json.dumps(manifest))
    return folder


def large_features(setup: Setup, rows: int = ROWS, works: tuple = ("fit",)) -> Iterator[Row]:
    """``fit``, by the clock and in processor time. The release takes about a minute."""
    with tempfile.TemporaryDirectory(dir=setup.scratch) as scratch:
        folder = write_folder(Path(scratch, "rows"), rows, seed=1)
        test = write_folder(Path(scratch, "test"), 1000, seed=2)
        size = 4 * rows * sum(SIZES.values()) / 1e9
        for work in works:
            ours, theirs = (
                run_code(MEASURE, work, folder, test, released=r) for r in (False, True)
            )
            require_agreement(f"{work}'s AUROC", abs(ours[2] - theirs[2]), 0.01)
            note = f"{ours[1]:.1f} GB beside {theirs[1]:.1f}; "
            note += f"AUROC {ours[2]:.3f} beside {theirs[2]:.3f}"
            case = f"{rows:,} rows of {LAYERS} x {HEADS} heads, {size:.1f} GB"
            yield Row(f"`{work}`", case, ours[0], RELEASE, theirs[0], 4, note)
            yield Row(f"`{work}`", "the same, in processor time", ours[3], RELEASE, theirs[3], 4)


def large_evaluation(setup: Setup) -> Iterator[Row]:
    """``evaluate`` on the same rows. The release takes five minutes."""
    return large_features(setup, works=("evaluate",))
