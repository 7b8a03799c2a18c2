"""What a blocked name, a former member or a stolen device is not told, and cannot bring about."""

import io

import pytest

from ecmsg.client import Account
from ecmsg.errors import InvalidInput
from ecmsg.protocol.amendments import Edit, Original
from ecmsg.protocol.backfill import Page
from ecmsg.protocol.content import Kind
from ecmsg.protocol.encoding import MAX_COUNT, encode
from ecmsg.protocol.facts import BLOCKED, TIMER, Fact
from ecmsg.protocol.record import Entry, EntryKind, KnownGroup
from ecmsg.protocol.reports import ShareFetched, encode_report
from ecmsg.protocol.roster import MAX_MEMBERS, Role, Roster, Seat
from ecmsg.protocol.summary import Summary
from tests.client.test_backfilled_rivals import FILE, OFFER, tell
from tests.client.test_false_backfills import ID, key, quoting
from tests.support.backfills import ALL, said, say, shown
from tests.support.record import append_as, blocked, fact_entry
from tests.support.world import forge, me, received


def timers(account):
    return {each.name: each.timer for each in account.conversations() if each.timer}


def summary(sender, *facts):
    return encode(Summary(me(sender).profile.encoded, [], list(facts), [], False))


def test_a_blocked_member_neither_sets_nor_learns_the_timer_between_two(relay, alice, bob):
    alice.create_group("team", ["bob"])
    relay.settle(alice, bob)
    alice.block("bob")
    forge(bob, ["alice"], Kind.SUMMARY, summary(bob, TIMER.fact(9, 60, scope="alice")))
    relay.settle(alice, bob)
    assert timers(alice) == {}
    append_as(relay, me(alice), fact_entry(TIMER.fact(9, 60, scope="bob")))
    relay.settle(alice, bob)
    forge(bob, ["alice"], Kind.SUMMARY, summary(bob))
    relay.settle(alice, bob)
    assert (timers(alice), timers(bob)) == ({"bob": 60}, {})


@pytest.mark.slow
def test_a_summary_sets_nothing_of_the_account_or_of_anothers_conversation(relay, alice, bob):
    laptop = relay.link(alice, "laptop")
    facts = BLOCKED.fact(9, True, "carol"), TIMER.fact(9, 60, scope="carol")
    forge(bob, ["alice"], Kind.SUMMARY, summary(bob, *facts))
    alice.sync()
    assert (blocked(alice), timers(alice)) == (set(), {})
    forge(laptop, [], Kind.SUMMARY, summary(laptop, *facts))
    alice.sync()
    assert (blocked(alice), timers(alice)) == (set(), {"carol": 60})


