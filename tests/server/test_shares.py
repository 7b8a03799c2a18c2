import os

import pytest

from ecmsg.errors import RelayAway
from ecmsg.protocol import calls
from ecmsg.protocol.calls import RelayRole
from ecmsg.protocol.shares import share_id
from ecmsg.server import backup, directory
from ecmsg.server.node import sweep
from ecmsg.server.storage import Location
from tests.server.devices import RawDevice, dial, new_id, refused, run_of, stored
from tests.server.test_cluster import race
from tests.support.shell import until

DAY = 86400
LATCH = bytes(range(32))


class RawShare:
    def __init__(self, owner, downloads=1, seconds=DAY, data=b"chunk"):
        self.owner, self.proof, self.blob = owner, os.urandom(32), owner.upload(data)
        self.id = share_id(self.proof)
        boxes = b"descriptor", b"label", LATCH
        self.creation = calls.CreateShare(self.id, self.blob, *boxes, seconds, downloads)
        self.created = owner.call(self.creation)
        owner.call(calls.ReleaseBlobs([self.blob]))

    def open(self, download=None, address=None):
        reader = dial(address or self.owner.address)
        opened = reader.call(calls.OpenShare(self.proof, download or new_id()))
        assert opened.descriptor == b"descriptor"
        return reader

    def take(self, download=None, address=None):
        reader = self.open(download, address)
        assert reader.call(calls.TakeShare()).latch == LATCH
        return reader

    def chunk(self, reader):
        [chunk] = run_of(reader, calls.GetChunks(self.blob, 0, calls.MAX_RUN))
        return chunk

    def download(self, address=None):
        reader = self.take(address=address)
        assert self.chunk(reader) == b"chunk"
        reader.call(calls.ReleaseBlobs([self.blob]))

    @property
    def state(self):
        return next(s for s in self.owner.call(calls.ListShares()).shares if s.id == self.id)


def is_deleted(node, share):
    sql = "SELECT blob, descriptor, latch FROM shares WHERE id = ?"
    erased = node.relay.database.query(sql, share.id) == [(None, None, None)]
    return erased and share.blob not in stored(node.relay.chunks)


def test_only_counted_downloads_get_chunks_and_the_last_deletes(node, alice):
    share = RawShare(alice, downloads=2)
    assert alice.call(share.creation) == share.created
    with refused("forbidden"):
        share.chunk(share.open())
    with refused("share_unknown"):
        dial(node.address).call(calls.OpenShare(os.urandom(32), new_id()))
    sweep(node.relay)
    share.download()
    assert (share.state.state, share.state.fetched, share.state.opened) == ("active", 1, 2)
    assert alice.call(calls.GetUsage()).blob_bytes
    share.download()
    assert is_deleted(node, share)
    assert alice.call(calls.GetUsage()).blob_bytes == 0
    with refused("share_used"):
        share.open()


def test_a_reader_reaches_nothing_else(alice, bob):
    share, other = RawShare(alice), RawShare(alice)
    reader = share.open()
    with refused("no_blob"):
        other.chunk(reader)
    for request in (
        *(calls.LookUp(["bob"]), calls.ListUsers(), calls.Deposit([bob.parcel()])),
        *(calls.BeginBlob(new_id()), calls.WithdrawBlobs([share.blob]), calls.ListShares()),
        *(calls.RevokeShare(share.id), calls.OpenShare(other.proof, new_id())),
    ):
        with refused("forbidden"):
            reader.call(request)
    with refused("forbidden"):
        bob.call(calls.TakeShare())
    with refused("share_unknown"):
        bob.call(calls.RevokeShare(share.id))
    with refused("no_blob"):
        bob.call(calls.CreateShare(new_id(), share.blob, b"", b"", LATCH, 60, 1))
    with refused("forbidden"):
        bob.call(calls.CreateShare(share.id, bob.upload(b"x"), b"", b"", LATCH, 60, 1))
    share.download()


@pytest.mark.parametrize("limits", [["share-tries=2"]])
def test_of_many_racers_on_any_nodes_one_wins(relays, limits, node, location, alice):
    share, second = RawShare(alice), relays.start(*limits) if location.database else node
    readers = [share.open(address=(node, second)[n % 2].address) for n in range(8)]
    outcomes = race(lambda reader: reader.call(calls.TakeShare()).latch, readers)
    assert sorted(outcomes, key=str) == [LATCH, *["share_used"] * 7]
    assert sorted(race(share.chunk, readers), key=str) == [b"chunk", *["share_used"] * 7]


def test_a_counted_download_may_come_back_until_the_share_expires(node, alice, clock):
    share, download = RawShare(alice), new_id()
    share.open(download).call(calls.TakeShare())
    with refused("share_used"):
        share.open()
    clock.now += DAY - 1
    sweep(node.relay)
    again = share.open(download)
    assert (share.chunk(again), again.call(calls.TakeShare()).latch) == (b"chunk", LATCH)
    assert share.state.fetched == 1
    clock.now += 1
    sweep(node.relay)
    assert is_deleted(node, share)
    with refused("share_expired"):
        share.open(download)
    clock.now += node.relay.limits.retention + 1
    sweep(node.relay)
    assert node.relay.database.query("SELECT * FROM share_downloads") == []


