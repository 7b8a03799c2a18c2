"""A writer's earlier connection may still be at work when it has gone on with another."""

import os
import threading
from contextlib import suppress

import pytest

from ecmsg.errors import Refused
from ecmsg.protocol import calls
from ecmsg.protocol.files import SEALED_CHUNK_SIZE
from tests.server.devices import new_id, refused, stored
from tests.server.test_stalled_runs import stalled
from tests.support.shell import until

OLD = os.urandom(SEALED_CHUNK_SIZE)


@pytest.fixture
def before_the_store(node, monkeypatch):
    """Has the store be so slow with its next `put` or `delete` that `act` comes first."""

    def before_the_store(method, act):
        real = getattr(node.relay.chunks, method)

        def late(name, *run):
            monkeypatch.setattr(node.relay.chunks, method, real)
            run = [run[0], [bytes(chunk) for chunk in run[1]]] if run else []
            act()
            real(name, *run)

        monkeypatch.setattr(node.relay.chunks, method, late)

    return before_the_store


def start_again(device, blob):
    device.call(calls.ReleaseBlobs([blob]))
    device.call(calls.BeginBlob(blob))
    device.put(blob, 0, [b"new"])


def test_a_slow_write_stays_out_of_a_blob_that_was_begun_afresh(node, alice, before_the_store):
    blob, other = alice.begin(), alice.again()
    before_the_store("put", lambda: start_again(other, blob))
    with refused("no_blob"):
        alice.put(blob, 0, [OLD])
    assert alice.chunk(blob) == b"new"
    assert stored(node.relay.chunks) == [blob]


def test_a_slow_delete_spares_a_blob_that_was_begun_afresh(alice, before_the_store):
    blob, other = alice.upload(b"old"), alice.again()
    before_the_store("delete", lambda: start_again(other, blob))
    alice.call(calls.ReleaseBlobs([blob]))
    assert alice.chunk(blob) == b"new"


def test_calls_that_come_late_stay_out_of_a_blob_that_was_begun_afresh(alice):
    earlier = alice.call(calls.BeginBlob(blob := new_id())).incarnation
    start_again(alice.again(), blob)
    with refused("no_blob"):
        alice.connection.send_run(calls.PutChunks(blob, 0, earlier), [OLD])()
    with refused("no_blob"):
        alice.call(calls.FinishBlob(blob, 1, earlier))
    assert alice.chunk(blob) == b"new"


def test_finishing_a_blob_short_of_an_open_run_keeps_nothing_outside_the_quota(node, alice):
    blob = alice.begin()
    with suppress(Refused), stalled(node, alice, blob, 3):
        alice.put(blob, 0, [b"x"])
        alice.call(calls.FinishBlob(blob, 1))
    assert (stored(node.relay.chunks), alice.call(calls.GetUsage()).blob_bytes) == ([], 0)


@pytest.mark.parametrize("location", ["sqlite"], indirect=True)
@pytest.mark.parametrize("has_another_name", [False, True])
def test_a_stalled_run_keeps_no_space_of_a_large_blob_that_is_deleted(
    node, location, alice, tmp_path, has_another_name
):
    blob = alice.begin()
    with suppress(Refused), stalled(node, alice, blob, 1):
        [path] = location.blob_folder.glob("*/*.blob")
        until(lambda: path.stat().st_size)
        os.truncate(path, 2**30)
        if has_another_name:
            os.link(path, tmp_path / "snapshot")
        with path.open("rb") as file:
            before = set(threading.enumerate())
            alice.call(calls.ReleaseBlobs([blob]))
            for freeing in set(threading.enumerate()) - before:
                freeing.join(60)
            assert os.fstat(file.fileno()).st_size == (2**30 if has_another_name else 0)
