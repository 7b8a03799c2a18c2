"""A restore forgets the ids of disappearing messages, and their readers make up for that."""

import pytest

from tests.support.backfills import said
from tests.support.world import received


@pytest.fixture
def restored(relay, alice, bob, save):
    """Alice, who has forgotten a message that has 40 of its 60 seconds left."""
    alice, go_back = save(alice)
    alice.send("bob", "alarm", id="K", expire=60)
    relay.settle(alice, bob)
    relay.clock.now += 20
    return go_back()


def test_a_repeat_is_read_once(relay, restored, bob):
    assert relay.texts(bob) == ["alarm"]
    restored.send("bob", "alarm", id="K", expire=60)
    relay.settle(restored, bob)
    assert (relay.texts(bob), received(bob)) == ([], ["alarm"])
    assert [m.status for m in restored.history() if m.outgoing] == ["delivered"]


@pytest.mark.parametrize(
    ("text", "key", "wait"), [("alarm", "K", 40), ("other", "K", 0), ("alarm", "L", 0)]
)
def test_a_later_or_another_message_arrives(relay, restored, bob, text, key, wait):
    relay.clock.now += wait
    restored.send("bob", text, id=key, expire=60)
    assert relay.texts(bob) == ["alarm", text]


def test_an_erasure_frees_the_id_again(relay, restored, bob):
    restored.delete(restored.send("bob", "alarm", id="K", expire=60).id, local=True)
    restored.send("bob", "alarm", id="K", expire=60)
    assert relay.texts(bob) == ["alarm", "alarm"]


def test_an_edit_of_the_repeat_reaches_the_first(relay, restored, bob):
    restored.edit(restored.send("bob", "alarm", id="K", expire=60).id, "all clear")
    assert relay.texts(bob) == ["all clear"]


def test_a_repeated_file_arrives_once(relay, alice, bob, save, tmp_path):
    (path := tmp_path / "report").write_text("report")
    alice, go_back = save(alice)
    alice.send_file("bob", path, id="K", expire=60)
    relay.read(bob)
    alice = go_back()
    alice.send_file("bob", path, id="K", expire=60)
    relay.settle(alice, bob)
    assert (said(bob), alice.outbox()) == (["report"], [])
