"""Edits that a device keeps or asks for cost a bounded amount, and come all the same."""

import pytest

from ecmsg.client.mail.messages import early
from ecmsg.protocol import catching_up
from ecmsg.protocol.amendments import Wanted
from ecmsg.protocol.content import Kind
from ecmsg.protocol.encoding import encode
from tests.client.watching import ref_of
from tests.support.world import database, forge, received

pytestmark = pytest.mark.slow
ROUNDS = "ecmsg.client.store.catch_ups.ROUNDS_AN_HOUR"


def test_only_so_much_waits_for_its_message(relay, alice, bob, acquainted, monkeypatch):
    monkeypatch.setattr(early, "_MAX_KEPT_BYTES", 2500)
    sent = [alice.send("bob", text) for text in "abcde"]
    late = relay.take(bob)
    for message in sent:
        alice.edit(message.id, message.text * 1000)
    bob.sync()
    assert database(bob).value("SELECT COUNT(edit) FROM latest_versions") == 2
    relay.put(bob, late)
    relay.settle(bob, alice)
    assert received(bob) == ["hello", *(text * 1000 for text in "abcde")]


def test_long_edits_use_up_an_askers_rounds(relay, alice, bob, monkeypatch):
    monkeypatch.setattr(ROUNDS, 1)
    sent = alice.send_many("bob", list("abcde"))
    for message in sent:
        alice.edit(message.id, "x" * 2**20)
    relay.settle(alice, bob)
    forge(alice, ["bob"], Kind.WANTED, encode(Wanted([ref_of(alice, m) for m in sent])), to="bob")
    bob.sync()
    assert sum(len(body) for _, body in relay.take(alice)) // 2**20 == 3


def gone_back_before_edits(relay, alice, bob, save, conversations):
    sent = [alice.send(to, "old") for to in conversations]
    relay.settle(alice, bob)
    bob, go_back = save(bob)
    for message in sent:
        alice.edit(message.id, "new")
    relay.settle(alice, bob)
    relay.clock.now += 3600
    return go_back()


def test_edits_come_from_more_conversations_than_there_are_rounds(
    relay, alice, bob, save, monkeypatch
):
    monkeypatch.setattr(catching_up, "MAX_REPEATED_CHANGES", 0)
    groups = [f"+{alice.create_group(f'g{n}', ['bob']).name}" for n in range(8)]
    bob = gone_back_before_edits(relay, alice, bob, save, groups)
    monkeypatch.setattr(ROUNDS, 8)
    relay.settle(bob, alice)
    assert received(bob) == ["new"] * 8


def test_many_deletes_keep_no_edit_away(relay, alice, bob, save, monkeypatch):
    monkeypatch.setattr(catching_up, "MAX_REPEATED_CHANGES", 0)
    monkeypatch.setattr(catching_up, "CHANGES_A_ROUND", 1)
    for message in alice.send_many("bob", ["regretted"] * 8):
        alice.delete(message.id)
    bob = gone_back_before_edits(relay, alice, bob, save, ["bob"])
    monkeypatch.setattr(ROUNDS, 8)
    relay.settle(bob, alice)
    assert received(bob)[-1] == "new"


def test_edits_that_an_hour_has_no_room_for_come_in_the_next(relay, alice, bob, save, monkeypatch):
    monkeypatch.setattr(catching_up, "MAX_REPEATED_CHANGES", 0)
    monkeypatch.setattr(catching_up, "CHANGES_A_ROUND", 1)
    bob = gone_back_before_edits(relay, alice, bob, save, ["bob"] * 8)
    monkeypatch.setattr(ROUNDS, 8)
    relay.settle(bob, alice)
    assert "old" in received(bob)
    relay.clock.now += 3600
    relay.settle(alice, bob)
    assert received(bob) == ["new"] * 8


def test_an_edited_text_that_was_set_aside_is_shown_after_going_back(relay, bob):
    weak = relay.register("weak", curve="P-192")
    weak.edit(weak.send("bob", "old").id, "new")
    bob.sync()
    bob = relay.copy_home(bob, "copy")
    bob.sync()
    relay.clock.now += 60
    bob = relay.put_back(bob, "copy")
    bob.trust("weak", allow_weak_curve=True)
    assert received(bob) == ["new"]
