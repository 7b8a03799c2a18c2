"""How much is on its way at once, and how long a transfer or a lock is waited for."""

from types import SimpleNamespace

import pytest

from ecmsg.client.store import locks
from ecmsg.client.store.locks import Busy, Locks
from ecmsg.client.sync import flow
from ecmsg.errors import RelayAway, TryLater
from ecmsg.protocol import calls
from ecmsg.protocol.files import SEALED_CHUNK_SIZE


class Time:
    """Stands in for the module, and moves only when it is slept on."""

    now = 0.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds
        assert self.now < 10_000


@pytest.fixture
def time(monkeypatch):
    time = Time()
    for module in flow, locks:
        monkeypatch.setattr(module, "time", time)
    return time


def most_at_once(time, count, size, seconds):
    started, most = [], 0
    jobs = [flow.Job(size, lambda n=n: started.append(n) or n) for n in range(count)]
    for done, number in enumerate(flow.Pipeline().run(jobs)):
        assert number == done
        most = max(most, len(started) - done)
        time.sleep(seconds)
    assert len(started) == count
    return most


def test_the_window_widens_on_a_quick_link_only_and_bounds_the_calls_too(time):
    assert most_at_once(time, 200, SEALED_CHUNK_SIZE, 0) == 64
    assert most_at_once(time, 200, SEALED_CHUNK_SIZE, 2) == 1
    assert most_at_once(time, 300, 1, 0) == 256
    assert most_at_once(time, 1, 100 * SEALED_CHUNK_SIZE, 0) == 1


def test_a_run_begins_with_one_chunk_and_grows_to_the_limit(time):
    pipeline = flow.Pipeline()
    assert pipeline.run_length == 1
    list(pipeline.run([flow.Job(SEALED_CHUNK_SIZE, int)] * 200))
    assert pipeline.run_length == calls.MAX_RUN


@pytest.mark.parametrize(("gains", "tries"), [([], 2), ([1, 1, 1], 4), ([0, 1], 3)])
def test_a_cut_transfer_is_tried_again_while_it_gets_further(gains, tries):
    made = []

    def attempt(connection):
        made.append(connection)
        assert len(made) < 10
        raise RelayAway("cut")

    connector = SimpleNamespace(connection=object, hang_up=lambda: None)
    with pytest.raises(RelayAway):
        flow.persist(connector, attempt, lambda: sum(gains[: len(made)]))
    assert len(made) == tries


@pytest.mark.parametrize("moving_until", [0, 100])
def test_somebody_with_no_later_command_waits_for_the_timeout_from_the_last_progress(
    time, moving_until
):
    def attempt():
        raise TryLater("away")

    with pytest.raises(TryLater):
        flow.outlast(attempt, lambda: int(min(time.now, moving_until)))
    assert time.now - flow.timeout() == pytest.approx(moving_until, abs=2)


@pytest.mark.parametrize(
    ("seconds", "moving_until", "is_closing", "waited", "warnings"),
    [
        (0, 0, False, 1, 0),
        (1, 0, False, 2, 0),
        (None, 0, False, 61, 1),
        (5, 20, False, 25, 1),
        (None, 0, True, 2, 0),
    ],
)
def test_a_lock_is_waited_for_aloud_while_its_holder_moves(
    time, tmp_path, seconds, moving_until, is_closing, waited, warnings
):
    told = []
    waiter = Locks(tmp_path, told.append)
    waiter.closing = SimpleNamespace(is_set=lambda: is_closing)
    with pytest.raises(Busy):
        waiter.wait(lambda: time.sleep(1), "busy", seconds, lambda: min(time.now, moving_until))
    assert time.now == waited
    assert len(told) == warnings
