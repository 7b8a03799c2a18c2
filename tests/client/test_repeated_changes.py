"""Which edits and deletes a device gets again after a loss."""

import pytest

from ecmsg.protocol import catching_up
from tests.support.world import received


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
