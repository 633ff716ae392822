"""``generate_answers`` on XQuAD, beside the first release."""

import random
import sys
from collections.abc import Iterator

from tools.benchmark.measuring import Row, Setup, require_agreement
from tools.benchmark.released import RELEASE, ROOT, run_code

QUESTIONS = ROOT.parent / "shared" / "data" / "questions" / "xquad.jsonl"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Consecutive rows, so that as many questions share a passage as in the whole file.
SAMPLE = slice(300, 324)
# The clock starts at the first report of progress, which follows the loading of the model.
ANSWER = """
import json, pathlib, sys, time
from spectral_trust import GSPConfig, generate_answers

questions, model, device, out = sys.argv[1:]
times = []
config = GSPConfig(model_name=model, device=device)
generate_answers(questions, config, out, progress=lambda *_: times.append(time.perf_counter()))
rows = map(json.loads, pathlib.Path(out).read_bytes().splitlines())
print(json.dumps([times[-1] - times[0], [row["response_ids"] for row in rows]]))
"""


def answering(setup: Setup) -> Iterator[Row]:
    if setup.random_weights or not QUESTIONS.exists():
        print(f"answering needs {MODEL} and {QUESTIONS}; skipped", file=sys.stderr)
        return
    lines = QUESTIONS.read_bytes().splitlines()[SAMPLE]
    random.Random(0).shuffle(lines)
    table = setup.scratch / "questions.jsonl"
    table.write_bytes(b"\n".join(lines))
    (ours, answers), (theirs, expected) = (
        run_code(ANSWER, table, MODEL, setup.device, setup.scratch / name, released=released)
        for name, released in (("ours.jsonl", False), ("released.jsonl", True))
    )
    differing = sum(one != other for one, other in zip(answers, expected, strict=True))
    require_agreement("answers that differ", differing, 0)
    note = f"{sum(map(len, answers)):,} tokens, all equal"
    yield Row("answer", f"{len(lines)} XQuAD questions, shuffled", ours, RELEASE, theirs, 2, note)
