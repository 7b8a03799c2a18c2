import os

import pytest
from msgspec.structs import replace

from ecmsg.protocol import calls
from ecmsg.protocol.calls import RelayRole, Verdict
from ecmsg.protocol.requests import RequestCode, name_of, proof_hash
from ecmsg.server import backup, census, directory
from ecmsg.server.node import sweep
from tests.server.devices import RawDevice, new_id, refused, stored
from tests.server.test_cluster import race

DAY, MIB = 86400, 2**20


def make(owner, max_size=MIB):
    code, terms = RequestCode.issue(owner.address, owner.profile, max_size)
    hash_ = proof_hash(code.proof)
    owner.call(calls.CreateRequest(hash_, terms.profile, code.seal(terms), DAY, max_size))
    return code


class Holder(RawDevice):
    def __init__(self, code, sending=None, address=None):
        self.sending = sending or new_id()
        self.connect(address or code.address).call(calls.Hello([calls.VERSION]))
        self.opened = self.call(calls.OpenRequest(code.proof, self.sending))


@pytest.fixture
def code(alice):
    return make(alice)


def states(owner):
    return sorted(each.state for each in owner.call(calls.ListRequests()).requests)


def test_a_holder_writes_to_the_owner_once_and_does_nothing_else(node, alice, bob, code):
    holder = Holder(code)
    blob = holder.upload(b"scan")
    for request in (
        *(calls.Deposit([bob.parcel()]), calls.Deposit([alice.parcel(), alice.parcel()])),
        *(calls.Deposit([]), calls.Deposit([replace(alice.parcel(), weight=2)])),
        *(calls.LookUp(["bob"]), calls.ClaimPrekeys([bob.id]), calls.ListUsers()),
        *(calls.Fetch(), calls.GetUsage(), calls.ReadRecord(None), calls.GetChunks(blob, 0, 1)),
        *(calls.ListRequests(), calls.EndRequest(code.id), calls.ListTokens()),
        calls.OpenRequest(code.proof, new_id()),
    ):
        with refused("forbidden"):
            holder.call(request)
    assert holder.call(calls.BeginBlob(blob)).quota_room < 8 * MIB
    assert holder.deposit(alice.parcel(b"sent")) == [Verdict.STORED]
    assert [(each.sender, each.envelope) for each in alice.letters()] == [
        (name_of(code.id), b"sent")
    ]
    assert alice.chunk(blob) == b"scan"
    with refused("logged_out"):
        holder.deposit(alice.parcel())
    with refused("request_used"):
        Holder(code)
    repeat = Holder(code, holder.sending)
    assert repeat.opened.filled
    with refused("logged_out"):
        repeat.deposit(alice.parcel())
    assert (states(alice), census.totals(node.relay.database).devices) == (["used"], 2)


def test_a_deposit_is_stored_whole_or_not_at_all(alice, code):
    holder = Holder(code)
    assert Verdict.STORED not in holder.deposit(
        alice.parcel(), replace(alice.parcel(), device=new_id())
    )
    assert (alice.letters(), states(alice)) == ([], ["active"])


def test_of_two_deposits_at_once_one_is_stored(node, alice, code):
    holders = [Holder(code), Holder(code)]
    for holder in holders:
        holder.upload(b"scan")
    assert "logged_out" in race(lambda each: each.deposit(alice.parcel()), holders)
    assert (len(alice.letters()), len(stored(node.relay.chunks))) == (1, 1)


def test_each_sending_has_its_own_room_and_the_idlest_makes_way(node, clock, alice, code):
    first, second = Holder(code), Holder(code)
    for holder in (first, second):
        clock.now += 1
        kept = [holder.upload(os.urandom(MIB)) for _ in range(5)]
        with refused("too_large"):
            holder.upload(os.urandom(MIB))
    Holder(code)
    Holder(code)
    with refused("logged_out"):
        first.upload(b"more")
    assert set(stored(node.relay.chunks)) == set(Holder(code, second.sending).opened.blobs)
    assert set(stored(node.relay.chunks)) == set(kept)


@pytest.mark.parametrize("limits", [["mailbox-envelopes=1"]])
def test_an_owners_requests_share_their_room_in_a_mailbox(alice, code):
    assert Holder(code).deposit(alice.parcel()) == [Verdict.STORED]
    assert Holder(make(alice)).deposit(alice.parcel()) == [Verdict.FULL]


@pytest.mark.parametrize("limits", [["requests=1", "share-connections=1", "share-rate=3"]])
def test_the_limits(node, alice, code):
    with refused("too_many_requests"):
        make(alice)
    holder = Holder(code)
    with refused("rate_limited"):
        Holder(code, holder.sending)
    with refused("request_unknown"):
        Holder(replace(code, secret=new_id()))
    with refused("rate_limited"):
        Holder(replace(code, secret=new_id()))
    for _ in range(4):
        alice.call(calls.EndRequest(code.id))
        code = make(alice)
    assert states(alice) == ["active", "revoked"]


def test_they_can_be_switched_off(relays, alice, code):
    relays.stop()
    address = relays.start("requests=0").address
    with refused("requests_off"):
        make(alice.again(address))
    with refused("requests_off"):
        Holder(replace(code, port=address.port))


@pytest.mark.parametrize("ending", ["revoked", "expired", "removed", "unlinked", "guest"])
def test_an_ending_cuts_a_holder_off(node, clock, alice, ending):
    laptop = RawDevice("alice", alice.identity)
    alice.call(calls.Publish(alice.list_devices(2, alice, laptop).encoded))
    holder = Holder(code := make(alice))
    holder.upload(b"scan")
    if ending == "revoked":
        alice.call(calls.EndRequest(code.id))
    elif ending == "expired":
        clock.now += DAY
    elif ending == "removed":
        directory.remove(node.relay.database, "alice")
    elif ending == "unlinked":
        alice.call(calls.Publish(alice.list_devices(3, alice).encoded))
    else:
        directory.set_role(node.relay.database, "alice", RelayRole.GUEST)
    with refused("logged_out"):
        holder.deposit(alice.parcel())
    with refused({"expired": "request_expired", "guest": "guest"}.get(ending, "request_revoked")):
        Holder(code)
    clock.now += DAY
    sweep(node.relay)
    assert stored(node.relay.chunks) == []
    clock.now += 31 * DAY
    sweep(node.relay)
    with refused("request_unknown"):
        Holder(code)


def test_only_its_owner_sees_it_and_no_account_has_such_a_name(node, bob, code):
    assert states(bob) == []
    with refused("request_unknown"):
        bob.call(calls.EndRequest(code.id))
    with refused("name_taken"):
        RawDevice("request-0123456789ab").join(node.address)


def test_a_backup_keeps_requests_and_their_uploads(
    relays, location, new_location, tmp_path, alice, code
):
    holder, used = Holder(code), make(alice)
    blob = holder.upload(b"scan")
    Holder(used).deposit(alice.parcel())
    backup.write(location, tmp_path / "relay.zip")
    backup.restore(moved := new_location("sqlite"), tmp_path / "relay.zip")
    address = relays.start(location=moved).address
    assert Holder(code, holder.sending, address).opened.blobs == [blob]
    with refused("request_used"):
        Holder(used, address=address)