@pytest.mark.parametrize("limits", [["share-tries=3"]])
def test_unfinished_downloads_are_bounded(node, alice):
    def served():
        return node.relay.database.query("SELECT served FROM shares")[0][0]

    share, download = RawShare(alice, downloads=2), new_id()
    for copies in range(2, 13, 2):
        reader = share.take(download)
        assert [share.chunk(reader), share.chunk(reader)] == [b"chunk"] * 2
        with refused("logged_out"):
            share.chunk(reader)
        assert served() == copies
        assert share.state.state == ("active" if copies < 6 else "exhausted")
    for attempt in (share.open, lambda: share.open(download)):
        with refused("share_exhausted"):
            attempt()


def test_revoking_deletes_it_and_stops_its_readers(node, alice):
    share = RawShare(alice)
    reader = share.open()
    assert alice.call(calls.RevokeShare(share.id)).state == "revoked"
    assert is_deleted(node, share)
    for attempt in (
        share.open,
        lambda: share.chunk(reader),
        lambda: reader.call(calls.TakeShare()),
    ):
        with refused("share_revoked"):
            attempt()


@pytest.mark.parametrize("limits", [["retention=2d"]])
def test_it_expires_and_is_then_forgotten(node, alice, clock):
    opened, swept, capped = RawShare(alice), RawShare(alice), RawShare(alice, seconds=9 * DAY)
    assert capped.created.expires == clock.now + 2 * DAY
    clock.now += DAY - 1
    opened.open()
    clock.now += 1
    with refused("share_expired"):
        opened.open()
    assert is_deleted(node, opened)
    assert not is_deleted(node, swept)
    sweep(node.relay)
    assert is_deleted(node, swept)
    capped.download()
    clock.now += 2 * DAY + 1
    sweep(node.relay)
    with refused("share_unknown"):
        swept.open()


def test_it_ends_with_its_owners_account(node, alice):
    share = RawShare(alice)
    directory.remove(node.relay.database, "alice")
    with refused("share_revoked"):
        share.open()
    sweep(node.relay)
    assert is_deleted(node, share)
    assert RawDevice("alice").join(node.address).call(calls.ListShares()).shares == []


def test_a_guest_has_none(node, alice):
    share = RawShare(alice)
    directory.set_role(node.relay.database, "alice", RelayRole.GUEST)
    for attempt in (
        share.open,
        lambda: RawShare(alice),
        lambda: alice.call(calls.CheckShareRoom()),
    ):
        with refused("guest"):
            attempt()


@pytest.mark.parametrize("limits", [["shares=2"]])
def test_the_number_of_shares_and_of_ended_ones_is_limited(alice):
    RawShare(alice)
    for _ in range(5):
        second = RawShare(alice)
        with refused("too_many_shares"):
            RawShare(alice)
        second.download()
    assert len(alice.call(calls.ListShares()).shares) == 4
    RawShare(alice).take()  # It is used up, but still kept for its reader.
    with refused("too_many_shares"):
        RawShare(alice)


@pytest.mark.parametrize("limits", [["share-connections=2", "account-connections=2"]])
def test_connections_are_limited_apart_from_the_owners(node, alice):
    share = RawShare(alice)
    readers = [share.open(), share.open()]
    with refused("rate_limited"):
        share.open()
    assert alice.again()
    readers.pop().close()
    until(lambda: node.relay.share_seats._taken["alice"] == 1)
    share.download()


@pytest.mark.parametrize("limits", [["share-rate=3"]])
def test_guesses_are_limited(node, alice, clock):
    share, guesser = RawShare(alice), dial(node.address)
    for code in ("share_unknown", "share_unknown", "share_unknown", "rate_limited"):
        with refused(code):
            guesser.call(calls.OpenShare(os.urandom(32), new_id()))
    clock.now += 20
    share.download()


def test_a_readers_frames_stay_small(alice):
    share = RawShare(alice)
    reader = share.open()
    with refused("forbidden"):
        reader.call(calls.Deposit([alice.parcel(bytes(8000))]))
    with pytest.raises(RelayAway):
        reader.call(calls.Deposit([alice.parcel(bytes(8192))]))

    reader, put = share.take(), calls.PutChunks(share.blob, 0)
    with refused("forbidden"):
        reader.send_run(put, [bytes(8192)])()
    assert share.chunk(reader) == b"chunk"
    with pytest.raises(RelayAway):
        reader.send_run(put, [bytes(8193)])
        share.chunk(reader)


def test_the_operator_switches_shares_off(relays, alice):
    share = RawShare(alice)
    relays.stop()
    address = relays.start("shares=0").address
    for attempt in (lambda: share.open(address=address), lambda: RawShare(alice.again(address))):
        with refused("shares_off"):
            attempt()


def test_shares_and_their_counts_survive_a_backup(relays, location, new_location, alice, tmp_path):
    share = RawShare(alice, downloads=2)
    share.download()
    backup.write(Location(location.data, location.database), tmp_path / "relay.zip")
    backup.restore(target := new_location("sqlite"), tmp_path / "relay.zip", moving=True)
    address = relays.start(location=target).address
    share.download(address)
    with refused("share_used"):
        share.open(address=address)
