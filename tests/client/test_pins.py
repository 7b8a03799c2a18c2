"""Pins: they reach everybody, follow their message, and are bounded."""

import pytest

from ecmsg.client import Account
from ecmsg.client.mail import catching_up
from ecmsg.errors import InvalidInput
from ecmsg.protocol import record
from ecmsg.protocol.content import MAX_TIME, Kind, Ref
from ecmsg.protocol.encoding import encode
from ecmsg.protocol.facts import MAX_PINS, PINNED, TIMER, subject_of
from tests.client.test_facts import plant, timers
from tests.client.watching import told
from tests.support.world import DAY, database, forge, me, row_counts

pytestmark = pytest.mark.usefixtures("acquainted")


def pinned(account, conversation=None):
    found = account.history(conversation, pinned=True)
    assert found == [message for message in account.history(conversation) if message.pinned]
    return [message.text for message in found]


def subject(author, message):
    return subject_of(Ref(me(author).profile.card.fingerprint, bytes.fromhex(message.id)))


def made_up(count, version=1, value=True, start=0):
    subjects = (f"{number:096x}" for number in range(start, start + count))
    return [PINNED.fact(version, value, each, "alice") for each in subjects]


def stored(account):
    return database(account).query("SELECT subject, value FROM facts WHERE setting = 'pinned'")


def test_anybody_pins_and_unpins_for_everybody_and_a_notice_says_who(relay, alice, bob, carol):
    alice.create_group("team", ["bob", "carol"])
    sent = alice.send_many("+team", ["we ship on Friday", "lunch?"])[0]
    relay.settle(alice, bob, carol)
    assert bob.pin(sent.id[:8]).pinned
    relay.settle(alice, bob, carol)
    assert [pinned(each, "+team") for each in (alice, bob, carol)] == [[sent.text]] * 3
    assert pinned(alice, "bob") == []
    [notice] = [message for message in relay.read(carol) if message.event == "pinned"]
    assert (notice.text, notice.about) == ("bob pinned a message.", sent.id)
    assert "pinned" not in [message.event for message in bob.unread()]

    assert not carol.unpin(sent.id).pinned
    relay.settle(alice, bob, carol)
    assert [pinned(each) for each in (alice, bob, carol)] == [[]] * 3
    assert (told(alice, "pinned"), told(alice, "unpinned")) == ([], ["carol unpinned a message."])


def test_a_repeat_sends_nothing(relay, alice, bob):
    sent = alice.send("bob", "decided")
    for change in (alice.unpin, alice.pin):
        change(sent.id)
        relay.settle(alice, bob)
        before = relay.deposits()
        change(sent.id)
        assert relay.deposits() == before


def test_a_pin_follows_an_edit_and_goes_with_a_delete(relay, alice, bob):
    sent = alice.pin(alice.send("bob", "Friday").id)
    alice.edit(sent.id, "Monday")
    relay.settle(alice, bob)
    assert pinned(alice) == pinned(bob) == ["Monday"]
    alice.delete(sent.id)
    relay.settle(alice, bob)
    assert pinned(alice) == pinned(bob) == told(bob, "pinned") == []
    with pytest.raises(InvalidInput, match="was deleted"):
        bob.pin(sent.id)


def test_a_pin_goes_with_a_timer_and_with_an_erasure(relay, alice, bob):
    alice.pin(alice.send("bob", "brief", expire=60).id)
    lasting = alice.pin(alice.send("bob", "lasting").id)
    relay.read(bob)
    assert pinned(bob) == ["brief", "lasting"]
    bob.delete(lasting.id, local=True)
    relay.clock.now += 61
    relay.settle(alice, bob)
    assert (pinned(alice), pinned(bob), told(bob, "pinned")) == (["lasting"], [], [])


@pytest.mark.slow
def test_a_pinned_message_may_come_by_a_backfill(relay, alice, bob, carol):
    alice.create_group("team", ["bob"])
    sent = alice.send("+team", "decided")
    alice.add_member("team", "carol", history=None)
    relay.settle(alice, bob, carol)
    bob.pin(sent.id)
    relay.settle(alice, bob, carol)
    assert told(carol, "pinned") == ["bob pinned a message that is not on this device."]
    alice.backfill("carol")
    relay.settle(alice, bob, carol)
    assert told(carol, "pinned") == ["bob pinned a message."]


def test_a_pin_may_come_before_its_message(relay, alice, bob, carol):
    alice.create_group("team", ["bob", "carol"])
    relay.settle(alice, bob, carol)
    sent = alice.send("+team", "decided")
    late = relay.take(carol)
    bob.pin(sent.id)
    carol.sync()
    assert told(carol, "pinned") == ["bob pinned a message that is not on this device."]
    relay.put(carol, late)
    carol.sync()
    assert (pinned(carol), told(carol, "pinned")) == (["decided"], ["bob pinned a message."])


def test_a_later_member_gets_the_pins(relay, alice, bob, carol):
    alice.create_group("team", ["bob"])
    bob.pin(alice.send("+team", "decided").id)
    relay.settle(alice, bob)
    alice.add_member("team", "carol")
    carol.sync()
    assert stored(carol) == stored(bob) != []
    assert told(carol, "pinned") == []


