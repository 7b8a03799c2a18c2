"""A notice or a receipt goes to those whom it concerns, and to nobody else."""

import pytest

from ecmsg.client import Account
from ecmsg.protocol.content import Kind
from ecmsg.protocol.encoding import encode
from ecmsg.protocol.vouching import Vouching
from tests.client.test_false_backfills import in_team, key
from tests.client.watching import kinds_by, told, watch_contents
from tests.support.backfills import add_tom, make_team, recovered, said, say, shown
from tests.support.world import forge

CHANGES = {
    "edited": lambda account, id_: account.edit(id_, "changed"),
    "deleted": lambda account, id_: account.delete(id_),
    "reacted": lambda account, id_: account.react(id_, "👍"),
}


@pytest.mark.slow
@pytest.mark.parametrize("event", CHANGES)
def test_a_change_is_news_only_to_one_who_had_read_the_message(relay, alice, bob, event):
    laptop = relay.link(alice, "laptop")
    read = alice.send("bob", "read")
    relay.read(bob)
    unread = alice.send("bob", "unread")
    relay.settle(bob, laptop)
    for message in (read, unread):
        CHANGES[event](alice, message.id)
    relay.settle(bob, laptop)
    assert [m.about for m in bob.history() if m.event == event] == [read.id]
    assert told(laptop, event) == told(alice, event) == []


def test_a_reaction_that_crosses_a_delete_leaves_no_trace(relay, alice, bob):
    sent = alice.send("bob", "oops")
    relay.read(bob)
    bob.react(sent.id, "👍")
    reaction = relay.take(alice)
    alice.delete(sent.id)
    relay.put(alice, reaction)
    relay.settle(bob, alice)
    assert shown(alice, sent.id).reactions == shown(bob, sent.id).reactions == {}
    assert told(alice, "reacted") == []


@pytest.mark.slow
def test_our_own_pin_of_a_message_that_a_device_lacks_is_no_news_there(relay, alice, bob):
    laptop = relay.link(alice, "laptop")
    sent = bob.send("alice", "keep this")
    relay.take(laptop)
    alice.sync()
    alice.pin(sent.id)
    laptop.sync()
    assert said(laptop) == told(laptop, "pinned") == []


@pytest.mark.slow
def test_reading_a_note_to_self_is_told_once_to_our_devices(relay, alice, monkeypatch):
    laptop = relay.link(alice, "laptop")
    laptop.set_config("read-receipts", "on")
    alice.send("alice", "a note")
    made = watch_contents(monkeypatch)
    assert relay.texts(laptop) == ["a note"]
    assert kinds_by(laptop, made).count(Kind.READ) == 1


@pytest.mark.slow
def test_a_group_that_another_device_made_is_announced_as_our_own(relay, alice, bob):
    laptop = relay.link(alice, "laptop")
    alice.create_group("team", ["bob"])
    relay.settle(laptop, bob)
    assert told(bob, "group_changed") == ["alice added you to +team: alice, bob."]
    [text] = told(laptop, "group_changed")
    assert "added you" not in text and "+team: alice, bob." in text


@pytest.mark.slow
def test_a_new_device_is_announced_as_ours_or_as_theirs(relay, alice, bob, acquainted):
    laptop = relay.link(alice, "laptop")
    relay.link(alice, "phone")
    relay.settle(alice, laptop, bob)
    assert told(laptop, "new_device") == ["Your account has a new device."]
    assert set(told(bob, "new_device")) == {"alice has a new device."}


@pytest.mark.slow
@pytest.mark.parametrize("is_member", [True, False])
def test_a_backfill_is_advised_only_for_a_present_member(relay, is_member):
    alice, bob, _ = team = make_team(relay)
    say(relay, alice, "+team", "the past")
    relay.settle(*team)
    alice.verify("bob", bob.contact("alice").safety_number)
    if not is_member:
        alice.remove_member("team", "bob")
    relay.settle(*team)
    recovered(relay, bob, alice)
    alice.contact("bob")
    [text] = told(alice, "new_device")
    assert ("ecmsg backfill bob" in text) == is_member


