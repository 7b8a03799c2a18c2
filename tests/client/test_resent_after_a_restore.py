"""Which of a backup's messages and changes a restored device takes up again, and for whom."""

import io

import pytest

from tests.support.backfills import shown
from tests.support.world import received


@pytest.fixture
def restored(relay, alice, bob, acquainted):
    """Back Alice up, lose her mail to Bob, and give her restored device."""

    def restore():
        alice.backup(relay.folder / "backup", "correct horse")
        alice.close()
        relay.take(bob)
        new = relay.restore(relay.folder / "backup", "restored")
        relay.settle(new, bob)
        return new

    return restore


def test_an_edit_a_delete_and_a_reaction_that_were_on_their_way_arrive(relay, alice, bob, restored):
    edited, deleted = alice.send_many("bob", ["edited", "deleted"])
    theirs = bob.send("alice", "theirs")
    bob.edit(theirs.id, "theirs, edited")
    relay.settle(alice, bob)
    alice.edit(edited.id, "new", flush=False)
    alice.delete(deleted.id, flush=False)
    alice.react(theirs.id, "👍", flush=False)
    restored()
    assert (received(bob), shown(bob, theirs.id).reactions) == (
        ["hello", "new", ""],
        {"👍": ["alice"]},
    )


def test_a_lost_text_goes_as_it_stands_and_one_that_had_not_left_is_failed(alice, bob, restored):
    edited, deleted = alice.send_many("bob", ["edited", "deleted"])
    alice.edit(edited.id, "new")
    alice.delete(deleted.id)
    file = alice.send_file("bob", io.BytesIO(b"x"), name="a")
    queued = alice.send("bob", "queued", flush=False)
    withdrawn = alice.send("bob", "withdrawn", flush=False)
    alice.delete(withdrawn.id, flush=False)
    new = restored()
    assert [text for text in received(bob) if text] == ["hello", "new"]
    assert shown(bob, edited.id).edited
    assert [shown(new, each.id).status for each in (edited, deleted, file)] == [
        *("delivered", "delivered", "sent")
    ]
    assert [(each.id, each.reasons) for each in new.outbox()] == [
        (queued.id, {"bob": "interrupted"})
    ]


def test_nothing_is_sent_again_to_a_group_that_was_left(relay, alice, bob, restored):
    bob.create_group("team", ["alice"])
    message = alice.send("+team", "lost")
    alice.react(message.id, "👍")
    alice.send("+team", "queued", flush=False)
    alice.leave_group("team")
    assert (restored().outbox(), received(bob)) == ([], ["hello"])


def test_a_file_that_had_not_left_cannot_be_retried_without_its_source(alice, restored):
    file = alice.send_file("bob", io.BytesIO(b"x"), name="a", flush=False)
    with pytest.raises(Exception, match="its source was not kept"):
        restored().retry(file.id)


def test_a_file_that_waited_at_the_backup_is_fetched_by_the_restored_device(
    relay, alice, bob, restored
):
    bob.send_file("alice", io.BytesIO(b"contents"), name="a")
    alice.sync()
    assert [each.path.read_bytes() for each in restored().fetch(out=relay.out)] == [b"contents"]


def test_a_locked_account_is_restored_locked(relay):
    for name, passphrase in ("open", None), ("locked", "its own phrase"):
        relay.register(name, passphrase=passphrase).backup(
            relay.folder / name / "b", "correct horse"
        )
        new = relay.restore(relay.folder / name / "b", f"new-{name}")
        assert (new.temporary_passphrase() is None) is (passphrase is None)
