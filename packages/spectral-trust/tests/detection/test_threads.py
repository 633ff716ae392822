"""No idle OpenMP team is left beside the one that runs the model."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from spectral_trust.jobs.overlap import one_ahead
from spectral_trust.serving.access import Limits
from spectral_trust.serving.queueing import ScoringQueue
from spectral_trust.tables.rows import Row

MAPS = Path("/proc/self/maps")
pytestmark = pytest.mark.skipif(
    not (MAPS.exists() and b"libgomp" in MAPS.read_bytes()), reason="needs GNU's OpenMP on Linux"
)


@pytest.fixture(autouse=True)
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def start_team():
    before = set(Path("/proc/self/task").iterdir())
    assert torch.ones(1_000_000).add(1).sum() == 2_000_000
    return set(Path("/proc/self/task").iterdir()) - before


def has_ended(team):
    assert team
    deadline = time.monotonic() + 5
    while any(map(Path.exists, team)) and time.monotonic() < deadline:
        time.sleep(0.01)
    return not any(map(Path.exists, team))


def test_the_thread_that_prepares_chunks_keeps_no_team():
    for team in one_ahead(start_team() for _ in range(2)):
        assert has_ended(team)


def test_the_server_keeps_no_team_from_loading_or_from_a_batch():
    class Scorer:
        def with_threshold(self, _):
            return self

        def columns(self, rows):
            return [{"team": start_team()} for _ in rows]

    def load():
        return start_team(), ScoringQueue(Scorer(), Limits())

    with ThreadPoolExecutor(1) as loader:
        team, queue = loader.submit(load).result()
        assert has_ended(team)
    row = Row(number=1, id="1", prompt="Hi.", response="Hello.")
    [scored] = asyncio.run(queue.score([row], [None], 0))
    assert has_ended(scored["team"])