def test_only_an_admins_vouch_counts_even_after_a_promotion(relay):
    alice, bob, tom = team = make_team(relay)
    add_tom(relay, team, history=None)
    for name, other in (("alice", alice), ("bob", bob)):
        other.contact("tom")
        tom.contact(name)
    tom.verify("bob", bob.contact("tom").safety_number)
    body = encode(Vouching([key(alice)]))
    forge(bob, ["tom"], Kind.VOUCH, body, **in_team(bob))
    tom.sync()
    alice.make_admin("team", "bob")
    relay.settle(*team)
    assert tom.contact("alice").vouched_by is None
    forge(bob, ["tom"], Kind.VOUCH, body, **in_team(bob))
    tom.sync()
    assert tom.contact("alice").vouched_by == "bob"


@pytest.mark.parametrize("is_admin_already", [False, True])
def test_a_vouch_that_overtakes_a_roster_waits_only_if_it_needs_it(relay, is_admin_already):
    alice, bob, tom = team = make_team(relay)
    add_tom(relay, team, history=None)
    tom.contact("bob")
    tom.verify("bob", bob.contact("tom").safety_number)
    if is_admin_already:
        alice.make_admin("team", "bob")
        relay.settle(*team)
    alice.make_admin("team", "tom" if is_admin_already else "bob")
    roster = relay.take(tom)
    bob.sync()
    forge(bob, ["tom"], Kind.VOUCH, encode(Vouching([key(alice)])), **in_team(bob))
    tom.sync()
    assert tom.contact("alice").vouched_by == ("bob" if is_admin_already else None)
    relay.put(tom, roster)
    tom.sync()
    assert tom.contact("alice").vouched_by == "bob"


def test_a_vouch_is_sent_once_while_nothing_in_the_group_changes(relay, monkeypatch):
    alice, bob, _ = team = make_team(relay)
    add_tom(relay, team, history=None)
    made = watch_contents(monkeypatch)
    alice.verify("bob", bob.contact("alice").safety_number)
    relay.settle(*team)
    alice.create_group("pair", ["bob"])
    relay.settle(*team)
    assert kinds_by(alice, made).count(Kind.VOUCH) == 1


def test_a_newcomer_is_sent_the_groups_settings_only_if_it_has_any(relay, monkeypatch):
    alice, _, tom = team = make_team(relay)
    made = watch_contents(monkeypatch)
    add_tom(relay, team, history=None)
    assert Kind.FACTS not in kinds_by(alice, made)
    alice.remove_member("team", "tom")
    alice.set_timer("+team", 60)
    add_tom(relay, team, history=None)
    assert tom.send("+team", "brief").timer == 60


def test_a_tokens_lost_mail_is_reported_with_its_cause_unless_it_is_blocked(relay, alice, bob):
    for name in ("ci", "noisy"):
        token = alice.create_token(name, ["bob"]).token
        Account.send_with_token(token, "bob", "first", clock=relay.clock)
        bob.sync()
        if name == "noisy":
            bob.block("alice.noisy")
        Account.send_with_token(token, "bob", "lost", clock=relay.clock)
        relay.clock.now += 31 * 86400
        relay.sweep()
        bob.sync()
    [text] = told(bob, "token_mail_lost")
    assert "alice.ci" in text and "it waited too long" in text


def test_no_read_receipt_goes_to_a_key_that_was_replaced(relay, alice, bob, monkeypatch):
    alice.set_config("read-receipts", "on")
    bob.send("alice", "from the old key")
    relay.settle(alice, bob)
    bob.unregister()
    new = relay.register("bob", home="new-bob")
    alice.contact("bob")
    alice.trust("bob", new.contact("alice").safety_number)
    made = watch_contents(monkeypatch)
    assert relay.texts(alice) == ["from the old key"]
    assert Kind.READ not in kinds_by(alice, made)


@pytest.mark.slow
def test_a_group_name_is_not_announced_for_a_group_that_was_forgotten(relay):
    _, bob, _ = team = make_team(relay)
    laptop = relay.link(bob, "laptop")
    bob.leave_group("team")
    relay.settle(*team, laptop)
    laptop.forget("+team", flush=False)
    bob.rename_group("team", "old-team")
    relay.settle(bob, laptop)
    assert not any("is now" in text for text in told(laptop, "group_changed"))
