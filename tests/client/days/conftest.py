import math
import threading
from contextlib import closing, nullcontext
from pathlib import Path

import pytest

from ecmsg.client.actions import devices
from ecmsg.client.sync import loop, scheduler, scrubber
from ecmsg.server import node, visit
from tests.client.days.day import Day
from tests.client.days.log import Log
from tests.support.world import DAY, World

# Chores fall due by the hour and the day, so every run starts at the same moment.
START = 1_800_000_000


def _link_in_turns(monkeypatch):
    """Have a new device sync only once the first is done. The history goes at their next syncs."""
    joined, added = threading.Semaphore(0), threading.Semaphore(0)
    add, link = devices.add, devices.link

    def add_and_give_way(*arguments):
        try:
            return add(*arguments)
        finally:
            added.release()

    def link_and_wait(*arguments):
        handle = link(*arguments)
        joined.release()
        added.acquire()
        return handle

    monkeypatch.setattr(devices, "add", add_and_give_way)
    monkeypatch.setattr(devices, "link", link_and_wait)
    monkeypatch.setattr(devices, "_hand_over", lambda uplink, device: joined.acquire(timeout=60))
    monkeypatch.setattr(devices, "await_history", lambda uplink: None)
    monkeypatch.setattr(devices, "_POLL_SECONDS", 0.01)


@pytest.fixture
def relay(tmp_path, cheaply, monkeypatch):
    # What runs by the real clock would fall into one step or another.
    monkeypatch.setattr(node, "_housekeeping", lambda relay: nullcontext(threading.Event()))
    monkeypatch.setattr(visit, "_REVIEW_SECONDS", math.inf)
    monkeypatch.setattr(scrubber, "SCRUB_SECONDS", DAY)
    monkeypatch.setattr(loop, "_LISTEN_SECONDS", DAY)
    monkeypatch.setattr(scheduler, "HEAD_START_SECONDS", 60)
    _link_in_turns(monkeypatch)
    with closing(World(tmp_path, now=START)) as world:
        yield world


@pytest.fixture
def day(request, relay, monkeypatch):
    log = Log(Path(__file__).parent / "logs" / f"{request.node.name.removeprefix('test_')}.txt")
    return Day(relay, log, monkeypatch)
