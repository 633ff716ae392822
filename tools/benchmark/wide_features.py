"""Made-up features in the shape of an 8B model's, 32 layers of 32 heads, in format version 1."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

LAYERS, HEADS, WIDTH, PART_ROWS = 32, 32, 4096, 64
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
