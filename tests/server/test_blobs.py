import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from ecmsg.protocol import calls, stream
from ecmsg.protocol.files import SEALED_CHUNK_SIZE
from ecmsg.server.node import sweep
from tests.server.devices import RawDevice, new_id, place_of, refused, stored

DAY, MIB, GIB = 86400, 2**20, 2**30
FULL = os.urandom(SEALED_CHUNK_SIZE)


def test_named_recipients_read_and_the_last_release_deletes(node, alice, bob, carol):
    data = os.urandom(SEALED_CHUNK_SIZE + 5)
    blob = alice.upload(data)
    with refused("no_blob"):
        bob.chunk(blob)
    parcel = bob.parcel(blob=blob)
    alice.deposit(parcel, carol.parcel(blob=blob))
    bob.take()
    assert alice.call(calls.StillHeld([(bob.id, parcel.id, blob)])).held == [True]
    for reader in (alice, bob, carol):
        assert stored(node.relay.chunks) == [blob]
        assert reader.chunk(blob, 0) + reader.chunk(blob, 1) == data
        assert reader.chunks(blob, 2) == []
        for _ in range(2):
            reader.call(calls.ReleaseBlobs([blob]))
        with refused("no_blob"):
            reader.chunk(blob)
    assert stored(node.relay.chunks) == []
    assert alice.call(calls.GetUsage()).blob_bytes == 0


def test_only_its_sender_writes_or_shares_a_blob(alice, bob, carol):
    blob = new_id()
    alice.call(calls.BeginBlob(blob))
    with refused("forbidden"):
        bob.call(calls.BeginBlob(blob))
    for request in (calls.PutChunks(blob, 0), calls.FinishBlob(blob, 1)):
        with refused("no_blob"):
            bob.call(request)
    alice.put(blob, 0, [b"good"])
    alice.call(calls.FinishBlob(blob, 1))
    alice.put(blob, 0, [b"late"])
    alice.deposit(bob.parcel(blob=blob))
    bob.deposit(carol.parcel(blob=blob))
    with refused("no_blob"):
        carol.chunk(blob)
    carol.call(calls.ReleaseBlobs([blob]))
    assert bob.chunk(blob) == b"good"


def test_an_upload_resumes_from_its_mark_after_a_restart(relays, alice, bob):
    begin = calls.BeginBlob(blob := new_id())
    state = alice.call(begin)
    assert (state.whole, state.last_nonce) == (0, b"")
    for attempt in (
        lambda: alice.put(blob, 1, [FULL]),
        lambda: alice.call(calls.FinishBlob(blob, 0)),
    ):
        with refused("incomplete_blob"):
            attempt()
    alice.put(blob, 0, [FULL[::-1], FULL])
    alice.put(blob, 0, [FULL[::-1]])  # A repeat does not move the mark back.
    for count in (1, 3):
        with refused("incomplete_blob"):
            alice.call(calls.FinishBlob(blob, count))
    relays.stop()
    alice = alice.again(relays.start().address)
    state = alice.call(begin)
    assert (state.whole, state.last_nonce) == (2, FULL[:16])
    alice.put(blob, 2, [b"end"])
    alice.call(calls.FinishBlob(blob, 3))
    assert alice.chunks(blob) == [FULL[::-1], FULL, b"end"]


def test_only_the_last_chunk_is_short(alice):
    blob = alice.begin()
    with refused("malformed"):
        alice.put(blob, 0, [b"short", FULL])
    with refused("incomplete_blob"):
        alice.put(blob, 1, [FULL])


def test_nothing_beyond_the_mark_is_served(node, alice):
    blob = alice.begin()
    alice.put(blob, 0, [FULL])
    node.relay.chunks.put(place_of(node, blob), 1, [FULL])  # As a crash before the mark leaves it.
    assert alice.call(calls.BeginBlob(blob)).whole == 1
    with refused("chunk_late"):
        alice.chunk(blob, 1, seconds=0.01)
    alice.call(calls.FinishBlob(blob, 1))
    assert alice.chunks(blob) == [FULL]


def test_a_blob_that_its_store_has_lost(node, alice):
    blob = alice.begin()
    alice.put(blob, 0, [FULL])
    node.relay.chunks.delete(place_of(node, blob))
    assert alice.call(calls.BeginBlob(blob)).last_nonce == b""
    with refused("no_blob"):
        alice.chunk(blob)


def test_a_preoffered_reader_waits_for_each_chunk_on_any_node(relays, location, alice, bob, carol):
    blob = alice.begin()
    alice.deposit(bob.parcel(blob=blob))
    reader = bob.again(relays.start().address if location.database else None)
    with refused("chunk_late"):
        reader.chunk(blob, seconds=0.02)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(reader.chunk, blob, seconds=60)
        alice.put(blob, 0, [FULL])
        assert waiting.result() == FULL
    with refused("chunk_late"):
        carol.chunk(blob, seconds=0.01)
    alice.put(blob, 1, [b"end"])
    alice.call(calls.FinishBlob(blob, 2))
    with refused("chunk_late"):  # The preoffer's claim has ended, and the offer's is yet to come.
        reader.chunk(blob, 1, seconds=0.01)
    alice.deposit(bob.parcel(blob=blob))
    alice.call(calls.FinishBlob(blob, 2))
    assert reader.chunks(blob, 1, seconds=60) == [b"end"]


