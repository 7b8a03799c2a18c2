"""Guards that ordinary use never meets, each tried from both sides."""

import pytest
from msgspec.structs import replace

from ecmsg.client import Account
from ecmsg.errors import InvalidInput
from ecmsg.protocol.content import Kind
from ecmsg.protocol.encoding import encode
from ecmsg.protocol.roster import MAX_NAMES, Role, Seat
from tests.client.watching import said
from tests.support.world import DAY, events, forge

# Tokens


def test_a_token_that_was_stored_as_an_account_is_no_change_of_key(relay, alice, bob):
    token = alice.create_token("ci", ["bob"]).token
    Account.send_with_token(token, "bob", "first")
    relay.read(bob)
    with bob._store.write() as tx:  # As a release that knew no tokens left it.
        tx.peers.put(replace(tx.peers.pinned("alice.ci"), owner=None))
    Account.send_with_token(token, "bob", "second")
    assert [(m.text, m.token_of) for m in relay.read(bob)] == [("second", "alice")]


def test_a_tokens_name_cannot_be_taken_by_an_account_unnoticed(relay, alice, bob):
    Account.send_with_token(alice.create_token("ci", ["bob"]).token, "bob", "true")
    relay.read(bob)
    relay.remove("alice.ci")
    relay.sql("DELETE FROM tokens")
    relay.register("alice.ci").send("bob", "false")
    arrived = relay.read(bob)
    assert "key_changed" in events(arrived)
    assert "false" not in [message.text for message in arrived]


# Groups


def test_one_who_left_is_added_again_by_an_admin_who_was_named_since(relay, alice, bob, carol):
    alice.create_group("team", ["bob", "carol"])
    relay.settle(alice, bob, carol)
    bob.leave_group("team")
    relay.settle(alice, bob, carol)
    alice.make_admin("team", "carol")
    carol.sync()
    carol.add_member("team", "bob")
    carol.send("+team", "welcome back")
    assert relay.texts(bob) == ["welcome back"]
    assert [set(group.admins) for group in bob.groups() if group.joined] == [{"alice", "carol"}]


def group_that_has_had(count, relay, alice, bob):
    """Make alice an admin of a group that has had so many names, of which two remain."""
    bob.create_group("team", ["alice"])
    bob.make_admin("team", "alice")
    [roster] = bob._store.read().groups.rosters()
    names = (f"former{number}" for number in range(count - len(roster.seats)))
    roster = roster.merged(Seat(name, bytes(32), 1, Role.GONE) for name in names)
    forge(bob, ["alice"], Kind.ROSTER, encode(roster), group=roster.id, epoch=roster.epoch)
    alice.sync()


def test_a_group_takes_its_last_name_and_no_more(relay, alice, bob, carol):
    relay.register("dave")
    group_that_has_had(MAX_NAMES - 1, relay, alice, bob)
    with pytest.raises(InvalidInput, match="can take no more changes"):
        alice.add_members("team", ["carol", "dave"])
    assert set(alice.add_member("team", "carol").members) == {"alice", "bob", "carol"}
    with pytest.raises(InvalidInput, match="can take no more changes"):
        alice.add_member("team", "dave")


def test_a_group_with_too_many_names_still_removes_and_takes_back(relay, alice, bob):
    group_that_has_had(MAX_NAMES + 1, relay, alice, bob)
    assert set(alice.remove_member("team", "bob").members) == {"alice"}
    assert set(alice.add_member("team", "bob").members) == {"alice", "bob"}


# Timers


def texts_after(seconds, relay, account):
    relay.clock.now += seconds
    return [message.text for message in said(account)]


def test_a_timer_waits_until_its_message_has_left(relay, alice, bob):
    alice.send("bob", "brief", expire=60, flush=False)
    assert texts_after(DAY, relay, alice) == ["brief"]
    alice.sync()
    assert texts_after(59, relay, alice) == ["brief"]
    assert texts_after(2, relay, alice) == []


def test_a_timer_waits_until_its_message_is_read(relay, alice, bob):
    alice.send("bob", "brief", expire=60)
    bob.sync()
    assert texts_after(DAY, relay, bob) == ["brief"]
    relay.read(bob)
    assert texts_after(59, relay, bob) == ["brief"]
    assert texts_after(2, relay, bob) == []


@pytest.mark.slow
def test_a_timer_starts_at_once_on_the_senders_other_device(relay, alice, bob):
    laptop = relay.link(alice, "laptop")
    alice.send("bob", "brief", expire=60)
    laptop.sync()
    assert texts_after(59, relay, laptop) == ["brief"]
    assert texts_after(2, relay, laptop) == []


def test_an_expired_message_is_not_quoted_while_a_busy_store_keeps_it(relay, alice, bob):
    brief = alice.send("bob", "brief", expire=60)
    relay.read(bob)
    assert bob.send("alice", "noted", reply=brief.id).quote.text == "brief"
    with relay.open("bob")._store.write():
        relay.clock.now += 61
        assert [(m.text, m.quote) for m in said(bob)] == [("noted", None)]


# Old keys


@pytest.mark.parametrize(
    ("claimed", "days", "opens"),
    [("3650d", 729, True), ("3650d", 731, False), ("1h", 1, True), ("1h", 3, False)],
)
def test_an_old_prekey_lasts_two_days_to_two_years_whatever_the_relay_claims(
    relay, claimed, days, opens
):
    relay.start(f"retention={claimed}")
    alice, bob = relay.register("alice"), relay.register("bob")
    alice.send("bob", "recorded")
    letters = relay.take(bob)
    for wait in (31, days):  # The first sync withdraws the prekey.
        relay.clock.now += wait * DAY
        bob.sync()
    relay.put(bob, letters)
    assert relay.texts(bob) == (["recorded"] if opens else [])


# Read receipts


@pytest.mark.parametrize(("blocked", "read_by"), [(False, ["bob"]), (True, [])])
def test_a_name_that_is_blocked_before_the_reading_gets_no_read_receipt(
    relay, alice, bob, blocked, read_by
):
    bob.set_config("read-receipts", "on")
    alice.send("bob", "seen?")
    relay.settle(alice, bob)
    if blocked:
        bob.block("alice")
    bob.mark_read(said(bob))
    relay.settle(bob, alice)
    assert said(alice)[0].read_by == read_by
