"""A linked device whose history is late, or never comes, goes by the account's record."""

import pytest

from ecmsg.client.actions import devices
from ecmsg.client.sync import linking
from tests.support.world import DAY

pytestmark = pytest.mark.slow


@pytest.fixture
def laptop(relay, alice, bob, monkeypatch):
    """A device of bob's, who is no admin of `team`. Its history waits on his first device."""
    alice.create_group("team", ["bob"])
    alice.send("+team", "hello")
    relay.settle(alice, bob)
    bob.set_timer("+team", DAY)
    bob.rename_group("team", "work")
    with monkeypatch.context() as patch:
        patch.setattr(linking, "queue_history", lambda uplink, device: None)
        patch.setattr(devices, "await_history", lambda uplink: None)
        return relay.link(bob, "laptop")


def test_it_gets_its_groups_though_the_first_device_is_never_online_again(relay, laptop):
    relay.clock.now += 3600
    sent = laptop.send("+work", "from the laptop")
    assert (sent.recipients, sent.timer) == ({"alice": "sent"}, DAY)


def test_a_late_history_finds_a_group_that_was_renamed_meanwhile(relay, bob, laptop):
    bob.sync()
    history = relay.take(laptop)
    bob.rename_group("work", "office")
    relay.clock.now += 3600
    laptop.sync()
    assert [group.name for group in laptop.groups()] == ["office"]
    relay.put(laptop, history)
    laptop.sync()
    said = [(m.conversation, m.to, m.text) for m in laptop.history() if m.kind == "text"]
    assert said == [("+office", "+office", "hello")]