@pytest.mark.parametrize("finished", [False, True])
def test_a_preoffer_keeps_no_blob_that_its_writer_gives_up(node, alice, bob, finished):
    blob = alice.begin()
    alice.deposit(bob.parcel(blob=blob))
    alice.put(blob, 0, [b"all"])
    if finished:
        alice.call(calls.FinishBlob(blob, 1))
    alice.call(calls.ReleaseBlobs([blob]))
    with refused("no_blob"):
        bob.chunk(blob, seconds=60)
    assert stored(node.relay.chunks) == []


def test_the_default_file_size_and_quota(node, alice, monkeypatch):
    monkeypatch.setattr(node.relay.chunks, "free_space", lambda: 100 * GIB)
    state = alice.call(calls.BeginBlob(new_id()))
    assert (state.quota_room, state.disk_room) == (32 * GIB, 32 * GIB)
    assert alice.call(calls.Hello([calls.VERSION])).file_size == 16 * GIB


@pytest.mark.parametrize("limits", [["file-size=1MiB"]])
def test_a_blob_that_outgrows_the_largest_file_is_dropped(node, alice):
    largest = stream.largest_blob(MIB)
    kept = alice.upload(bytes(largest))
    with refused("too_large"):
        alice.upload(bytes(largest + 1))
    assert stored(node.relay.chunks) == [kept]
    assert alice.call(calls.GetUsage()).blob_bytes == largest


@pytest.mark.parametrize("limits", [["blob-quota=3MiB"]])
def test_the_quota_counts_what_has_come(node, alice, bob):
    first, second = alice.upload(bytes(MIB)), new_id()
    assert alice.call(calls.BeginBlob(second)).quota_room == 2 * MIB
    alice.put(second, 0, [FULL])
    assert alice.call(calls.BeginBlob(second)).quota_room == 2 * MIB
    with refused("quota_exceeded"):
        alice.put(second, 1, [bytes(2 * MIB - len(FULL) + 1)])
    assert stored(node.relay.chunks) == [first]
    alice.upload(bytes(2 * MIB))
    with refused("quota_exceeded"):
        alice.begin()
    alice.call(calls.BeginBlob(first))
    bob.upload(b"x")
    alice.call(calls.ReleaseBlobs([first]))
    alice.upload(b"x")


def test_files_are_refused_before_the_disk_is_full(node, alice, bob, monkeypatch):
    relay, reserve = node.relay, node.relay.limits.disk_reserve
    monkeypatch.setattr(relay.chunks, "free_space", lambda: reserve + 4)
    assert alice.call(calls.BeginBlob(new_id())).disk_room == 4
    kept = alice.upload(b"1234")
    with refused("storage_full"):
        alice.upload(b"12345")
    assert stored(relay.chunks) == [kept]
    monkeypatch.setattr(relay.chunks, "free_space", lambda: reserve)
    with refused("storage_full"):
        alice.begin()
    monkeypatch.setattr(relay.database, "free_space", lambda: reserve // 8)
    alice.deposit(bob.parcel(b"just in time"))
    monkeypatch.setattr(relay.database, "free_space", lambda: reserve // 8 - 1)
    with refused("storage_full"):
        alice.deposit(bob.parcel())
    assert bob.take() == [b"just in time"]


def test_the_sweep_takes_abandoned_uploads_and_old_files(node, alice, bob, clock):
    def left_after(seconds):
        clock.now += seconds
        sweep(node.relay)
        return set(stored(node.relay.chunks))

    abandoned, stray, unsent, sent = new_id(), new_id(), alice.upload(b"a"), alice.upload(b"b")
    alice.call(calls.BeginBlob(abandoned))
    alice.put(abandoned, 0, [b"x"])
    node.relay.chunks.put(stray, 0, [b"left by a crash"])
    assert left_after(7 * DAY) == {abandoned, unsent, sent}
    alice.deposit(bob.parcel(blob=sent))
    assert left_after(1) == left_after(23 * DAY - 1) == {unsent, sent}
    assert left_after(1) == left_after(7 * DAY - 1) == {sent}
    assert left_after(1) == set()
    assert node.relay.database.query("SELECT * FROM claims") == []
    assert alice.call(calls.GetUsage()).blob_bytes == 0


@pytest.mark.parametrize("location", ["sqlite"], indirect=True)
def test_two_relays_can_share_a_place_for_blobs(relays, location, tmp_path):
    places = (type(location)(tmp_path / name, None, tmp_path.as_uri()) for name in "ab")
    one, other = (relays.start(location=place) for place in places)
    alice = RawDevice("alice").join(one.address)
    blob = alice.upload(b"file")
    sweep(other.relay)
    assert alice.chunk(blob) == b"file"
