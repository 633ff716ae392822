"""Print the peak memory of ``gsp-cli score`` on a short table and on a long one. Linux only.

python -m tools.benchmark.large_tables [--rows N ...] [--engines local ray]

The model is tiny, so that the table is all that could fill the memory.
"""

import argparse
import json
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import spectral_trust as trust
from tools.benchmark.commands import BIN
from tools.benchmark.torch_calls import made_up_rows, narrow_llama, word_tokenizer


def short_rows(count: int) -> list[dict]:
    """Each has its own id, context and label."""
    rows = made_up_rows(count, 1, context_words=(3, 8), answer_words=(2, 5))
    return [row | {"id": f"row {n}", "label": n % 2} for n, row in enumerate(rows)]


def tiny_detector(folder: Path) -> Path:
    """Probes on a Llama of one layer, which is saved in ``folder``."""
    narrow_llama(2000, layers=1, heads=4).save_pretrained(model := folder / "model")
    word_tokenizer().save_pretrained(model)
    features = trust.extract_features(short_rows(40), model, folder / "f", families=["lookback"])
    detector = trust.fit_detector(features.path, families=["lookback"], force=True)
    return detector.save(folder / "detector")


def peaks(*command: object) -> dict[int, float]:
    """The peak resident memory in MB of each process of ``command``; its own comes first."""
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL) as process:
        found = {process.pid: 0.0}
        while process.poll() is None:
            for path in Path("/proc").glob("[0-9]*/status"):
                with suppress(OSError, KeyError):  # it has ended
                    status = dict(line.split(":", 1) for line in path.read_text().splitlines())
                    if (pid := int(status["Pid"])) in found or int(status["PPid"]) in found:
                        found[pid] = int(status["VmHWM"].split()[0]) * 1024 / 1e6
            time.sleep(0.5)
    if process.returncode:
        raise SystemExit(f"failed: {command}")
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", nargs="+", type=int, default=[1000, 200_000])
    parser.add_argument("--engines", nargs="+", default=["local", "ray"])
    given = parser.parse_args()
    print("| Engine | Rows | The command | Its largest other process |\n" + "|---" * 4 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        table, out = Path(scratch, "rows.jsonl"), Path(scratch, "scores.jsonl")
        score = [BIN / "gsp-cli", "score", table, "--out", out, "--batch-size", 64]
        score += ["--detector", tiny_detector(Path(scratch))]
        for count in given.rows:
            rows = short_rows(count)
            table.write_text("".join(json.dumps(row) + "\n" for row in rows))
            for engine in given.engines:
                own, *others = peaks(*score, "--engine", engine).values()
                written = map(json.loads, out.read_bytes().splitlines())
                if [w["id"] for w in written if "error" not in w] != [row["id"] for row in rows]:
                    raise SystemExit(f"{engine}: rows were lost or are out of order")
                out.unlink()
                other = f"{max(others):.0f} MB" if engine == "ray" else ""
                print(f"| {engine} | {count:,} | {own:.0f} MB | {other} |", flush=True)


if __name__ == "__main__":
    main()
