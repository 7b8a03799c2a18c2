from concurrent.futures import ThreadPoolExecutor

import pytest

from ecmsg.client.sync import bans
from ecmsg.errors import InvalidInput, RelayAway
from ecmsg.protocol import calls, linking
from ecmsg.server import census, directory, invitations
from ecmsg.server.node import sweep
from tests.server.devices import RawDevice, dial, new_id, refused
from tests.support.shell import until


def test_a_name_belongs_to_its_first_card(node, alice):
    with refused("name_taken"):
        RawDevice("alice").join(node.address)
    assert alice.call(calls.Publish(alice.profile.encoded)).profile == alice.profile.encoded
    assert alice.call(calls.LookUp(["bob", "alice"])).profiles == [None, alice.profile.encoded]


def test_a_profile_is_checked(node):
    stranger, profile = dial(node.address), RawDevice("alice").profile.encoded
    with refused("invalid_signature"):
        stranger.call(calls.Publish(profile[:-1] + bytes([profile[-1] ^ 1])))
    for broken in (
        b"",
        profile[:-1],
        *(profile.replace(b"alice", n) for n in (b"Alice", b"carol")),
    ):
        with refused("malformed"):
            stranger.call(calls.Publish(broken))
    assert census.totals(node.relay.database).accounts == 0


def test_the_longest_name_and_the_most_devices(node):
    first = RawDevice("a" * 32)
    others = [RawDevice(first.name, first.identity) for _ in range(7)]
    first.list_devices(1, first, *others)
    first.join(node.address)
    assert census.totals(node.relay.database).devices == 8
    with refused("malformed"):
        first.call(calls.LookUp(["a" * 33]))


def test_users_come_in_pages_in_one_order(node, monkeypatch):
    names = ["a-z", "a.b", "a0", "a_a", "aa"]
    *_, last = [RawDevice(name).join(node.address) for name in reversed(names)]
    monkeypatch.setattr(calls, "MAX_BATCH", 3)
    pages = [last.call(calls.ListUsers(after)).users for after in ("", "a0", "aa\0")]
    assert [[name for name, _ in page] for page in pages] == [names[:3], names[3:], []]
    assert [user.name for user in census.users(node.relay.database)] == names


def test_a_device_list_only_rises_and_its_heir_gets_the_files(node, alice, bob):
    blob = alice.upload(b"file")
    alice.deposit(bob.parcel(blob=blob))
    heir = RawDevice("bob", bob.identity)
    heir.list_devices(2, heir)
    heir.join(node.address)
    assert heir.call(calls.Publish(bob.profile.encoded)).profile == heir.profile.encoded
    assert heir.chunk(blob) == b"file"
    assert census.totals(node.relay.database).envelopes == 0
    with refused("logged_out"):
        bob.deposit(alice.parcel())
    with refused("device_removed"):
        bob.connect(node.address).log_in()


def test_a_login_learns_of_a_newer_list(alice):
    old = alice.profile
    alice.call(calls.Publish(alice.list_devices(2, alice).encoded))
    new, alice.profile = alice.profile, old
    assert alice.log_in().profile == new.encoded


def test_a_ban_is_found_behind_many_others(node, alice, bob):
    rows = [(number.to_bytes(32),) for number in range(2 * calls.MAX_BATCH)]
    node.relay.database.write(lambda tx: tx.insert("banned (fingerprint)", rows))
    directory.remove(node.relay.database, "bob")
    assert bans.among(alice.call, {alice.fingerprint, bob.fingerprint}) == {bob.fingerprint}


def test_only_the_keys_of_removed_accounts_are_banned(node, alice, bob):
    assert directory.remove(node.relay.database, "bob") == directory.Removed(True, [])
    assert [ban.fingerprint for ban in alice.call(calls.ListBans()).bans] == [bob.fingerprint]
    assert alice.call(calls.ListBans(after=bob.fingerprint)).bans == []


@pytest.mark.slow
def test_removal_frees_the_name_bans_the_key_and_cuts_connections(location, node, alice, bob):
    alice.deposit(bob.parcel(b"sent before"))
    waiter = alice.again()
    with ThreadPoolExecutor() as pool, location.open_database(create=False) as operators:
        waiting = pool.submit(waiter.call, calls.Wait(60))
        until(lambda: len(node.relay.waiters))
        directory.remove(operators, "alice")
        with refused("logged_out"):
            waiting.result(30)
        with pytest.raises(InvalidInput, match="nobody named alice"):
            directory.remove(operators, "alice")
    with refused("logged_out"):
        alice.letters()
    with pytest.raises(RelayAway):
        alice.call(calls.Hello([calls.VERSION]))
    with refused("account_removed"):
        alice.connect(node.address).log_in()
    with refused("account_removed"):
        alice.join(node.address)
    assert RawDevice("alice").join(node.address).letters() == []
    assert bob.take() == [b"sent before"]


@pytest.mark.parametrize("limits", [["registration-rate=2"]])
def test_registration_rate(node, alice, bob, clock):
    with refused("rate_limited"):
        RawDevice("carol").join(node.address)
    clock.now += 30
    RawDevice("carol").join(node.address)
    with refused("rate_limited"):
        RawDevice("dave").join(node.address)


def test_closed_registration_still_serves_its_accounts(relays, alice):
    relays.stop()
    address = relays.start(registration="closed").address
    alice.list_devices(2, alice)
    assert alice.join(address).letters() == []
    with refused("registration_closed"):
        RawDevice("bob").join(address)


def test_an_invitation_works_once_for_its_name_until_it_expires(relays, clock):
    node = relays.start(registration="invite")
    database, address = node.relay.database, node.address
    _, for_bob = invitations.create(database, "bob", clock.now + 10)
    _, late = invitations.create(database, None, clock.now + 10)
    cancelled, revoked = invitations.create(database, None, clock.now + 10)
    invitations.revoke(database, f" {cancelled.id.upper()} ")
    assert late not in {v for row in database.query("SELECT * FROM invitations") for v in row}
    with refused("invitation_needed"):
        RawDevice("alice").join(address)
    for secret in (for_bob, revoked, bytes(20)):
        with refused("bad_invitation"):
            RawDevice("alice").join(address, secret)
    clock.now += 9
    RawDevice("bob").join(address, for_bob).join(address, for_bob)  # As after a lost answer.
    with refused("name_taken"):
        RawDevice("bob").join(address, late)
    assert len(invitations.unused(database, clock.now)) == 1
    clock.now += 2
    with refused("bad_invitation"):
        RawDevice("carol").join(address, late)
    sweep(node.relay)
    assert database.query("SELECT * FROM invitations") == []


def test_a_link_slot_takes_one_request(node, alice, bob, clock):
    slot, stranger = new_id(), dial(node.address)
    with refused("bad_link_code"):
        stranger.call(calls.JoinLink(slot, b"first"))
    assert alice.call(calls.OpenLink(slot)).request is None
    for _ in range(2):
        assert stranger.call(calls.JoinLink(slot, b"first")).profile == alice.profile.encoded
    with refused("bad_link_code"):
        stranger.call(calls.JoinLink(slot, b"second"))
    assert bob.call(calls.OpenLink(slot)).request is None
    bob.call(calls.CloseLink(slot))
    assert alice.call(calls.OpenLink(slot)).request == b"first"
    clock.now += linking.LIFETIME
    with refused("bad_link_code"):
        stranger.call(calls.JoinLink(slot, b"first"))
    alice.call(calls.CloseLink(slot))
    assert node.relay.database.query("SELECT * FROM links") == []
