"""Shared settings: who may write one, and how two ends find that they differ."""

import pytest

from ecmsg.protocol.content import MAX_TIME, Kind
from ecmsg.protocol.encoding import MAX_COUNT, encode
from ecmsg.protocol.facts import BLOCKED, SETTINGS, TIMER, TRUST, Scope, Setting, Trust
from ecmsg.protocol.summary import Summary
from tests.client.watching import kinds_by, told, watch_contents
from tests.support.record import append_as, fact_entry
from tests.support.world import DAY, forge, me, received


@pytest.fixture
def made(monkeypatch):
    return watch_contents(monkeypatch)


def timers(account):
    return {each.name: each.timer for each in account.conversations() if each.timer}


def blocked(account):
    return [contact.name for contact in account.contacts() if contact.blocked]


def plant(account, fact):
    """Store a fact as if its content had reached nobody else."""
    with account._store.write() as tx:
        tx.facts.put(fact)


@pytest.mark.usefixtures("acquainted")
def test_a_contact_writes_only_in_its_own_conversation(alice, bob, carol):
    block, timer = BLOCKED.fact(1, True, "bob"), TIMER.fact(1, 60, scope="bob")
    for fields in ({}, {"to": "alice"}):
        forge(carol, ["alice"], Kind.FACTS, encode([block]), **fields)
    forge(carol, ["alice"], Kind.FACTS, encode([timer]))
    summary = Summary(me(carol).profile.encoded, facts=[block, timer])
    forge(carol, ["alice"], Kind.SUMMARY, encode(summary))
    alice.sync()
    assert (blocked(alice), timers(alice)) == ([], {})
    forge(carol, ["alice"], Kind.FACTS, encode([timer]), to="alice")
    alice.sync()
    assert timers(alice) == {"carol": 60}


def test_an_outsider_or_a_blocked_member_sets_no_timer_by_a_summary(relay, alice, bob, carol):
    topic = f"+{alice.create_group('team', ['bob']).id}"
    alice.block("bob")
    facts = [TIMER.fact(1, 60, scope=topic)], [TIMER.fact(1, 60, scope="alice")]
    for sender, sent in ((carol, facts[0]), (bob, facts[0] + facts[1])):
        summary = Summary(me(sender).profile.encoded, facts=sent)
        forge(sender, ["alice"], Kind.SUMMARY, encode(summary))
    alice.sync()
    assert timers(alice) == {}


@pytest.mark.usefixtures("acquainted")
def test_nobody_can_number_a_timer_so_high_that_it_stays(relay, alice, bob):
    highest = MAX_TIME + int(relay.clock.now * 1000)
    for version, seconds in ((MAX_COUNT, 5), (highest + 1, 6), (highest, 7)):
        timer = TIMER.fact(version, seconds, scope="alice")
        forge(bob, ["alice"], Kind.FACTS, encode([timer]), to="alice")
    alice.sync()
    assert timers(alice) == {"bob": 7}
    relay.settle(alice, bob)
    alice.set_timer("bob", DAY)
    relay.settle(alice, bob)
    assert (timers(alice), timers(bob)) == ({"bob": DAY}, {"alice": DAY})


@pytest.mark.usefixtures("acquainted")
def test_a_timer_that_was_set_by_a_wrong_clock_can_be_changed(relay, alice, bob):
    plant(bob, TIMER.fact(int((relay.clock.now + 3650 * DAY) * 1000), DAY, scope="alice"))
    bob.send("alice", "from the future")
    relay.settle(alice, bob)
    alice.set_timer("bob", 60)
    relay.settle(alice, bob)
    assert (timers(alice), timers(bob)) == ({"bob": 60}, {"alice": 60})


@pytest.mark.slow
@pytest.mark.usefixtures("acquainted")
def test_a_key_that_another_device_only_saw_first_replaces_none(relay, alice, bob):
    laptop = relay.link(alice, "laptop")
    known = alice.contact("bob").fingerprint
    relay.remove("bob")
    other = me(relay.register("bob", home="other")).profile.encoded
    with alice._store.write() as tx:
        tx.facts.delete(TRUST, "bob")  # Or it could win the tie.
    first_seen = TRUST.fact(0, Trust(other, True, True), "bob")
    append_as(relay, me(laptop), fact_entry(first_seen))
    alice.sync()
    [contact] = alice.contacts()
    assert (contact.fingerprint, contact.trust) == (known, "changed")


@pytest.mark.slow
@pytest.mark.usefixtures("acquainted")
def test_an_own_device_cannot_block_the_account_or_misname_a_card(relay, alice, bob):
    laptop, card = relay.link(alice, "laptop"), Trust(me(bob).profile.encoded, True, False)
    facts = [BLOCKED.fact(1, True, "alice"), TRUST.fact(1, card, "carol")]
    append_as(relay, me(laptop), *map(fact_entry, [*facts, BLOCKED.fact(1, True, "bob")]))
    laptop.send("alice", "a note")
    assert relay.texts(alice) == ["a note"]
    assert [(c.name, c.trust, c.blocked) for c in alice.contacts()] == [("bob", "unverified", True)]


# The digest


