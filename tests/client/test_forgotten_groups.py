"""A group that was left and then forgotten."""

import pytest

from ecmsg.client.mail import notices


@pytest.fixture
def people(relay):
    alice, bob = relay.register("alice"), relay.register("bob")
    alice.create_group("team", ["bob"])
    alice.set_timer("+team", 3600)
    relay.settle(alice, bob)
    bob.leave_group("team")
    relay.settle(alice, bob)
    bob.forget("+team")
    return alice, bob


def listed(account):
    names = [each.name for each in account.conversations() if each.name.startswith("+")]
    assert sorted(names) == [f"+{group.name}" for group in account.groups()]
    return sorted(names)


def test_it_is_not_listed_and_its_name_is_free(relay, people):
    alice, bob = people
    assert listed(bob) == []
    assert bob.create_group("team", []).joined
    assert listed(bob) == ["+team"]
    alice.add_member("team", "bob")
    alice.send("+team", "welcome back")
    assert [m.to for m in relay.read(bob) if m.kind == "text"] == ["+team-2"]
    assert listed(bob) == ["+team", "+team-2"]


def test_only_the_user_gives_its_name_to_another_group(relay, people):
    _, bob = people
    relay.register("carol").create_group("team", ["bob"])
    bob.sync()
    assert listed(bob) == ["+team-2"]
    bob.rename_group("team-2", "team")
    assert listed(bob) == ["+team"]


def test_a_restore_does_not_bring_it_back(relay, people):
    _, bob = people
    bob.create_group("left", [])
    bob.leave_group("left")
    bob.backup(relay.folder / "backup", "correct horse")
    assert listed(relay.restore(relay.folder / "backup", "new")) == ["+left"]


def test_history_without_a_group_makes_way_for_a_group_that_takes_its_name(alice, bob):
    with alice._store.write() as tx:
        notices.add(tx, "group_changed", "bob", "of a superseded group", "+crew")
    alice.create_group("band", ["bob"])
    alice.rename_group("band", "crew")
    [old] = [message for message in alice.history() if message.text == "of a superseded group"]
    assert old.conversation.startswith("+crew-")
    assert alice.send("+crew", "hello").recipients == {"bob": "sent"}
