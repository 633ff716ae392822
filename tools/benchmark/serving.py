"""``gsp-cli serve`` under 32 clients, beside what ``gsp-cli score`` runs on the same rows."""

import json
import random
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from http.client import HTTPConnection
from importlib.util import find_spec

from spectral_trust import Detector, score_answers
from tools.benchmark.measuring import Row, Setup, require_agreement

CLIENTS, ROWS, WARM_UP = 32, 96, 4
TOWNS = ["Oslo", "Lima", "Rome", "Kyiv", "Bern", "Doha", "Riga", "Suva"]


def made_up_rows(count: int) -> list[dict]:
    """Short rows, each with its own context. Half of the answers give another year."""
    rng, rows = random.Random(0), []
    for index in range(count):
        town, year = rng.choice(TOWNS), rng.randrange(1700, 2000)
        context = f"Bridge {index} of {town} opened in {year}." + " It is old." * rng.randrange(3)
        rows.append({"context": context, "response": f"It opened in {year + index % 2}."})
    return rows


@contextmanager
def served(device: str, *flags: str) -> Iterator[str]:
    """The address of a server that runs the shipped detector, unless ``flags`` name another."""
    command = [sys.executable, "-c", "from spectral_trust.cli import main; main()", "serve"]
    command += ["--port", "0", "--device", device, *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield (
                next(line for line in process.stderr if "Serving on" in line).split("/")[-1].strip()
            )
        finally:
            process.terminate()


def post(address: str, rows: dict | list[dict]) -> dict | list[dict]:
    with closing(HTTPConnection(address, timeout=600)) as connection:
        connection.request("POST", "/score", json.dumps(rows), {"Content-Type": "application/json"})
        if (response := connection.getresponse()).status != 200:
            raise SystemExit(f"the server answered {response.status}; not timed")
        return json.load(response)


def serving(setup: Setup) -> Iterator[Row]:
    if setup.random_weights or not (find_spec("fastapi") and find_spec("uvicorn")):
        print(
            "serving needs the shipped detector's model and the serve extra; skipped",
            file=sys.stderr,
        )
        return
    rows, out, times = made_up_rows(ROWS), setup.scratch / "served.jsonl", []
    with served(setup.device) as address, ThreadPoolExecutor(CLIENTS) as clients:
        post(address, rows[:WARM_UP])
        start = time.perf_counter()
        replies = list(clients.map(partial(post, address), rows))
        ours = time.perf_counter() - start
    config = replace(Detector.load().model_settings(), device=setup.device)
    score_answers(rows[:WARM_UP], None, setup.scratch / "warm-up.jsonl", config)
    # The command's clock starts at its first report of progress, after the model has loaded.
    score_answers(rows, None, out, config, progress=lambda *_: times.append(time.perf_counter()))
    written = map(json.loads, out.read_bytes().splitlines())
    error = max(
        abs(reply["probability"] - row["probability"])
        for reply, row in zip(replies, written, strict=True)
    )
    require_agreement("served probabilities", error, 1e-3)
    case, note = f"{ROWS} short rows, one a request, {CLIENTS} clients", f"within {error:.0e}"
    yield Row("serve", case, ours, "`score`, without loading", times[-1] - times[0], 0.9, note)