@pytest.mark.slow
def test_a_difference_in_one_conversation_shows_with_mail_in_another(relay, alice, bob):
    topic = f"+{alice.create_group('team', ['bob']).id}"
    relay.settle(alice, bob)
    plant(alice, TIMER.fact(1, DAY, scope=topic))
    bob.send("alice", "about something else")
    relay.settle(alice, bob)
    assert timers(bob) == {"+team": DAY}
    assert told(bob, "timer_changed") == ["Messages here disappear after 1 day, as alice has it."]


@pytest.mark.slow
def test_ends_in_step_send_no_summary(relay, alice, bob, carol, made):
    alice.create_group("team", ["bob", "carol"])
    for change in (
        lambda: bob.set_timer("+team", DAY),
        lambda: carol.send("+team", "hello"),
        lambda: bob.set_timer("alice", 60),
        lambda: alice.remove_member("team", "carol"),
        lambda: bob.send("alice", "hello"),
    ):
        relay.settle(alice, bob, carol)
        change()
    relay.settle(alice, bob, carol)
    assert Kind.SUMMARY not in {content.kind for _, content in made}


@pytest.mark.slow
@pytest.mark.usefixtures("acquainted")
def test_ends_that_cannot_agree_ask_once_a_day(relay, alice, bob, made):
    laptop = relay.link(bob, "laptop")
    for number, device in enumerate((bob, laptop)):
        plant(device, TIMER.fact(MAX_COUNT - number, DAY, scope="alice"))

    def summaries():
        made.clear()
        alice.send("bob", "hello")
        relay.settle(alice, bob, laptop)
        return kinds_by(alice, made).count(Kind.SUMMARY)

    assert 0 < summaries() <= 8
    assert summaries() == 0
    relay.clock.now += DAY + 1
    relay.settle(alice, bob, laptop)
    assert summaries()


@pytest.mark.slow
@pytest.mark.usefixtures("acquainted")
def test_one_more_row_is_all_that_a_shared_setting_needs(relay, alice, bob, monkeypatch):
    colour = Setting("colour", Scope.PAIR, r"\A\Z", str, "")
    monkeypatch.setitem(SETTINGS, colour.name, colour)
    plant(alice, colour.fact(1, "green", scope="bob"))
    bob.send("alice", "hello")
    relay.settle(alice, bob)
    laptop = relay.link(bob, "laptop")
    bob.backup(relay.folder / "backup", "correct horse")
    for device in (laptop, relay.restore(relay.folder / "backup", "restored")):
        assert device._store.read().facts.value(colour, scope="alice") == "green"


# Losses


@pytest.fixture
def two_texts(relay, alice, bob):
    """Bob's laptop, and two texts of Alice's that both of his devices have."""
    laptop = relay.link(bob, "laptop")
    sent = alice.send_many("bob", ["to delete", "to edit"])
    relay.settle(alice, bob, laptop)
    return laptop, sent


def change(alice, sent):
    alice.delete(sent[0].id)
    alice.edit(sent[1].id, "edited")


def is_changed(account):
    first, second = [message for message in account.history() if message.kind == "text"][:2]
    return (first.deleted, second.text) == (True, "edited")


@pytest.mark.slow
def test_changes_reach_a_device_that_was_away_past_its_spare_copies(relay, alice, bob, two_texts):
    laptop, sent = two_texts
    change(alice, sent)
    assert relay.take(laptop)
    alice.send_many("bob", [str(number) for number in range(1200)])
    relay.settle(bob, alice)
    relay.settle(laptop, alice, bob)
    assert told(laptop, "messages_missing")
    assert is_changed(laptop)


@pytest.mark.slow
def test_changes_reach_a_device_that_was_away_past_the_retention(relay, alice, bob, two_texts):
    laptop, sent = two_texts
    change(alice, sent)
    alice.set_timer("bob", DAY)
    for _ in range(11):  # Until Alice has given up, and the relay holds nothing for the laptop.
        relay.settle(bob, alice)
        relay.clock.now += 29 * DAY
        relay.sweep()
        relay.take(laptop)
    relay.settle(laptop, alice)
    assert is_changed(laptop)
    assert timers(laptop) == {"alice": DAY}


@pytest.mark.slow
def test_changes_that_a_block_dropped_come_when_it_ends(relay, alice, bob, two_texts):
    laptop, sent = two_texts
    bob.block("alice")
    laptop.sync()
    change(alice, sent)
    relay.settle(bob, laptop, alice)
    assert received(bob) == ["to delete", "to edit"]
    bob.unblock("alice")
    relay.settle(bob, laptop, alice)
    assert is_changed(bob)
    assert is_changed(laptop)


@pytest.mark.slow
@pytest.mark.usefixtures("acquainted")
def test_changes_are_repeated_once_for_each_loss(alice, bob, made):
    alice.edit(alice.send("bob", "first").id, "second")

    def edits_after(loss):
        made.clear()
        forge(bob, ["alice"], Kind.SUMMARY, encode(Summary(me(bob).profile.encoded, loss=loss)))
        alice.sync()
        return kinds_by(alice, made).count(Kind.EDIT)

    assert [edits_after(loss) for loss in (0, 7, 7, 3)] == [0, 1, 0, 1]
