from contextlib import closing
from pathlib import Path

import pytest

from tests.client.days.day import Day
from tests.client.days.log import Log
from tests.support.world import World

# Chores fall due by the hour and the day, so every run starts at the same moment.
START = 1_800_000_000


@pytest.fixture
def relay(tmp_path, cheaply):
    with closing(World(tmp_path, now=START)) as world:
        yield world


@pytest.fixture
def day(request, relay, monkeypatch):
    log = Log(Path(__file__).parent / "logs" / f"{request.node.name.removeprefix('test_')}.txt")
    return Day(relay, log, monkeypatch)
