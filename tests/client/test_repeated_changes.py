"""Which edits and deletes a device gets again after a loss."""

import pytest

from ecmsg.protocol import catching_up
from ecmsg.protocol.backfill import DELETED, Outdated
from ecmsg.protocol.content import Kind
from ecmsg.protocol.encoding import encode
from tests.support.world import events, forge, received, row_counts


@pytest.mark.parametrize("to", ["bob", "+team"])
def test_every_delete_is_repeated(relay, alice, bob, save, monkeypatch, to):
    monkeypatch.setattr("ecmsg.client.mail.messages.correcting.MAX_REFS", 2)
    alice.create_group("team", ["bob"])
    sent = alice.send_many(to, ["kept", "a", "b", "c"])
    relay.settle(alice, bob)
    bob, go_back = save(bob)
    for message in sent[1:]:
        alice.delete(message.id)
    relay.settle(alice, bob)
    relay.settle(bob := go_back(), alice)
    assert received(bob) == ["kept", "", "", ""]


def test_the_latest_edits_are_repeated_however_old_their_messages(
    relay, alice, bob, save, monkeypatch
):
    monkeypatch.setattr(catching_up, "MAX_REPEATED_CHANGES", 2)
    oldest, *others = alice.send_many("bob", ["a", "b", "c"])
    for message in others:
        alice.edit(message.id, "early")
    relay.settle(alice, bob)
    bob, go_back = save(bob)
    relay.clock.now += 1
    alice.edit(oldest.id, "late")
    relay.settle(alice, bob)
    relay.settle(bob := go_back(), alice)
    assert received(bob) == ["late", "early", "early"]


@pytest.mark.slow
def test_a_delete_is_repeated_to_an_own_device_and_told_of(relay, alice, bob):
    laptop = relay.link(alice, "laptop")
    sent = alice.send("bob", "regretted")
    relay.settle(alice, bob, laptop)
    relay.read(bob)
    bob, laptop = relay.copy_home(bob, "bob then"), relay.copy_home(laptop, "laptop then")
    alice.delete(sent.id)
    relay.settle(alice, bob, laptop)
    bob, laptop = relay.put_back(bob, "bob then"), relay.put_back(laptop, "laptop then")
    relay.settle(bob, laptop, alice)
    assert [m.deleted for m in laptop.history() if m.kind == "text"] == [True]
    assert events(relay.read(bob)).count("deleted") == 1


def test_a_names_new_key_hears_of_no_delete_that_was_for_the_old_one(relay, alice, bob):
    alice.delete(alice.send("bob", "for the first bob").id)
    relay.settle(alice, bob)
    relay.remove("bob")
    successor = relay.register("bob", home="successor")
    alice.trust("bob", successor.contact("alice").safety_number)
    successor.block("alice")
    successor.unblock("alice")
    relay.settle(alice, successor)
    assert row_counts(successor)["latest_versions"] == 0


@pytest.mark.parametrize(("version", "to"), [(DELETED, "+team"), (9, "bob")])
def test_a_list_only_deletes_and_only_in_its_own_conversation(relay, alice, bob, version, to):
    alice.create_group("team", ["bob"])
    sent = alice.send(to, "it stays")
    listed = encode(Outdated([(bytes.fromhex(sent.id), version)]))
    forge(alice, ["bob"], Kind.OUTDATED, listed, to="bob")
    assert relay.texts(bob) == ["it stays"]
