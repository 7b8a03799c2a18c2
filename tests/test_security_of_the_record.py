"""What docs/security.md promises of the account's record, against a relay and a device's thief."""

import pytest

from ecmsg.errors import InvalidInput
from ecmsg.protocol.encoding import encode
from ecmsg.protocol.facts import BLOCKED
from ecmsg.protocol.record import Entry, EntryKind, KnownGroup, Page
from ecmsg.protocol.roster import Role, Seat
from tests.support.record import append_as, blocked, fact_entry, pages, serve
from tests.support.world import me

BLOCK = fact_entry(BLOCKED.fact(1, True, "bob"))


@pytest.fixture
def alice(relay):
    return relay.register("alice")


@pytest.fixture
def bob(relay, alice):
    bob = relay.register("bob")
    alice.send("bob", "hello")
    return bob


@pytest.fixture
def thief(relay, alice):
    """The keys of a linked device."""
    return me(relay.link(alice, "stolen"))


def has_blocked_bob(account):
    account.sync()
    return "bob" in blocked(account)


def opens(page, device):
    try:
        return bool(Page.verify(page, device.profile).open(device.id, device.key))
    except InvalidInput:
        return False


def test_the_relay_sees_no_name_in_it(relay, alice, bob):
    alice.block("pest.of.a.name")
    alice.create_group("conspiracy", ["bob"])
    assert not any(b"pest.of" in page or b"conspiracy" in page for page in pages(relay))


def test_a_removed_device_opens_no_later_page(relay, alice, bob, thief):
    assert all(opens(page, thief) for page in pages(relay))
    alice.remove_device("stolen")
    alice.block("bob")
    assert pages(relay)
    assert not any(opens(page, thief) for page in pages(relay))


def test_a_page_counts_only_until_its_writer_is_removed(relay, alice, bob, thief):
    phone = relay.link(alice, "phone")
    append_as(relay, thief, fact_entry(BLOCKED.fact(1, True, "carol")))
    alice.remove_device("stolen")
    assert blocked(alice) == {"carol"}
    relay.settle(alice, phone)
    append_as(relay, thief, BLOCK)
    assert not has_blocked_bob(phone)
    assert not has_blocked_bob(alice)


@pytest.mark.parametrize("how", ["recovered", "restored"])
def test_a_device_that_was_removed_earlier_cannot_write_to_a_new_first_one(
    relay, alice, bob, thief, how
):
    alice.backup(relay.folder / "backup", "correct horse")
    alice.remove_device("stolen")
    append_as(relay, thief, BLOCK)
    if how == "recovered":
        assert not has_blocked_bob(relay.recover(alice.recovery_code(), "new"))
    else:
        assert not has_blocked_bob(relay.restore(relay.folder / "backup", "new"))


def test_another_accounts_page_does_not_count(relay, alice, bob):
    append_as(relay, me(bob), BLOCK)
    serve(relay, pages(relay, "bob"))
    assert not has_blocked_bob(alice)


def test_a_bad_entry_costs_no_other(relay, alice, bob, thief):
    bad = [Entry(kind, b"\xc1") for kind in (*EntryKind, "from a later release")]
    append_as(relay, thief, *bad, fact_entry(BLOCKED.fact(1, True, "alice")), BLOCK)
    assert has_blocked_bob(alice)


def test_a_stolen_device_cannot_seat_anybody_where_the_account_is_no_admin(
    relay, alice, bob, thief
):
    bob.create_group("team", ["alice"])
    alice.sync()
    [group] = alice._store.read().groups.all()
    seats = [Seat("mallory", bytes(32), 9, Role.ADMIN), Seat("bob", bytes(32), 9, Role.GONE)]
    forged = KnownGroup("team", group.roster.merged(seats), group.inviter)
    append_as(relay, thief, Entry(EntryKind.GROUP, encode(forged)))
    alice.sync()
    assert alice.groups()[0].members == ("alice", "bob")


def test_a_removed_device_that_the_relay_lists_again_reads_no_new_page(relay, alice, bob, thief):
    relay.settle(alice, bob)
    row = relay.database.query("SELECT number, profile FROM accounts WHERE name = 'alice'")[0]
    old = pages(relay)
    alice.remove_device("stolen")
    relay.settle(alice, bob)
    relay.sql("UPDATE accounts SET number = ?, profile = ? WHERE name = 'alice'", *row)
    serve(relay, old)
    first = relay.recover(alice.recovery_code(), "new")
    first.block("pest")
    assert not any(opens(page, thief) for page in pages(relay))
    relay.settle(first, bob)
    assert [device.label for device in first.devices()] == ["recovered"]


def test_a_device_that_awaits_a_contacts_word_shares_its_own_and_then_reads(relay, alice, bob):
    laptop = relay.link(alice, "laptop")
    first = relay.recover(alice.recovery_code(), "new")
    first.block("pest")
    laptop.block("bore")
    relay.settle(first, laptop)
    written = pages(relay)
    relay.settle(first, laptop)
    assert pages(relay) == written
    assert (blocked(first), blocked(laptop)) == ({"pest", "bore"}, {"bore"})
    relay.settle(bob, first, laptop)
    assert blocked(laptop) == {"pest", "bore"}
