"""What a run holds while its caller takes its time."""

import resource
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from ecmsg.errors import RelayAway
from ecmsg.protocol import calls
from ecmsg.protocol.files import SEALED_CHUNK_SIZE
from tests.server.devices import RawDevice, dial, refused, stored
from tests.support.shell import until

CHUNK = bytes(SEALED_CHUNK_SIZE)


@contextmanager
def stalled(node, device, blob, chunks):
    """Keep a run open after so many chunks. It ends well once the block has."""
    go_on, writer = threading.Event(), device.again()

    def run():
        yield from [CHUNK] * chunks
        go_on.wait(60)

    with ThreadPoolExecutor() as pool:
        sent = pool.submit(writer.put, blob, 0, run())
        try:
            until(lambda: node.relay.runs.reaches("alice").get(blob) == chunks * len(CHUNK))
            yield
        finally:
            go_on.set()
        sent.result()


@pytest.mark.parametrize("limits", [["blob-quota=4MiB"]])
def test_the_quota_counts_runs_that_have_not_ended(node, alice, bob):
    first, second = alice.begin(), alice.begin()
    with stalled(node, alice, first, 3):
        with refused("quota_exceeded"):
            alice.put(second, 0, [CHUNK])
        bob.upload(CHUNK)
    assert second not in stored(node.relay.chunks)
    assert alice.call(calls.GetUsage()).blob_bytes == 3 * len(CHUNK)


@pytest.mark.parametrize("limits", [["blob-quota=4MiB"]])
def test_a_run_that_is_sent_again_counts_once(node, alice):
    blob = alice.begin()
    with stalled(node, alice, blob, 2):
        alice.put(blob, 0, [CHUNK] * 3)
    assert alice.call(calls.GetUsage()).blob_bytes == 3 * len(CHUNK)


@pytest.mark.parametrize("location", ["sqlite"], indirect=True)
def test_runs_and_connections_share_the_descriptors(relays, monkeypatch):
    monkeypatch.setattr("ecmsg.server.node._SPARE_FOR_RUNS", 0)
    with monkeypatch.context() as patch:
        patch.setattr(resource, "getrlimit", lambda kind: (6, 6))  # Half is for callers.
        patch.setattr(resource, "setrlimit", lambda kind, limits: None)
        node = relays.start()
    alice = RawDevice("alice").join(node.address)
    whole, blob = alice.upload(b"a file"), alice.begin()
    with stalled(node, alice, blob, 1):
        with refused("rate_limited"):
            alice.chunk(whole)
        with refused("rate_limited"):
            alice.put(blob, 0, [CHUNK])
        with pytest.raises(RelayAway):
            dial(node.address)
    assert alice.chunk(whole) == b"a file"
