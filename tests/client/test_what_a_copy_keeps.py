"""What a backup or a new device takes along, and what stays erased."""

import io

import pytest

from ecmsg.client.mail import transcript
from ecmsg.protocol.amendments import Edit, Original
from ecmsg.protocol.content import Kind
from ecmsg.protocol.encoding import encode
from tests.client.test_false_backfills import ID, give, in_team, quoting
from tests.client.watching import watch_contents
from tests.support.backfills import make_team, recovered, said, say, shown
from tests.support.world import forge


@pytest.fixture(params=["linked", "restored"])
def copy_of(request, relay):
    def copy_of(account):
        if request.param == "linked":
            return relay.link(account, "copy")
        account.backup(relay.folder / "backup", "correct horse")
        return relay.restore(relay.folder / "backup", "copy")

    return copy_of


@pytest.mark.slow
def test_a_deleted_copy_cannot_be_given_or_sent_to_a_new_device(relay, copy_of):
    alice, bob, _ = make_team(relay)
    give(alice, bob, quoting(alice, "regretted"))
    forge(alice, ["bob"], Kind.DELETE, encode(Original(ID, "text", 5, None)), **in_team(alice))
    bob.sync()
    copy = copy_of(bob)
    relay.settle(copy, alice)
    forge(alice, ["bob"], Kind.TEXT, b"regretted", id=ID, **in_team(alice))
    give(alice, copy, quoting(alice, "regretted"))
    assert shown(copy, ID.hex()).deleted
    assert copy.history(search="regretted") == []


@pytest.mark.slow
def test_a_copy_on_a_new_device_still_gives_way_to_the_message_itself(relay, copy_of):
    alice, bob, _ = make_team(relay)
    give(alice, bob, quoting(alice, "hearsay", time=int(relay.clock.now * 1000)))
    copy = copy_of(bob)
    relay.settle(copy, alice)
    assert said(copy) == ["hearsay"]
    forge(alice, ["bob"], Kind.TEXT, b"true", id=ID, **in_team(alice))
    copy.sync()
    assert (said(copy), shown(copy, ID.hex()).backfilled_by) == (["true"], None)


@pytest.mark.slow
def test_what_was_erased_by_hand_stays_away_from_a_new_device(relay, alice, bob, copy_of):
    sent = alice.send("bob", "erased")
    bob.sync()
    bob.delete(sent.id, local=True)
    copy = copy_of(bob)
    relay.settle(copy, alice)
    forge(alice, ["bob"], Kind.TEXT, b"erased", id=bytes.fromhex(sent.id), to="bob")
    alice.edit(sent.id, "edited")
    copy.sync()
    assert said(copy) == []


@pytest.mark.slow
@pytest.mark.parametrize("limit", ["PAGE_LENGTH", "PAGE_BYTES"])
def test_a_long_history_reaches_a_new_device_in_pages(relay, alice, bob, monkeypatch, limit):
    texts = ["one", "two", "three"]
    say(relay, alice, "bob", *texts)
    monkeypatch.setattr(transcript, limit, 1)
    pages = list(transcript.for_new_device(alice._store.read()))
    assert [len(page.messages) for page in pages if page.messages] == [1, 1, 1]
    assert said(relay.link(alice, "laptop")) == texts


@pytest.mark.slow
def test_a_file_that_waits_is_left_out_of_a_new_devices_history(relay, alice, bob):
    alice.send_file("bob", io.BytesIO(b"saved"), name="saved")
    relay.read(bob)
    alice.send_file("bob", io.BytesIO(b"waiting"), name="waiting")
    bob.sync()
    assert [(m.name, m.path) for m in relay.link(bob, "laptop").history(files=True)] == [
        ("saved", None)
    ]


def test_a_group_that_was_left_is_not_announced_after_a_recovery(relay):
    alice, bob, _ = team = make_team(relay)
    bob.leave_group("team")
    relay.settle(*team)
    new = recovered(relay, bob, alice)
    assert not any(group.joined for group in new.groups())
    assert "+team" not in [conversation.name for conversation in new.conversations()]


def test_a_repeated_edit_brings_no_message_that_the_reader_never_had(relay, alice, bob):
    def edit(id_, **fields):
        body = encode(Edit(Original(id_, "text", 5, None), 1, id_.decode()))
        forge(alice, ["bob"], Kind.EDIT, body, to="bob", **fields)

    edit(b"a" * 16, repeat=True)
    edit(b"b" * 16)
    bob.sync()
    assert said(bob) == ["b" * 16]


def test_an_edit_of_a_message_from_before_a_recovery_does_not_bring_it_back(relay, alice, bob):
    old = say(relay, alice, "bob", "old")
    relay.settle(bob, alice)
    relay.clock.now += 5
    new = recovered(relay, bob, alice)
    alice.edit(old.id, "older")
    new.sync()
    assert said(new) == []


@pytest.mark.slow
def test_a_deleted_message_is_not_repeated_to_a_key_that_never_had_it(
    relay, alice, bob, monkeypatch
):
    alice.delete(say(relay, alice, "bob", "for the old key").id)
    relay.settle(bob, alice)
    bob.unregister()
    new = relay.register("bob", home="new-bob")
    alice.contact("bob")
    alice.trust("bob", new.contact("alice").safety_number)
    made = watch_contents(monkeypatch)
    kept = say(relay, alice, "bob", "for the new key")
    alice.delete(kept.id)
    relay.settle(new, alice)
    relay.clock.now += 3600
    recovered(relay, new, alice)
    bodies = [content.body for _, content in made if content.kind == Kind.OUTDATED]
    assert bodies and set(bodies) == {encode([[(bytes.fromhex(kept.id), 2**53 + 1)]])}