def test_the_record_gives_only_its_latest_facts_and_groups_that_could_exist(relay, alice):
    def group(title, count=1, epoch=1, role=Role.ADMIN):
        seats = [Seat("alice", key(alice), epoch, role)]
        seats += [Seat(f"n{n}", bytes(32), 1, Role.MEMBER) for n in range(count - 1)]
        roster = Roster(key(alice), title.encode().ljust(16), title, seats)
        return Entry(EntryKind.GROUP, encode(KnownGroup(title, roster, None)))

    facts = BLOCKED.fact(2, False, "bob"), BLOCKED.fact(1, True, "bob"), Fact("", "new", "", 1, b"")
    groups = group("crowd", MAX_MEMBERS + 1), group("late", epoch=MAX_COUNT // 2 + 1)
    groups += group("left", role=Role.GONE), group("team")
    append_as(relay, me(alice), *map(fact_entry, facts), *groups)
    alice.sync()
    assert ([each.name for each in alice.groups()], blocked(alice)) == (["team"], set())


@pytest.mark.slow
def test_the_record_brings_a_contacts_removal_to_a_device_that_missed_it(relay, alice, bob):
    laptop = relay.link(alice, "laptop")
    relay.link(bob, "phone")
    alice.send("bob", "hello")
    relay.settle(alice, laptop, bob)
    bob.remove_device("phone")
    alice.sync()
    relay.take(laptop)
    laptop.sync()
    assert [contact.devices for contact in laptop.contacts()] == [1]


@pytest.mark.slow
def test_a_stolen_device_cannot_stop_edits_in_silence(relay, alice, bob):
    laptop = relay.link(alice, "laptop")
    message = alice.send("bob", "text")
    original = Original(bytes.fromhex(message.id), "text", 0, None)
    forge(laptop, [], Kind.EDIT, encode(Edit(original, MAX_COUNT, "last")), to="bob")
    with pytest.raises(InvalidInput, match="cannot be changed again"):
        alice.edit(message.id, "edited")
    assert alice.delete(message.id).deleted


@pytest.mark.slow
@pytest.mark.parametrize("is_first", [True, False])
def test_only_the_first_device_gives_the_file_of_a_message_in_the_history(
    relay, alice, bob, is_first
):
    sent = bob.send_file("alice", io.BytesIO(b"x"), name="a.txt")
    alice.fetch_into(sent.id, io.BytesIO())
    laptop = relay.link(alice, "laptop")
    giver, holder = (alice, laptop) if is_first else (laptop, alice)
    page = Page([quoting(bob, id_=bytes.fromhex(sent.id), **FILE)], OFFER)
    tell(giver, holder, Kind.BACKFILL, page, to="bob")
    assert shown(holder, sent.id).waiting is is_first


def test_a_backfill_goes_on_without_an_author_who_has_left(relay, alice, bob, carol):
    alice.create_group("team", ["bob"])
    bob.sync()
    say(relay, bob, "+team", "by bob")
    bob.leave_group("team")
    relay.settle(alice, bob)
    alice.add_member("team", "carol", history=ALL)
    assert (relay.take(bob), carol.sync(), said(carol)) == ([], None, ["by bob"])


def test_a_disappearing_messages_edit_tells_a_later_member_nothing(relay, alice, bob, carol):
    alice.create_group("team", ["bob"])
    message = alice.send("+team", "text", expire=3600)
    alice.add_member("team", "carol")
    relay.settle(alice, bob, carol)
    alice.edit(message.id, "edited")
    bob.sync()
    assert (relay.take(carol), received(bob)) == ([], ["edited"])


def test_leaving_one_group_ends_only_the_uploads_to_that_group(relay, alice, bob):
    for name in "team", "crew":
        bob.create_group(name, ["alice"])
    alice.sync()
    sent = [
        alice.send_file(to, io.BytesIO(b"x"), name="a", flush=False)
        for to in ("+team", "+crew", "bob")
    ]
    alice.leave_group("team")
    alice.sync()
    assert [shown(alice, each.id).status for each in sent] == ["failed", "sent", "sent"]


@pytest.mark.slow
def test_what_one_erased_of_a_request_stays_erased_on_a_linked_device(relay, alice):
    laptop = relay.link(alice, "laptop")
    Account.put(alice.request().code, "text", files=[io.BytesIO(b"x")], name="a")
    late = relay.take(laptop)
    for message in relay.read(alice):
        if message.kind != "notice":
            alice.delete(message.id, local=True)
    laptop.sync()
    relay.put(laptop, late)
    laptop.sync()
    assert (said(laptop), laptop.waiting_files()) == ([], [])


@pytest.mark.slow
def test_a_new_device_gets_no_message_whose_file_still_waits(relay, alice, bob):
    bob.send("alice", "text")
    bob.send_file("alice", io.BytesIO(b"x"), name="a")
    alice.sync()
    laptop = relay.link(alice, "laptop")
    assert said(laptop) == ["text"]


def test_a_second_key_that_waits_makes_a_member_unverified(relay, alice, bob):
    alice.create_group("team", ["bob"])
    alice.verify("bob", bob.contact("alice").safety_number)
    assert alice.groups()[0].verified == ("bob",)
    relay.remove("bob")
    relay.register("bob", home="new bob")
    assert (alice.contact("bob").trust, alice.groups()[0].verified) == ("changed", ())


def test_a_roster_at_the_last_epoch_takes_no_change(relay, alice, bob):
    seats = [Seat(each.name, key(each), MAX_COUNT, Role.ADMIN) for each in (alice, bob)]
    roster = Roster(key(alice), ID, "team", seats)
    forge(alice, ["bob"], Kind.ROSTER, encode(roster), group=roster.id)
    with pytest.raises(InvalidInput, match="no more changes"):
        bob.remove_member("team", "alice")


def test_an_edit_or_a_delete_is_told_only_of_a_message_that_was_read(relay, alice, bob):
    read = alice.send_many("bob", ["one", "two"])
    relay.read(bob)
    unread = alice.send_many("bob", ["three", "four"])
    for edited, deleted in read, unread:
        alice.edit(edited.id, "edited")
        alice.delete(deleted.id)
    told = [(each.event, each.about) for each in relay.read(bob) if each.kind == "notice"]
    assert told == [("edited", read[0].id), ("deleted", read[1].id)]


@pytest.mark.parametrize(("sender", "event"), [("", "share_fetched"), ("bob", "envelope_rejected")])
def test_no_account_can_send_a_report_in_the_relays_name(relay, alice, sender, event):
    relay.put(alice, [(sender, encode_report(ShareFetched(ID, ID, b"", 1, 1)))])
    assert [message.event for message in relay.read(alice)] == [event]
