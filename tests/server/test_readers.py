import os
from concurrent.futures import ThreadPoolExecutor

from ecmsg.protocol import calls
from ecmsg.protocol.files import SEALED_CHUNK_SIZE
from ecmsg.server import backup
from ecmsg.server.node import sweep
from tests.server.devices import new_id, refused, stored

FULL = os.urandom(SEALED_CHUNK_SIZE)


def bar(caller, blob, *names, barred=True):
    return caller.call(calls.BarReaders([calls.Bar(blob, name, barred) for name in names])).names


def test_a_bar_ends_one_claim_and_keeps_out_the_next_until_it_is_lifted(alice, bob, carol):
    blob = alice.upload(b"plans")
    alice.deposit(bob.parcel(blob=blob), carol.parcel(blob=blob))
    assert bar(alice, blob, "carol", "nobody") == []
    for _ in range(2):
        with refused("no_blob"):
            carol.chunk(blob)
        alice.deposit(carol.parcel(blob=blob))
    assert bob.chunk(blob) == b"plans"
    bar(alice, blob, "carol", barred=False)
    alice.deposit(carol.parcel(blob=blob))
    assert carol.chunk(blob) == b"plans"


def test_only_the_owner_bars_or_learns_who_fetched(alice, bob, carol):
    blob = alice.upload(FULL)
    alice.deposit(bob.parcel(blob=blob), carol.parcel(blob=blob))
    carol.chunk(blob)
    assert bar(bob, blob, "carol") == []
    assert carol.chunk(blob) == FULL
    assert bar(alice, blob, "bob", "carol") == ["carol"]
    bar(carol, blob, "carol", barred=False)
    alice.deposit(carol.parcel(blob=blob))
    with refused("no_blob"):
        carol.chunk(blob)


def test_bars_and_fetches_move_with_the_relay(
    relays, location, new_location, alice, bob, carol, tmp_path
):
    blob = alice.upload(FULL)
    alice.deposit(bob.parcel(blob=blob))
    bob.chunk(blob)
    bar(alice, blob, "carol")
    backup.write(location, tmp_path / "relay.zip")
    backup.restore(target := new_location("sqlite"), tmp_path / "relay.zip", moving=True)
    moved = relays.start(location=target)
    for each in (alice, carol):
        each.connect(moved.address).log_in()
    alice.deposit(carol.parcel(blob=blob))
    with refused("no_blob"):
        carol.chunk(blob)
    assert bar(alice, blob, "bob") == ["bob"]


def test_a_reader_who_waits_for_a_chunk_is_turned_away(alice, bob):
    alice.call(calls.BeginBlob(blob := new_id()))
    alice.put(blob, 0, [FULL])
    alice.deposit(bob.parcel(blob=blob))
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(bob.chunks, blob, 1, seconds=10)
        bar(alice, blob, "bob", "alice")
        alice.put(blob, 1, [FULL])
        with refused("no_blob"):
            waiting.result()
    assert alice.chunk(blob, 1) == FULL


def test_the_last_bar_deletes_the_blob_and_the_sweep_its_readers(node, alice, bob):
    blob = alice.upload(FULL)
    alice.deposit(bob.parcel(blob=blob))
    alice.call(calls.ReleaseBlobs([blob]))
    bob.chunk(blob)
    assert bar(alice, blob, "bob") == bar(alice, blob, "bob") == ["bob"]
    assert stored(node.relay.chunks) == []
    sweep(node.relay)
    assert node.relay.database.query("SELECT * FROM readers") == []
