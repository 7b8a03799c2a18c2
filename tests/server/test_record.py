from concurrent.futures import ThreadPoolExecutor

import pytest

from ecmsg.protocol import calls
from ecmsg.protocol.calls import MAX_RECORD_PAGES, MAX_RECORD_SIZE, page_id
from ecmsg.server import backup, directory
from tests.server.devices import RawDevice, refused


def write(device, page, after=None, replace=False):
    """Return whether the page is the head now."""
    call = calls.WriteRecord(after and page_id(after), page, replace)
    return device.call(call).head == page_id(page)


def read(device, after=None):
    reply = device.call(calls.ReadRecord(after and page_id(after)))
    return reply.pages, reply.from_start


@pytest.fixture
def laptop(node, alice):
    laptop = RawDevice("alice", alice.identity)
    alice.list_devices(2, alice, laptop)
    return laptop.join(node.address)


def test_a_page_follows_only_the_head_and_may_be_written_twice(alice, laptop, bob):
    assert alice.call(calls.Fetch()).record is None
    assert write(alice, b"one")
    assert write(alice, b"one")
    assert not write(laptop, b"rival")
    assert not write(laptop, b"rival", replace=True)
    assert write(laptop, b"two", after=b"one")
    assert alice.call(calls.Fetch()).record == page_id(b"two")
    assert read(alice) == ([b"one", b"two"], True)
    assert read(alice, after=b"one") == ([b"two"], False)
    assert read(alice, after=b"two") == ([], False)
    assert read(bob) == read(bob, after=b"one") == ([], True)
    assert write(alice, b"both", after=b"two", replace=True)
    assert read(laptop, after=b"two") == ([b"both"], True)


def test_one_of_many_writers_wins(alice):
    writers = [alice.again() for _ in range(6)]
    with ThreadPoolExecutor(6) as pool:
        won = list(pool.map(write, writers, [b"%d" % number for number in range(6)]))
    assert read(alice)[0] == [b"%d" % won.index(True)]
    assert won.count(True) == 1


def test_the_record_is_bounded_in_pages_and_bytes(alice):
    last = None
    for number in range(MAX_RECORD_PAGES):
        assert write(alice, b"%d" % number, last)
        last = b"%d" % number
    with refused("too_large"):
        write(alice, b"more", last)
    large = bytes(MAX_RECORD_SIZE - 1)
    assert write(alice, large, last, replace=True)
    with refused("too_large"):
        write(alice, b"ab", large)
    assert write(alice, b"a", large)
    assert read(alice)[0] == [large, b"a"]


@pytest.mark.parametrize("limits", [["record-rate=4"]])
def test_each_device_has_a_rate_and_a_large_page_counts_for_more(alice, laptop, clock):
    large = bytes(2 * 2**16)
    assert write(alice, large) and write(alice, b"one", large)
    with refused("rate_limited"):
        write(alice, b"two", b"one")
    assert write(laptop, b"two", b"one")
    clock.now += 60
    assert write(alice, bytes(2**20), b"two")


def test_a_page_wakes_the_accounts_other_devices(alice, laptop):
    assert not laptop.call(calls.Wait(0.05)).mail
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(laptop.call, calls.Wait(60))
        write(alice, b"one")
        assert waiting.result(timeout=30).mail
    assert not laptop.call(calls.Wait(0.05, page_id(b"one"))).mail


def test_a_removed_device_neither_reads_nor_writes(alice, laptop):
    write(alice, b"one")
    reader = laptop.again()
    alice.call(calls.Publish(alice.list_devices(3, alice).encoded))
    with refused("logged_out"):
        write(laptop, b"two", after=b"one")
    with refused("logged_out"):
        read(reader)
    assert read(alice)[0] == [b"one"]


def test_the_record_goes_with_its_account(node, alice):
    write(alice, b"one")
    directory.remove(node.relay.database, "alice")
    assert read(RawDevice("alice").join(node.address)) == ([], True)


def test_a_backup_holds_the_record(relays, location, new_location, alice, tmp_path):
    write(alice, b"one")
    write(alice, b"two", after=b"one")
    backup.write(location, tmp_path / "relay.zip")
    backup.restore(target := new_location("sqlite"), tmp_path / "relay.zip")
    alice.connect(relays.start(location=target).address).log_in()
    assert write(alice, b"three", after=b"two")
    assert read(alice) == ([b"one", b"two", b"three"], True)
