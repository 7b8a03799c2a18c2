"""No device sends before it knows what the account's record holds."""

import pytest

from ecmsg.client.files import room
from ecmsg.errors import EcmsgError, RelayAway
from ecmsg.protocol import calls
from tests.support.record import blocked
from tests.support.world import DAY, events, intercept


def cut(patch, kind):
    def hook(request, send):
        if isinstance(request, kind):
            raise RelayAway("cut")
        return send()

    intercept(patch, hook)


def unfinished_restore(relay):
    """Restore alice's backup, with the connection lost just before the record is read."""
    with pytest.MonkeyPatch.context() as patch, pytest.raises(RelayAway):
        cut(patch, calls.ReadRecord)
        relay.restore(relay.folder / "backup", "restored")
    return relay.open("alice", home="restored")


@pytest.fixture
def laptop(relay, alice):
    laptop = relay.link(alice, "laptop")
    relay.settle(alice, laptop)
    return laptop


# A new first device


@pytest.mark.slow
def test_unregistering_a_restore_sends_no_edit_to_a_removed_member(relay, alice, bob, carol):
    alice.create_group("team", ["bob", "carol"])
    sent = alice.send("+team", "first")
    relay.settle(alice, bob, carol)
    relay.stop()
    alice.edit(sent.id, "second")
    alice.backup(relay.folder / "backup", "correct horse")
    relay.start()
    alice.remove_member("team", "carol")
    relay.take(carol)
    unfinished_restore(relay).unregister()
    assert (relay.texts(bob), relay.texts(carol)) == (["second"], ["first"])


@pytest.mark.slow
def test_a_linked_device_that_is_cut_off_as_it_recovers_still_reads_the_record(relay, alice, bob):
    alice.send("bob", "hello")
    laptop = relay.link(alice, "laptop")
    first = relay.recover(alice.recovery_code(), "new")
    first.block("pest")  # The laptop is no reader of this until bob has answered.
    laptop.sync()
    laptop.close()
    published = []

    def cut_once_listed(request, send):
        if published:
            raise RelayAway("cut")
        published.extend([request] * isinstance(request, calls.Publish))
        return send()

    with pytest.MonkeyPatch.context() as patch, pytest.raises(RelayAway):
        intercept(patch, cut_once_listed)
        relay.recover(first.recovery_code(), "laptop")
    relay.clock.now += DAY
    bob.send("alice", "mail that waits")
    laptop = relay.open("alice", home="laptop")
    laptop.sync()
    assert blocked(laptop) == {"pest"}


# A new linked device


@pytest.fixture
def no_history(monkeypatch):
    """Linking ends as if the first device had been killed before it sent the history."""
    monkeypatch.setattr("ecmsg.client.sync.linking.queue_history", lambda *_: None)
    monkeypatch.setattr("ecmsg.client.actions.devices.await_history", lambda *_: None)


@pytest.mark.slow
@pytest.mark.usefixtures("no_history")
def test_a_device_that_awaits_its_history_knows_timers_and_removals(relay, alice, bob):
    relay.link(bob, "stolen")
    alice.set_timer("bob", 3600)
    bob.remove_device("stolen")
    alice.sync()
    laptop = relay.link(alice, "laptop")
    assert [contact.devices for contact in laptop.contacts()] == [1]
    assert laptop.send("bob", "at once").timer == 3600


@pytest.mark.slow
@pytest.mark.usefixtures("no_history")
def test_a_new_device_that_has_not_read_the_record_queues_nothing(relay, alice, bob, monkeypatch):
    alice.set_timer("bob", 3600)
    monkeypatch.setattr("ecmsg.client.sync.record.read", lambda *_: None)
    laptop = relay.link(alice, "laptop")
    relay.stop()
    with pytest.raises(EcmsgError) as error:
        laptop.send("bob", "too early")
    assert (error.value.code, laptop.outbox()) == ("restore_unfinished", [])


# A device that cannot empty its mailbox


def test_a_backlog_does_not_hide_a_timer(relay, alice, bob, carol, laptop, monkeypatch):
    for number in range(10):
        carol.send("alice", f"noise {number}")
    alice.set_timer("bob", 3600)
    monkeypatch.setattr(calls, "MAX_BATCH", 1)
    monkeypatch.setattr("ecmsg.client.sync.fetching.MAX_BATCH", 1)
    assert laptop.send("bob", "at once").timer == 3600


def test_a_full_disk_does_not_hide_a_removal(relay, alice, bob, carol, laptop, monkeypatch):
    alice.create_group("team", ["bob", "carol"])
    relay.settle(alice, bob, carol, laptop)
    alice.remove_member("team", "carol")
    monkeypatch.setattr(room, "for_mail", lambda folder: False)
    assert laptop.send("+team", "without her").recipients.keys() == {"bob"}


def test_unregistering_leaves_a_group_that_only_another_device_knew(relay, alice, bob, laptop):
    laptop.create_group("team", ["bob"])
    alice.unregister()
    assert "group_changed" in events(relay.read(bob))
    assert [(group.members, group.admins) for group in bob.groups()] == [(("bob",), ("bob",))]
