"""A restore forgets the ids of disappearing messages, and their readers make up for that."""

import io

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


@pytest.fixture
def forgotten_file(relay, alice, bob, save, tmp_path):
    """Alice, who has forgotten that Bob has read her file, and its path."""
    (path := tmp_path / "report").write_text("report")
    alice, go_back = save(alice)
    alice.send_file("bob", path, id="K", expire=60)
    relay.read(bob)
    return go_back(), path


def test_a_repeated_file_arrives_once(relay, bob, forgotten_file):
    alice, path = forgotten_file
    alice.send_file("bob", path, id="K", expire=60)
    relay.settle(alice, bob)
    assert (said(bob), alice.outbox()) == (["report"], [])


def test_a_delete_of_a_repeated_file_reaches_the_first(relay, bob, forgotten_file):
    alice, path = forgotten_file
    alice.delete(alice.send_file("bob", path, id="K", expire=60).id)
    relay.settle(alice, bob)
    assert [m.deleted for m in bob.history() if m.kind == "file"] == [True]


def test_a_repeat_leaves_the_first_its_reactions_and_replies(relay, restored, bob):
    [first] = [message for message in relay.read(bob) if message.kind == "text"]
    bob.react(first.id, "👍")
    bob.send("alice", "on it", reply=first.id)
    restored.send("bob", "alarm", id="K", expire=60)
    bob.sync()
    alarm, reply = [message for message in bob.history() if message.kind == "text"]
    assert (alarm.reactions, reply.reply_to) == ({"👍": ["bob"]}, alarm.id)


def test_an_edit_may_overtake_the_repeat(relay, restored, bob):
    restored.send("bob", "back")
    relay.settle(restored, bob)
    repeat = restored.send("bob", "alarm", id="K", expire=60)
    late = relay.take(bob)
    restored.edit(repeat.id, "all clear")
    bob.sync()
    relay.put(bob, late)
    relay.settle(bob, restored)
    assert received(bob) == ["all clear", "back"]


def test_a_file_that_went_into_a_stream_arrives_once(relay, alice, bob, save, tmp_path):
    (path := tmp_path / "report").write_text("report")
    alice, go_back = save(alice)
    bob.fetch_into(alice.send_file("bob", path, id="K", expire=60).id, io.BytesIO())
    alice = go_back()
    alice.send_file("bob", path, id="K", expire=60)
    relay.settle(alice, bob)
    assert said(bob) == ["report"]
