"""Waiting for another process that holds a transfer."""

import io
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from ecmsg.client.store import locks
from ecmsg.errors import TryLater
from ecmsg.protocol import calls
from ecmsg.protocol.files import CHUNK_SIZE
from tests.support.contents import noise
from tests.support.world import at_each_chunk

DATA = noise(3 * CHUNK_SIZE)


@pytest.fixture
def source(tmp_path):
    path = tmp_path / "plans"
    path.write_bytes(DATA)
    return path


@contextmanager
def stopped(monkeypatch, kind, command):
    """Run the command on a thread, which stands still at its second chunk during the block."""
    reached, resumed = threading.Event(), threading.Event()

    def stand_still(index):
        if index == 1:
            reached.set()
            resumed.wait(20)

    at_each_chunk(monkeypatch, kind, stand_still)
    monkeypatch.setattr(locks, "_LONGEST_WAIT", 0.2)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(command)
        assert reached.wait(20)
        try:
            yield running
        finally:
            resumed.set()


@pytest.mark.slow
@pytest.mark.parametrize("command", ["fetch", "fetch_into", "receive"])
def test_a_reader_gives_up_on_a_stopped_download(relay, alice, bob, source, monkeypatch, command):
    sent, other = alice.send_file("bob", source), relay.open("bob")
    with stopped(monkeypatch, calls.GetChunks, lambda: other.fetch(out=relay.out)) as holder:
        with pytest.raises(TryLater, match="another ecmsg process is downloading") as raised:
            {
                "fetch": lambda: bob.fetch(out=relay.out),
                "fetch_into": lambda: bob.fetch_into(sent.id, io.BytesIO()),
                "receive": lambda: relay.read(bob),
            }[command]()
        assert (raised.value.code, "(fg)" in raised.value.hint) == ("busy", True)
    assert holder.result()[0].path.read_bytes() == DATA


@pytest.mark.slow
def test_a_sender_gives_up_on_a_stopped_upload(relay, alice, bob, source, monkeypatch):
    other = relay.open("alice")
    with stopped(monkeypatch, calls.PutChunks, lambda: other.send_file("bob", source)) as holder:
        error = alice.send_file("bob", source).problems()["bob"]
        assert (error.code, error.exit_code, "(fg)" in str(error)) == ("busy", 75, True)
        with pytest.raises(TryLater, match="another ecmsg process is uploading"):
            alice.unregister()
    assert (holder.result().status, holder.result().reasons) == ("sent", {})
    assert [m.path.read_bytes() for m in relay.read(bob)] == [DATA]


@pytest.mark.slow
def test_a_stopped_upload_goes_on_with_what_the_second_send_changed(
    relay, alice, bob, source, monkeypatch
):
    other = relay.open("alice")
    with stopped(monkeypatch, calls.PutChunks, lambda: other.send_file("bob", source)):
        alice.set_timer("bob", 60)
        alice.send_file("bob", source)
    assert [m.timer for m in relay.read(bob) if m.kind == "file"] == [60]


@pytest.mark.slow
def test_a_holder_that_moves_is_waited_for(relay, alice, bob, monkeypatch):
    alice.send_file("bob", io.BytesIO(data := noise(20 * CHUNK_SIZE)), name="large")
    begun, other = threading.Event(), relay.open("bob")
    at_each_chunk(monkeypatch, calls.GetChunks, lambda index: begun.set() or time.sleep(0.15))
    monkeypatch.setattr(locks, "_LONGEST_WAIT", 1.5)
    monkeypatch.setattr(locks, "_PULSE_SECONDS", 0)
    with ThreadPoolExecutor() as pool:
        pool.submit(other.fetch, out=relay.out)
        assert begun.wait(20)
        assert bob.fetch(out=relay.out)[0].path.read_bytes() == data