@pytest.mark.slow
def test_a_restored_or_linked_device_has_the_pins(relay, alice, bob):
    first, second = alice.send_many("bob", ["first", "second"])
    bob.pin(first.id)
    bob.backup(relay.folder / "backup", "correct horse")
    bob.unpin(first.id)
    bob.pin(second.id)
    restored = relay.restore(relay.folder / "backup", "restored")
    assert pinned(restored) == ["second"]
    assert pinned(relay.link(restored, "laptop")) == ["second"]


def test_a_pin_counts_only_in_its_own_conversation(relay, alice, bob, carol):
    sent = bob.send("alice", "private")
    fact = PINNED.fact(MAX_TIME, True, subject(bob, sent), "bob")
    forge(carol, ["alice"], Kind.FACTS, encode([fact]), to="alice")
    alice.sync()
    assert pinned(alice) == []
    assert not any(message.about for message in alice.history())


def test_a_message_from_a_clock_that_is_ahead_can_be_pinned(relay, alice, bob):
    forge(bob, ["alice"], Kind.TEXT, b"ahead", to="alice", id=bytes(16), time=MAX_TIME)
    assert alice.pin("0000").pinned


def test_a_pin_does_not_pass_to_a_later_message_with_the_same_id(relay, alice, bob):
    fact = PINNED.fact(1, True, subject_of(Ref(me(bob).profile.card.fingerprint, bytes(16))))
    forge(bob, ["alice"], Kind.FACTS, encode([fact]), to="alice")
    forge(bob, ["alice"], Kind.TEXT, b"later", to="alice", id=bytes(16))
    alice.sync()
    assert pinned(alice) == []


@pytest.mark.slow
def test_an_alert_of_a_token_is_pinned_on_one_s_own_devices(relay, alice, bob):
    laptop = relay.link(bob, "laptop")
    [sent] = Account.send_with_token(alice.create_token("ci", ["bob"]).token, "bob", "disk full")
    bob.sync()
    bob.pin(sent.id, flush=False)
    assert "alice.ci" not in database(bob).column("SELECT name FROM deliveries")
    relay.settle(alice, bob, laptop)
    assert pinned(bob) == pinned(laptop) == ["disk full"]
    assert [m.event for m in bob.history("alice.ci")] == [None, "pinned"]


# Bounds


@pytest.mark.slow
def test_a_member_cannot_fill_a_store_or_keep_others_from_pinning(relay, alice, bob):
    before = row_counts(alice)
    flood = made_up(300, MAX_TIME) + made_up(300, MAX_TIME, False, start=300)
    forge(bob, ["alice"], Kind.FACTS, encode(flood), to="alice")
    relay.settle(alice, bob)
    assert row_counts(alice)["facts"] == before["facts"] + 2 * MAX_PINS
    assert len(told(alice, "pinned")) == 1
    sent = alice.pin(alice.send("bob", "decided").id)
    relay.settle(alice, bob)
    assert pinned(alice) == pinned(bob) == ["decided"]
    alice.unpin(sent.id)
    relay.settle(alice, bob)
    assert pinned(alice) == pinned(bob) == []
    assert sorted(stored(alice)) == sorted(stored(bob))


@pytest.mark.slow
def test_a_full_conversation_refuses_a_pin_until_one_has_gone(relay, alice, bob):
    *sent, extra, crossing = alice.send_many("bob", map(str, range(MAX_PINS + 2)))
    for message in sent:
        alice.pin(message.id, flush=False)
        relay.clock.now += 1
    with pytest.raises(InvalidInput, match="at most 100 pins"):
        alice.pin(extra.id)
    alice.delete(sent[50].id)
    relay.settle(alice, bob)
    alice.pin(extra.id, flush=False)
    assert pinned(alice)[0] == "0"

    # Two people take the last place at once.
    bob.pin(crossing.id, flush=False)
    relay.settle(alice, bob)
    assert pinned(alice) == pinned(bob) == [str(n) for n in range(1, MAX_PINS + 2) if n != 50]
    assert told(alice, "unpinned") == ["The oldest of 100 pins has made room for one from bob."]


@pytest.mark.slow
def test_pins_crowd_no_timer_out_of_a_summary(relay, alice, bob, monkeypatch):
    monkeypatch.setattr(catching_up, "MAX_FACTS", 3)
    for fact in (*made_up(5), TIMER.fact(1, DAY, scope="alice")):
        plant(bob, fact)
    alice.send("bob", "hello")
    relay.settle(alice, bob)
    assert timers(alice) == {"bob": DAY}


@pytest.mark.slow
def test_pins_crowd_no_group_or_contact_out_of_the_record(relay, alice, bob, monkeypatch):
    monkeypatch.setattr(record, "MAX_PAGE_ENTRIES_SIZE", 8000)
    bob.create_group("team", ["alice"])
    forge(bob, ["alice"], Kind.FACTS, encode(made_up(MAX_PINS)), to="alice")
    code = alice.recovery_code()
    relay.settle(alice, relay.link(alice, "laptop"))
    alice.remove_device("laptop")  # That makes the record anew, and no other device adds to it.
    recovered = relay.recover(code, "recovered")
    assert [group.name for group in recovered.groups()] == ["team"]
    assert 0 < len(stored(recovered)) < MAX_PINS
